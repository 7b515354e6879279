//! Folders that several users write to.

use std::path::Path;
use std::{fs, io};

use crate::modes::open_to_group;

/// Whether `root` is its group's to write in.
#[cfg(unix)]
pub fn is_for_group(root: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    let Ok(folder) = root.metadata() else { return false };
    // Otherwise new files belong to another group, which nobody asked to admit.
    let passes_group_on = cfg!(target_os = "macos")
        || folder.mode() & 0o2000 != 0
        || folder.gid() == rustix::process::getegid().as_raw();
    folder.mode() & 0o020 != 0 && passes_group_on
}

/// Elsewhere new files inherit their folder's access rules.
#[cfg(not(unix))]
pub fn is_for_group(_: &Path) -> bool {
    false
}

/// If `root` is its group's to write in, lets the group write in all that this process makes from now on.
///
/// It takes the umask, since steps and the programs that they start make folders too.
pub(crate) fn admit_group(root: &Path) {
    static ADMITTED: std::sync::Once = std::sync::Once::new();
    if is_for_group(root) {
        ADMITTED.call_once(|| {
            #[cfg(unix)]
            {
                use rustix::{fs::Mode, process::umask};
                // The mask can be read only by setting it.
                umask(umask(Mode::RWXO) - Mode::RWXG);
            }
        });
    }
}

/// Creates `folder` and those around it that are missing, each open to its group.
pub(crate) fn create_for_group(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), create_for_group)?;
    fs::create_dir_all(folder).map(|()| open_to_group(folder))
}
