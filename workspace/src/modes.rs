//! Unix's modes of files. Elsewhere there are none, and nothing is done.

use std::path::Path;
use std::{fs, io};

use crate::listing::Inode;
use crate::{Result, durable};

/// Makes a stored file read-only, and a program or not. It fails where the file system fixes all modes.
pub(crate) fn set_executable(path: &Path, is_executable: bool) -> io::Result<()> {
    change(path, |mode| (mode & 0o444) | if is_executable { (mode & 0o444) >> 2 } else { 0 })?;
    let has_it = Inode::of(&path.metadata()?).executable == is_executable;
    if has_it { Ok(()) } else { Err(io::ErrorKind::Unsupported.into()) }
}

/// Gives the group of `path` the rights of its owner, if the file system has modes.
pub(crate) fn open_to_group(path: &Path) {
    let _ = change(path, |mode| mode | (mode & 0o700) >> 3);
}

/// Lets its owner list and change a folder that a program made read-only.
pub(crate) fn open_to_owner(folder: &Path) {
    let _ = change(folder, |mode| mode | 0o700);
}

/// Removes a folder of temporary work, even if a program left read-only folders in it.
pub(crate) fn discard(root: &Path) -> Result<()> {
    durable::remove(root).or_else(|_| {
        let mut pending = vec![root.to_owned()];
        while let Some(folder) = pending.pop() {
            open_to_owner(&folder);
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|entry| entry.path()));
        }
        durable::remove(root)
    })
}

#[cfg(unix)]
fn change(path: &Path, wanted: impl FnOnce(u32) -> u32) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let old = path.metadata()?.permissions().mode();
    let new = wanted(old);
    if new == old { Ok(()) } else { fs::set_permissions(path, PermissionsExt::from_mode(new)) }
}

#[cfg(not(unix))]
fn change(_: &Path, _: impl FnOnce(u32) -> u32) -> io::Result<()> {
    Ok(())
}
