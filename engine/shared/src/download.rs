//! Reading from a shared cache. Nothing that it holds is trusted before it matches its digest.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use engine_workspace::{Digest, Entry, Manifest, OrCannot, Outcome, Workspace, overlap};
use serde::de::DeserializeOwned;

use crate::layout::{self, Part};
use crate::link::{Link, Setback, Transfer};

impl Link {
    /// The record of this name, if there is one.
    pub fn record<T: DeserializeOwned>(&self, name: &str) -> Transfer<Option<T>> {
        let decode = |bytes| {
            layout::decode(name, bytes)
                .ok_or_else(|| Setback::Damaged(format!("`{name}` does not match its digest")))
        };
        self.read(|objects| objects.get(name))?.map(decode).transpose()
    }

    pub fn find(&self, key: Digest) -> Transfer<Option<(Outcome, Manifest)>> {
        let outcome = self.record::<Outcome>(&layout::key(key))?;
        let Some(outcome) = outcome.filter(|outcome| !self.is_damaged(outcome.result)) else {
            return Ok(None);
        };
        let manifest = self.manifest(outcome.result)?;
        Ok(Some((outcome, manifest)))
    }

    pub fn manifest(&self, result: Digest) -> Transfer<Manifest> {
        let name = layout::manifest(result);
        let bytes = self.read(|objects| objects.get(&name))?;
        bytes.and_then(|bytes| Manifest::from_bytes(&bytes, result)).ok_or_else(|| {
            self.blame(result, format!("`{name}` is missing, altered, or names a path outside its folder"))
        })
    }

    /// Fills `folder`. A file that some result in `workspace` already has is copied from there.
    pub fn download(
        &self,
        name: &str,
        manifest: &Manifest,
        folder: &Path,
        workspace: &Workspace,
        stop: &AtomicBool,
    ) -> Transfer<()> {
        for empty in manifest.empty_folders.iter().map(|name| folder.join(name)) {
            fs::create_dir_all(&empty).or_cannot("create", &empty)?;
        }
        let place = |file: &Entry| folder.join(&file.name);
        let mut lacking = Vec::new();
        for file in &manifest.files {
            let (path, twin) = (place(file), workspace.object_path(file));
            let mut new = create(&path, file.executable).or_cannot("create", &path)?;
            if Digest::of_file(&twin).is_ok_and(|digest| digest == file.blake3) {
                File::open(&twin)
                    .and_then(|mut twin| io::copy(&mut twin, &mut new))
                    .or_cannot("write", &path)?;
            } else {
                lacking.push(file);
            }
        }
        self.fill(name, &lacking, &place, stop)
    }

    pub fn download_state(&self, hash: Digest, name: &str, path: &Path) -> Transfer<bool> {
        let Some(file) = self.record::<Entry>(&layout::state(hash, name))? else { return Ok(false) };
        create(path, false).or_cannot("create", path)?;
        self.fill("saved state", &[&file], &|_| path.to_owned(), &AtomicBool::new(false)).map(|()| true)
    }

    pub fn bytes(&self, file: &Entry) -> Transfer<Vec<u8>> {
        let bytes = layout::parts(file).map(|part| self.part(&part)).collect::<Transfer<Vec<_>>>()?.concat();
        self.check(file, Digest::of(&bytes)).map(|()| bytes)
    }

    /// Downloads the content of `files`, which exist and are empty.
    fn fill(
        &self,
        name: &str,
        files: &[&Entry],
        place: &(dyn Fn(&Entry) -> PathBuf + Sync),
        stop: &AtomicBool,
    ) -> Transfer<()> {
        let total = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.size));
        let progress = self.console.progress(&format!("{name} (download)"), total, "bytes");
        overlap(files.iter().flat_map(|file| layout::parts(file)), layout::threads_for(files), |part| {
            if stop.load(Relaxed) {
                return Err(Setback::Halted);
            }
            let (bytes, path) = (self.part(&part)?, place(part.file));
            let write =
                |mut file: File| file.seek(SeekFrom::Start(part.start)).and_then(|_| file.write_all(&bytes));
            File::options().write(true).open(&path).and_then(write).or_cannot("write", &path)?;
            progress.advance(part.length);
            Ok(())
        })?;
        files.iter().try_for_each(|file| self.check(file, Digest::of_file(&place(file))?))
    }

    fn part(&self, part: &Part) -> Transfer<Vec<u8>> {
        let bytes =
            self.read(|objects| objects.get(&part.object))?.filter(|bytes| bytes.len() as u64 == part.length);
        let wrong = || {
            self.blame(part.file.blake3, format!("a part of `{}` is missing or cut short", part.file.name))
        };
        self.tally.lock().unwrap().bytes_downloaded += bytes.as_ref().map_or(0, |_| part.length);
        bytes.ok_or_else(wrong)
    }

    fn check(&self, file: &Entry, found: Digest) -> Transfer<()> {
        if found == file.blake3 {
            Ok(())
        } else {
            Err(self.blame(file.blake3, format!("`{}` does not match its digest", file.name)))
        }
    }

    fn blame(&self, digest: Digest, why: String) -> Setback {
        self.damaged.lock().unwrap().insert(digest);
        Setback::Damaged(why)
    }
}

/// It fails on a name that is taken, as where two differ only in letter case.
fn create(path: &Path, is_executable: bool) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if is_executable { 0o777 } else { 0o666 });
    #[cfg(not(unix))]
    let _ = is_executable;
    options.write(true).create_new(true).open(path)
}
