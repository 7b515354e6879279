//! Turning a step's output folder into a result: hashed, read-only, synced, and renamed into place.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::durable::{self, sync_folder};
use crate::listing::Inode;
use crate::results::{FILES, MANIFEST, STAMPS, STRAYS};
use crate::{
    Area, Depth, Digest, Error, Found, Health, Listing, Manifest, OrCannot, Result, Run, Staging, Stored,
    is_for_group, memo, modes, overlap,
};

/// A disk commits many waiting files as fast as one.
const SYNCS_AT_ONCE: usize = 32;
const LARGE: u64 = 4 << 20;

impl Run {
    /// Stores the output of `staging` as a result, unless the same one is there.
    pub fn commit(&self, staging: &Staging) -> Result<Stored> {
        let (home, files) = (staging.home(), staging.output());
        let folders = make_own(&files, is_for_group(self.workspace().root()))?;
        let listing = Listing::of(&files, None)?;
        let digests = thread::scope(|scope| {
            // The disk can write while the cores hash.
            let large = || listing.files.iter().filter(|file| file.size > LARGE);
            let write = move || large().try_for_each(|file| sync(&file.path).or_cannot("write", &file.path));
            let writing = large().next().map(|_| scope.spawn(write));
            let digests = memo::read_digests(&listing.files.iter().collect::<Vec<_>>());
            writing.map_or(Ok(()), |writing| writing.join().expect("syncing does not panic")).and(digests)
        })?;
        let manifest = Manifest::new(&listing, &digests);
        let digest = manifest.digest();
        let place = self.use_entry(Area::Results, digest)?;
        let existing = || self.workspace().check(digest, Depth::Content);
        if let Health::Sound(stored) = existing()? {
            return Ok(stored);
        }

        let manifest_path = home.join(MANIFEST);
        fs::write(&manifest_path, manifest.to_bytes()).or_cannot("write", &manifest_path)?;
        let mut new = Vec::new();
        for (file, entry) in listing.files.iter().zip(&manifest.files) {
            let object = self.workspace().object_path(entry);
            if !link_to_twin(&object, entry.blake3, file, staging) {
                freeze(&file.path).or_cannot("store", &file.path)?;
                new.push((&file.path, object));
            }
        }
        let unsynced = new.iter().map(|(path, _)| *path).chain(&folders).chain([&manifest_path, &home]);
        overlap(unsynced, SYNCS_AT_ONCE, |path| sync(path).or_cannot("write", path))?;
        for (path, object) in new.iter().filter(|_| cfg!(unix)) {
            // Sharing only saves space, and some file systems have no hard links.
            let _ = durable::remove(object).map(|()| fs::hard_link(path, object));
        }
        memo::remember(&Listing::of(&files, None)?, &digests, &home.join(STAMPS));

        if fs::rename(&home, &place).is_err() {
            if let Health::Sound(stored) = existing()? {
                return Ok(stored);
            }
            let _ = fs::rename(place.join(STRAYS), home.join(STRAYS));
            let _ = fs::rename(&place, staging.path().join("damaged"));
            fs::rename(&home, &place).or_cannot("store", &place)?;
        }
        Ok(Stored { digest, path: place.join(FILES), manifest })
    }
}

/// Swaps a file for a link to `object`, if that is there and sound.
fn link_to_twin(object: &Path, digest: Digest, file: &Found, staging: &Staging) -> bool {
    let link = staging.path().join(file.stamp.to_string());
    let is_sound = |twin: fs::Metadata| {
        Inode::of(&twin).executable == file.executable
            && Digest::of_file_sized(object, twin.len()).is_ok_and(|found| found == digest)
    };
    object.metadata().is_ok_and(is_sound)
        && fs::hard_link(object, &link).and_then(|()| fs::rename(&link, &file.path)).is_ok()
}

fn freeze(path: &Path) -> io::Result<()> {
    let file = open_to_change(path)?;
    // With a time in the past, even a write in the same tick of the clock changes the stamp.
    file.set_modified(SystemTime::now() - Duration::from_secs(5))?;
    let mut permissions = file.metadata()?.permissions();
    // Windows refuses to delete a read-only file.
    permissions.set_readonly(cfg!(unix));
    file.set_permissions(permissions)
}

fn sync(path: &Path) -> io::Result<()> {
    if path.is_dir() { sync_folder(path) } else { open_to_change(path)?.sync_all() }
}

/// Windows syncs a file, or sets its time, only through a handle that may write.
fn open_to_change(path: &Path) -> io::Result<File> {
    File::options().read(true).write(cfg!(windows)).open(path)
}

/// Replaces links by copies, so that nothing outside can change the result. Returns all folders.
///
/// Programs choose modes of their own, which must keep out neither clean-up nor a workspace's group.
fn make_own(root: &Path, is_for_group: bool) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path).or_cannot("read", &path)?;
        let name = path.strip_prefix(root).unwrap_or(&path);
        let refuse = |why| Err(Error::Refused(format!("the output `{}` {why}", name.display())));
        if name.to_str().is_none() {
            return refuse("has a name that is not UTF-8");
        } else if metadata.is_dir() {
            modes::open_to_owner(&path);
            for entry in fs::read_dir(&path).or_cannot("list", &path)? {
                pending.push(entry.or_cannot("list", &path)?.path());
            }
            folders.push(path.clone());
        } else if !path.is_file() {
            return refuse("is not a file, a folder or a link to a file");
        } else if metadata.is_symlink() || Inode::of(&metadata).links.is_some_and(|links| links > 1) {
            let copy = root.with_file_name("copy");
            fs::copy(&path, &copy).and_then(|_| fs::rename(&copy, &path)).or_cannot("copy", &path)?;
        }
        if is_for_group {
            modes::open_to_group(&path);
        }
    }
    Ok(folders)
}
