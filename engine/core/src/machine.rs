//! What this process may use, within the limits of its container.

use sysinfo::System;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// In bytes. A system that does not tell sets no limit.
pub(crate) fn available_memory() -> u64 {
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
}
