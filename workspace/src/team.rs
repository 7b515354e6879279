//! A workspace that several users write to.

use std::path::Path;

/// If `root` is its group's to write in, lets the group write in all that this process makes from now on.
///
/// It takes the umask, since steps and the programs that they start make folders too.
#[cfg(unix)]
pub fn admit_group(root: &Path) {
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::Mode;
    use rustix::process::{getegid, umask};

    static ADMITTED: std::sync::Once = std::sync::Once::new();
    let Ok(folder) = root.metadata() else { return };
    // Otherwise new files belong to another group, which nobody asked to admit.
    let passes_group_on =
        cfg!(target_os = "macos") || folder.mode() & 0o2000 != 0 || folder.gid() == getegid().as_raw();
    if folder.mode() & 0o020 != 0 && passes_group_on {
        // The mask can be read only by setting it.
        ADMITTED.call_once(|| _ = umask(umask(Mode::RWXO) - Mode::RWXG));
    }
}

/// Elsewhere new files inherit their folder's access rules.
#[cfg(not(unix))]
pub fn admit_group(_: &Path) {}
