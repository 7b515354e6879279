//! Turning a step's output folder into a result: hashed, read-only, synced, and renamed into place.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::durable::{self, sync_folder};
use crate::listing::Inode;
use crate::results::{FILES, MANIFEST, STAMPS};
use crate::{
    Area, Depth, Digest, Error, Found, Health, Listing, Manifest, OrCannot, Result, Run, Staging, Stored,
    memo, parallel,
};

impl Run {
    /// Stores the output of `staging` as a result, unless the same one is there.
    pub fn commit(&self, staging: &Staging) -> Result<Stored> {
        let (home, files) = (staging.home(), staging.output());
        let mut folders = make_own(&files)?;
        let listing = Listing::of(&files, None)?;
        let digests = memo::read_digests(&listing.files.iter().collect::<Vec<_>>())?;
        let manifest = Manifest::new(&listing, &digests);
        let digest = manifest.digest();
        let place = self.use_entry(Area::Results, digest)?;
        let existing = || self.workspace().check(digest, Depth::Content);
        if let Health::Sound(stored) = existing()? {
            return Ok(stored);
        }

        let manifest_path = home.join(MANIFEST);
        let mut manifest_file = File::create_new(&manifest_path).or_cannot("write", &manifest_path)?;
        manifest_file.write_all(&manifest.to_bytes()).or_cannot("write", &manifest_path)?;
        // The disk commits many waiting files as fast as one.
        let pairs: Vec<_> = listing.files.iter().zip(&digests).collect();
        parallel::map(&pairs, (pairs.len() / 4).min(32), |(file, digest)| {
            self.freeze(file, **digest, staging)
        })?;
        manifest_file.sync_all().or_cannot("write", &manifest_path)?;
        folders.push(home.clone());
        folders.iter().try_for_each(|folder| sync_folder(folder).or_cannot("write", folder))?;
        memo::remember(&Listing::of(&files, None)?, &digests, &home.join(STAMPS));

        if fs::rename(&home, &place).is_err() {
            if let Health::Sound(stored) = existing()? {
                return Ok(stored);
            }
            let _ = fs::rename(&place, staging.path().join("damaged"));
            fs::rename(&home, &place).or_cannot("store", &place)?;
        }
        Ok(Stored { digest, path: place.join(FILES), manifest })
    }

    /// Makes a file read-only and durable, or swaps it for a link to its stored twin.
    fn freeze(&self, file: &Found, digest: Digest, staging: &Staging) -> Result<()> {
        let object = format!("{digest}{}", if file.executable { "x" } else { "" });
        let object = self.workspace().root().join("objects").join(object);
        if cfg!(unix) && Digest::of_file(&object).is_ok_and(|found| found == digest) {
            let link = staging.path().join(file.stamp.to_string());
            if fs::hard_link(&object, &link).and_then(|()| fs::rename(&link, &file.path)).is_ok() {
                return Ok(());
            }
        }
        let freeze = || {
            let handle = File::options().read(true).write(cfg!(windows)).open(&file.path)?;
            // With a time in the past, even a write in the same tick of the clock changes the stamp.
            handle.set_modified(SystemTime::now() - Duration::from_secs(5))?;
            // Windows refuses to delete a read-only file.
            if cfg!(unix) {
                let mut permissions = handle.metadata()?.permissions();
                permissions.set_readonly(true);
                handle.set_permissions(permissions)?;
            }
            handle.sync_all()
        };
        freeze().or_cannot("store", &file.path)?;
        if cfg!(unix) {
            // Sharing only saves space, and some file systems have no hard links.
            let _ = durable::remove(&object).map(|()| fs::hard_link(&file.path, &object));
        }
        Ok(())
    }
}

/// Replaces links by copies, so that nothing outside can change the result. Returns all folders.
fn make_own(root: &Path) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path).or_cannot("read", &path)?;
        let name = path.strip_prefix(root).unwrap_or(&path);
        let refuse = |why| Err(Error::Refused(format!("the output `{}` {why}", name.display())));
        if name.to_str().is_none() {
            return refuse("has a name that is not UTF-8");
        } else if metadata.is_dir() {
            for entry in fs::read_dir(&path).or_cannot("list", &path)? {
                pending.push(entry.or_cannot("list", &path)?.path());
            }
            folders.push(path);
        } else if !path.is_file() {
            return refuse("is not a file, a folder or a link to a file");
        } else if metadata.is_symlink() || Inode::of(&metadata).links.is_some_and(|links| links > 1) {
            let copy = root.with_file_name("copy");
            fs::copy(&path, &copy).and_then(|_| fs::rename(&copy, &path)).or_cannot("copy", &path)?;
        }
    }
    Ok(folders)
}
