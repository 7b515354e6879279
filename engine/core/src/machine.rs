//! What this process may use, within the limits of its container and its shell.

#[cfg(unix)]
mod abort;
mod reservation;
mod shortage;
mod ulimit;

use std::sync::LazyLock;
use std::time::Duration;

use bytesize::ByteSize;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

#[cfg(unix)]
pub use self::abort::AbortAsError;
pub use self::reservation::Reservation;
pub use self::shortage::{MemoryUse, require_memory};
pub use self::ulimit::limit_heaps;
use crate::{Error, Result};

/// The cores that it may run on.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Text that is the same for two processes on one host if they may run on the same cores.
pub(crate) fn core_set() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default().to_owned()
}

pub(crate) fn host_name() -> String {
    System::host_name().unwrap_or_else(|_| "an unnamed host".to_owned())
}

/// The bytes that are free, within `ENGINE_MEMORY`, `ulimit` and the container's limit.
///
/// A system that does not tell sets no limit.
pub fn available_memory() -> u64 {
    tightest_limit().0
}

/// The bytes that are available, and the setting that leaves no more, if it is one.
fn tightest_limit() -> (u64, Option<&'static str>) {
    // That of a container, a Slurm job or a service.
    static GROUP_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
        own_process(ProcessRefreshKind::nothing(), |process| Some(process.cgroup_limits()?.total_memory))?
    });
    let free = System::new().ok().map(|mut system| {
        system.refresh_memory();
        system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
    });
    let named = [
        GROUP_LIMIT.map(|bytes| (bytes, "the limit of its job or container")),
        memory_cap().ok().flatten().map(|bytes| (bytes, "ENGINE_MEMORY")),
        ulimit::room(),
    ];
    let named = named.into_iter().flatten().map(|(bytes, name)| (bytes, Some(name)));
    named.chain(free.map(|bytes| (bytes, None))).min().unwrap_or((u64::MAX, None))
}

fn own_process<T>(wanted: ProcessRefreshKind, read: impl FnOnce(&Process) -> T) -> Option<T> {
    let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted.without_tasks());
    system.process(own).map(read)
}

/// What this process uses. It is nothing on a system that does not tell.
#[derive(Default)]
pub(crate) struct Usage {
    pub processor: Duration,
    pub memory: u64,
}

impl Usage {
    pub fn now() -> Self {
        let read = |process: &Process| Self {
            processor: Duration::from_millis(process.accumulated_cpu_time()),
            memory: process.memory(),
        };
        own_process(ProcessRefreshKind::nothing().with_cpu().with_memory(), read).unwrap_or_default()
    }
}

pub(crate) fn memory_cap() -> Result<Option<u64>> {
    size_in_variable("ENGINE_MEMORY")
}

/// The bytes that the environment variable `name` gives as a size such as `8GB`, unless it is unset or empty.
pub fn size_in_variable(name: &str) -> Result<Option<u64>> {
    let Some(text) = std::env::var(name).ok().filter(|text| !text.is_empty()) else { return Ok(None) };
    let unclear = |_| Error::new(format!("{name} is `{text}`, not a size such as 8GB"));
    Ok(Some(text.parse::<ByteSize>().map_err(unclear)?.as_u64()))
}
