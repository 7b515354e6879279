//! Deleting what was chosen, and measuring it.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::listing::Inode;
use crate::{Area, OrCannot, Result, Workspace, durable, modes, team};

/// What clean-up removed.
#[derive(Debug, Default, Serialize)]
pub struct Cleaned {
    /// The IDs of the runs.
    pub runs: Vec<String>,
    /// The number of results.
    pub results: usize,
    /// The space that this freed.
    pub bytes_freed: u64,
    /// The space that the rest takes.
    pub bytes_kept: u64,
}

impl std::ops::AddAssign for Cleaned {
    fn add_assign(&mut self, later: Cleaned) {
        self.runs.extend(later.runs);
        self.results += later.results;
        self.bytes_freed += later.bytes_freed;
        self.bytes_kept = later.bytes_kept;
    }
}

/// What is to go.
pub(crate) struct Doomed {
    /// Their IDs.
    pub runs: Vec<String>,
    /// All else, with each key before its result.
    pub paths: Vec<PathBuf>,
}

impl Workspace {
    /// Removes what `choose` names while no run can declare a use. They wait for neither deleting nor measuring.
    pub(crate) fn delete(&self, dry_run: bool, choose: impl FnOnce() -> Result<Doomed>) -> Result<Cleaned> {
        team::admit_group(self.root());
        let lock = self.cleaning_lock()?;
        lock.lock().or_cannot("lock", self.root())?;
        let Doomed { runs, mut paths } = choose()?;
        paths.splice(..0, runs.iter().map(|id| self.run_path(id)));
        let (results, objects) = (self.root().join(Area::Results.name()), self.root().join("objects"));
        let results = paths.iter().filter(|path| path.starts_with(&results) && path.exists()).count();
        let mut cleaned = Cleaned { runs, results, ..Cleaned::default() };
        // Named like the folder of a run that has ended, so that the next clean-up removes what is left.
        let trash = (!dry_run).then(|| self.temporary_folder("trash.").ok()).flatten();
        if !dry_run {
            for (index, path) in paths.drain(..).enumerate() {
                let place = trash.as_ref().map(|trash| trash.path().join(index.to_string()));
                // A full disk may have no room for the trash, or for a name in it.
                if place.is_none_or(|place| fs::rename(&path, place).is_err()) {
                    cleaned.bytes_freed += measure(&path, &mut HashSet::new(), &|_| false);
                    durable::remove(&path)?;
                }
            }
            paths.extend(trash.as_ref().map(|trash| trash.path().to_owned()));
        }
        drop(lock);

        let gone: HashSet<&Path> = paths.iter().chain([&objects]).map(PathBuf::as_path).collect();
        let mut inodes = HashSet::new();
        cleaned.bytes_kept = measure(self.root(), &mut inodes, &|path| gone.contains(path));
        cleaned.bytes_freed += paths.iter().map(|path| measure(path, &mut inodes, &|_| false)).sum::<u64>();
        if dry_run {
            return Ok(cleaned);
        }
        trash.iter().try_for_each(|trash| modes::discard(trash.path()))?;
        for path in durable::list(&objects)?.iter().map(|name| objects.join(name)) {
            if fs::metadata(&path).is_ok_and(|metadata| Inode::of(&metadata).links == Some(1)) {
                durable::remove(&path)?;
            }
        }
        Ok(cleaned)
    }
}

/// The bytes under `root`, in files that are not yet `counted`.
pub(crate) fn measure(root: &Path, counted: &mut HashSet<u64>, skip: &dyn Fn(&Path) -> bool) -> u64 {
    let mut size = |file: Metadata| {
        if Inode::of(&file).number.is_none_or(|number| counted.insert(number)) { file.len() } else { 0 }
    };
    if !root.is_dir() {
        return fs::symlink_metadata(root).map_or(0, size);
    }
    let (mut folders, mut bytes) = (vec![root.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.path() {
                path if skip(&path) => {}
                path if entry.file_type().is_ok_and(|kind| kind.is_dir()) => folders.push(path),
                _ => bytes += entry.metadata().map_or(0, &mut size),
            }
        }
    }
    bytes
}
