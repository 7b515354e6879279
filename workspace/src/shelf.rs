use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::durable::{self, Durability};
use crate::{Error, Result};

/// Named, checksummed blobs that outlive a run, such as checkpoints.
///
/// Clones share the same place, so one can go to a thread that writes in the background.
#[derive(Clone, Debug)]
pub struct Shelf {
    folder: PathBuf,
    written: Arc<Mutex<Vec<String>>>,
    hides_earlier: bool,
}

impl Shelf {
    /// The shelf in `folder`, which is created on the first write.
    pub fn new(folder: PathBuf) -> Self {
        Shelf { folder, written: Arc::default(), hides_earlier: false }
    }

    /// The same shelf, showing only what is written through it. For a step that must start afresh.
    pub fn hiding_earlier(self) -> Self {
        Shelf { hides_earlier: true, ..self }
    }

    /// Stores `bytes` under `name`. It is atomic, and durable when it returns.
    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        durable::write_checked(&self.path(name)?, bytes, Durability::Synced)?;
        self.written.lock().unwrap().push(name.to_owned());
        Ok(())
    }

    /// The bytes under `name`, or [`Error::Damaged`] if they are not what was stored.
    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if self.shows(name) { durable::read_checked(&self.path(name)?) } else { Ok(None) }
    }

    /// All names, sorted as text.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = durable::list(&self.folder)?;
        names.retain(|name| self.shows(name));
        Ok(names)
    }

    /// Removes `name`, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        durable::remove(&self.path(name)?)
    }

    /// Removes everything.
    pub fn clear(&self) -> Result<()> {
        durable::remove(&self.folder)
    }

    /// Removes what was written through this shelf and its clones.
    pub fn retract(&self) -> Result<()> {
        self.written.lock().unwrap().drain(..).try_for_each(|name| self.remove(&name))
    }

    fn shows(&self, name: &str) -> bool {
        !self.hides_earlier || self.written.lock().unwrap().iter().any(|written| written == name)
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        check_name(name)?;
        Ok(self.folder.join(name))
    }
}

/// Refuses a name that is not one ordinary file name on every system.
pub fn check_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.+=@, ".contains(c);
    if (1..=200).contains(&name.len()) && !name.starts_with('.') && name.chars().all(allowed) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "`{name}` cannot be a name: use up to 200 letters, digits, spaces and `-_.+=@,`, and do not start with a dot"
    )))
}
