use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::durable::{self, Durability};
use crate::states::StateList;
use crate::{Area, Digest, Error, OrCannot, Result, Workspace};

/// In the name of a loan, this stands before that of its lender.
const LOAN: &str = "+lent-by-";

/// Named, checksummed blobs that outlive a run, such as checkpoints.
///
/// Clones share the same place, so one can go to a thread that writes in the background.
#[derive(Clone, Debug)]
pub struct Shelf {
    folder: PathBuf,
    written: Arc<Mutex<Vec<String>>>,
    hides_earlier: bool,
    guard: Option<Arc<dyn Guard>>,
    elsewhere: Option<Arc<Elsewhere>>,
    list: Option<StateList>,
}

/// What must agree before anything is put on a [`Shelf`].
pub trait Guard: std::fmt::Debug + Send + Sync {
    /// Why nothing may be stored, if so.
    fn objection(&self) -> Option<String>;
}

/// The part of a shelf that is in the shared cache.
#[derive(Debug)]
struct Elsewhere {
    workspace: Workspace,
    hash: Digest,
    /// Those that were not tried yet.
    names: Mutex<Vec<String>>,
}

impl Elsewhere {
    /// Takes `name` off the list, and says whether it was there.
    fn take(&self, name: &str) -> bool {
        self.names.lock().unwrap().extract_if(.., |known| known == name).count() > 0
    }

    fn download(&self, name: &str) -> Result<()> {
        let Some(cache) = self.workspace.shared().filter(|_| self.take(name)) else { return Ok(()) };
        let (scratch, folder) = (self.workspace.scratch()?, self.workspace.path(Area::States, self.hash));
        let file = scratch.path().join(name);
        if cache.download_state(self.hash, name, &file) {
            fs::create_dir_all(&folder)
                .and_then(|()| fs::rename(file, folder.join(name)))
                .or_cannot("write", &folder)?;
        }
        Ok(())
    }
}

impl Shelf {
    /// The shelf in `folder`, which is created on the first write.
    pub fn new(folder: PathBuf) -> Self {
        Shelf {
            folder,
            written: Arc::default(),
            hides_earlier: false,
            guard: None,
            elsewhere: None,
            list: None,
        }
    }

    /// The states that were saved under `hash`, here or in the shared cache.
    pub(crate) fn of_states(workspace: &Workspace, hash: Digest) -> Self {
        let elsewhere = workspace.shared().map(|cache| {
            let mut names = cache.state_names(hash);
            names.retain(|name| check_name(name).is_ok());
            Arc::new(Elsewhere { workspace: workspace.clone(), hash, names: names.into() })
        });
        Shelf { elsewhere, ..Shelf::new(workspace.path(Area::States, hash)) }
    }

    pub(crate) fn noting_in(self, list: StateList) -> Self {
        Shelf { list: Some(list), ..self }
    }

    fn note(&self, name: &str) -> Result<()> {
        self.list.as_ref().map_or(Ok(()), |list| list.note(name))
    }

    /// The same shelf, showing only what is written through it. For a step that must start afresh.
    pub fn hiding_earlier(self) -> Self {
        Shelf { hides_earlier: true, ..self }
    }

    /// The same shelf, which stores nothing that `guard` objects to.
    pub fn guarded(self, guard: Option<Arc<dyn Guard>>) -> Self {
        Shelf { guard, ..self }
    }

    /// Stores `bytes` under `name`. It is atomic, and durable when it returns.
    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        if let Some(objection) = self.guard.as_ref().and_then(|guard| guard.objection()) {
            return Err(Error::Refused(objection));
        }
        let path = self.path(name)?;
        self.note(name)?;
        durable::write_checked(&path, bytes, Durability::Synced)?;
        self.written.lock().unwrap().push(name.to_owned());
        Ok(())
    }

    /// The bytes under `name`, or [`Error::Damaged`] if they are not what was stored.
    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if !self.shows(name) {
            return Ok(None);
        }
        let path = self.path(name)?;
        // A state can be used even if there is no room to note that.
        let _ = self.note(name);
        match (durable::read_checked(&path), &self.elsewhere) {
            (Ok(None) | Err(Error::Damaged(_)), Some(elsewhere)) => {
                elsewhere.download(name)?;
                durable::read_checked(&path)
            }
            (read, _) => read,
        }
    }

    /// Shows `name` on `other` too, under a name that starts with `alias`, in place of the last such loan.
    ///
    /// It takes no space. A checkpoint that is lent to [shared states](crate::StateStore) serves other
    /// steps if this one never ends.
    pub fn lend(&self, name: &str, other: &Shelf, alias: &str) -> Result<()> {
        let loan = format!("{alias}{}", self.loan_mark());
        let (from, to) = (self.path(name)?, other.path(&loan)?);
        other.end_loans(self)?;
        other.note(&loan)?;
        // A loan only saves time, and some file systems have no hard links.
        if fs::create_dir_all(&other.folder).and_then(|()| fs::hard_link(from, to)).is_ok() {
            other.written.lock().unwrap().push(loan);
        }
        Ok(())
    }

    /// Removes what `lender` has lent to this shelf.
    pub fn end_loans(&self, lender: &Shelf) -> Result<()> {
        let mark = lender.loan_mark();
        durable::list(&self.folder)?
            .iter()
            .filter(|name| name.ends_with(&mark))
            .try_for_each(|name| self.remove(name))
    }

    /// The name and place of everything here but loans.
    pub fn lasting_files(&self) -> Result<Vec<(String, PathBuf)>> {
        let names = durable::list(&self.folder)?.into_iter().filter(|name| !name.contains(LOAN));
        Ok(names.map(|name| (name.clone(), self.folder.join(name))).collect())
    }

    fn loan_mark(&self) -> String {
        format!("{LOAN}{:.32}", self.folder.file_name().unwrap_or_default().to_string_lossy())
    }

    /// All names, sorted as text.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = durable::list(&self.folder)?;
        if let Some(elsewhere) = &self.elsewhere {
            names.extend_from_slice(&elsewhere.names.lock().unwrap());
            names.sort_unstable();
            names.dedup();
        }
        names.retain(|name| self.shows(name));
        Ok(names)
    }

    /// Removes `name`, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.elsewhere.iter().for_each(|elsewhere| _ = elsewhere.take(name));
        durable::remove(&self.path(name)?)
    }

    /// The place of a plain file that goes with the shelf but is none of its blobs, such as news of progress.
    pub fn side_file(&self, name: &str) -> PathBuf {
        self.folder.join(format!(".{name}"))
    }

    /// Removes everything.
    pub fn clear(&self) -> Result<()> {
        durable::remove(&self.folder)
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
