//! Making the next write to a file move its times, even if it comes through a memory map.
//!
//! The system stamps a file when a clean page of it becomes dirty. Further writes to that page leave no trace
//! until it has been written back.

use std::fs::File;
use std::io;

use crate::{Found, overlap};

const SYNCS_AT_ONCE: usize = 32;

/// Writes back the dirty pages of `files`.
pub(crate) fn write_back(files: &[&Found]) -> io::Result<()> {
    // One sync of the whole file system is far quicker than thousands of single ones.
    #[cfg(target_os = "linux")]
    if files.len() > 1000 {
        let mut devices = std::collections::BTreeSet::new();
        let mut firsts = files.iter().filter(|file| devices.insert(file.device));
        return firsts.try_for_each(|file| Ok(rustix::fs::syncfs(File::open(&file.path)?)?));
    }
    overlap(files.iter(), SYNCS_AT_ONCE, |file| match sync(&File::open(&file.path)?) {
        // A file system that cannot be written to has no dirty pages.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::ReadOnlyFilesystem) =>
        {
            Ok(())
        }
        synced => synced,
    })
}

/// The standard library's also has the disk empty its cache on macOS, which takes long and is not needed.
fn sync(file: &File) -> io::Result<()> {
    #[cfg(unix)]
    return Ok(rustix::fs::fsync(file)?);
    #[cfg(not(unix))]
    file.sync_data()
}

/// Whether the file lies in memory alone, as in `/dev/shm`, so that its pages are never written back.
pub(crate) fn is_in_memory(file: &Found) -> bool {
    #[cfg(target_os = "linux")]
    {
        const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
        rustix::fs::statfs(&file.path).is_ok_and(|system| system.f_type == TMPFS_MAGIC)
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = file;
        false
    }
}
