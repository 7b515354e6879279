//! Undoing what people and their tools do to a result's folder. None of it is a reason to compute again.

use std::path::Path;
use std::{fs, io};

use crate::results::{FILES, STRAYS};
use crate::{Listing, Manifest, OrCannot, Result, if_present, modes};

/// Moves whatever was added to the result at `home` into the folder `strays` there.
///
/// One whose name is taken goes into a folder inside that, named after the time.
pub(crate) fn set_strays_aside(home: &Path, listing: &Listing, manifest: &Manifest) -> Result<()> {
    let (root, strays) = (home.join(FILES), home.join(STRAYS));
    let now = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-%f").to_string();
    let added = listing.files.iter().filter(|file| manifest.file(&file.name).is_none());
    for stray in added.map(|file| &file.path).chain(&listing.foreign) {
        let name = stray.strip_prefix(&root).expect("it was listed there");
        let mut to = strays.join(name);
        if !to.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            to = strays.join(&now).join(name);
        }
        let moved = fs::create_dir_all(to.parent().unwrap_or(home)).and_then(|()| fs::rename(stray, to));
        // Another process may have been quicker.
        if_present(moved.or_cannot("move", stray))?;
        stray.parent().inspect(|folder| remove_while_empty(folder, &root));
    }
    Ok(())
}

/// Gives the folder `root`, which was `found` to differ from its `manifest`, its modes and empty folders back.
pub(crate) fn restore(root: &Path, found: &Manifest, manifest: &Manifest) -> io::Result<()> {
    for entry in manifest.files.iter().filter(|entry| found.file(&entry.name) != Some(entry)) {
        modes::set_executable(&root.join(&entry.name), entry.executable)?;
    }
    for added in found.empty_folders.iter().filter(|name| manifest.empty_folders.binary_search(name).is_err())
    {
        remove_while_empty(&root.join(added), root);
    }
    manifest.empty_folders.iter().try_for_each(|name| fs::create_dir_all(root.join(name)))
}

fn remove_while_empty(folder: &Path, root: &Path) {
    let _ = folder.ancestors().take_while(|folder| *folder != root).try_for_each(fs::remove_dir);
}
