//! The list of what a run uses, which clean-up reads.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::layout::Item;
use crate::{Area, Digest, OrCannot, Result, Workspace, if_present};

/// The file in which a run lists what it uses.
pub(crate) const USES: &str = "uses";

/// A run's list of what it uses. Clones share it.
#[derive(Clone)]
pub struct Uses {
    path: Arc<Path>,
    /// One mutex for both files, because threads share a file's lock.
    files: Arc<Mutex<Files>>,
}

struct Files {
    cleaning: File,
    list: File,
    /// What was declared and is not written yet.
    lines: String,
    /// Whether clean-up is held off until those are written.
    is_batch: bool,
}

impl Files {
    fn write_and_unlock(&mut self) -> io::Result<()> {
        let written = self.list.write_all(self.lines.as_bytes()).map(|()| self.lines.clear());
        self.cleaning.unlock().and(written)
    }
}

impl Uses {
    pub(crate) fn new(path: &Path, cleaning: File, list: File) -> Self {
        let files = Files { cleaning, list, lines: String::new(), is_batch: false };
        Uses { path: path.into(), files: Arc::new(Mutex::new(files)) }
    }

    /// Adds an entry. If clean-up is under way, it waits for it.
    pub fn declare(&self, area: Area, name: Digest) -> Result<()> {
        let mut files = self.files.lock().unwrap();
        let _ = writeln!(files.lines, "{} {name}", area.used_as().name());
        if files.is_batch {
            return Ok(());
        }
        files.cleaning.lock_shared().and_then(|()| files.write_and_unlock()).or_cannot("write", &self.path)
    }

    /// Holds clean-up off during `work`, and writes all that is declared meanwhile at once.
    ///
    /// What cannot be written is left to the next declaration, which reports it. Storing a result makes one.
    pub fn in_batch<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut files = self.files.lock().unwrap();
        files.is_batch = files.cleaning.lock_shared().is_ok();
        drop(files);
        let done = work();
        let mut files = self.files.lock().unwrap();
        if std::mem::take(&mut files.is_batch) {
            let _ = files.write_and_unlock();
        }
        done
    }
}

impl Workspace {
    /// What a run has declared.
    pub(crate) fn uses(&self, id: &str) -> Result<BTreeSet<Item>> {
        let path = self.run_path(id).join(USES);
        let text = if_present(fs::read(&path).or_cannot("read", &path))?.unwrap_or_default();
        let item = |line: &str| {
            let (area, name) = line.split_once(' ')?;
            Some((Area::ALL.into_iter().find(|known| known.name() == area)?, name.parse().ok()?))
        };
        let mut items: BTreeSet<Item> = String::from_utf8_lossy(&text).lines().filter_map(item).collect();
        // The record says the same of its steps, so that damage to either loses no result.
        for step in self.steps_of(id).unwrap_or_default() {
            items.extend(step.key.map(|key| (Area::Keys, key)));
            items.extend(step.result.map(|result| (Area::Results, result)));
        }
        Ok(items)
    }
}
