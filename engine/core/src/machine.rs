//! What this process may use, within the limits of its container.

use bytesize::ByteSize;
use sysinfo::System;

use crate::{Error, Result};

/// The cores that it may run on.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The bytes that are free, or `ENGINE_MEMORY` if that is less. A system that does not tell sets no limit.
pub fn available_memory() -> u64 {
    let free = System::new().map_or(u64::MAX, |mut system| {
        system.refresh_memory();
        system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
    });
    memory_cap().ok().flatten().map_or(free, |cap| cap.min(free))
}

pub(crate) fn memory_cap() -> Result<Option<u64>> {
    let Some(text) = std::env::var("ENGINE_MEMORY").ok().filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let size = text
        .parse::<ByteSize>()
        .map_err(|_| Error::new(format!("ENGINE_MEMORY is `{text}`, not a size such as 8GB")))?;
    Ok(Some(size.as_u64()))
}
