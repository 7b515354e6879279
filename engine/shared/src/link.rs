//! The way to a shared cache's objects, which tells the user when it fails and then leaves it alone for a while.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use engine_core::{Console, Error, Result};
use engine_workspace::{Digest, Tally};

use crate::Access;
use crate::address::Address;
use crate::bucket::Bucket;
use crate::folder::Folder;

/// So a dead remote costs a run a few seconds, and one that comes back still gets a long run's results.
const PAUSE: Duration = Duration::from_secs(60);

/// Named bytes. A reader sees an object whole or not at all.
pub(crate) trait Objects: Send + Sync {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>>;
    fn size(&self, name: &str) -> Result<Option<u64>>;
    /// The last parts of the names in a folder.
    fn list(&self, folder: &str) -> Result<Vec<String>>;
    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()>;
}

/// Why a transfer ended early.
pub(crate) enum Setback {
    /// The remote failed, which the user was told, or the run was interrupted.
    Halted,
    /// What the remote holds is wrong.
    Damaged(String),
    /// Something on this machine failed.
    Local(Error),
}

impl From<engine_workspace::Error> for Setback {
    fn from(error: engine_workspace::Error) -> Self {
        Setback::Local(error.into())
    }
}

pub(crate) type Transfer<T> = Result<T, Setback>;

pub(crate) struct Link {
    pub address: Address,
    pub access: Access,
    pub console: Console,
    pub tally: Mutex<Tally>,
    /// The results and files that were found damaged. Whoever has them sends them again.
    pub damaged: Mutex<BTreeSet<Digest>>,
    /// Uploads that add to the depfiles of one key take turns.
    pub depfile_turns: [Mutex<()>; 32],
    objects: OnceLock<Result<Box<dyn Objects>>>,
    read_failed: Mutex<Option<Instant>>,
    write_failed: Mutex<Option<Instant>>,
}

impl Link {
    pub fn new(address: Address, access: Access, console: Console) -> Self {
        let (tally, damaged, depfile_turns, objects, read_failed, write_failed) = Default::default();
        Link { address, access, console, tally, damaged, depfile_turns, objects, read_failed, write_failed }
    }

    pub fn read<T>(&self, request: impl FnOnce(&dyn Objects) -> Result<T>) -> Transfer<T> {
        self.attempt(&self.read_failed, "read from", request)
    }

    /// Credentials that may only read are common, so a refusal here does not pause reading.
    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Transfer<()> {
        self.attempt(&self.write_failed, "write to", |objects| objects.put(name, bytes))
    }

    pub fn is_damaged(&self, digest: Digest) -> bool {
        self.damaged.lock().unwrap().contains(&digest)
    }

    /// The value of a transfer, or else a warning about `what` it was of.
    pub fn conclude<T>(&self, what: &str, transfer: Transfer<T>) -> Option<T> {
        match &transfer {
            Ok(_) | Err(Setback::Halted) => {}
            Err(Setback::Damaged(why)) => {
                self.warn(format!("the shared cache's copy of {what} is damaged: {why}"))
            }
            Err(Setback::Local(error)) => self.warn(format!("cannot transfer {what}: {error}")),
        }
        transfer.ok()
    }

    fn attempt<T>(
        &self,
        failed: &Mutex<Option<Instant>>,
        verb: &str,
        request: impl FnOnce(&dyn Objects) -> Result<T>,
    ) -> Transfer<T> {
        let is_paused = |failed: &Option<Instant>| failed.is_some_and(|when| when.elapsed() < PAUSE);
        if is_paused(&failed.lock().unwrap()) {
            return Err(Setback::Halted);
        }
        let objects = self.objects.get_or_init(|| self.connect()).as_ref().map_err(Error::clone);
        objects.and_then(|objects| request(&**objects)).map_err(|error| {
            if !is_paused(&failed.lock().unwrap().replace(Instant::now())) {
                self.warn(format!("cannot {verb} the shared cache `{}`: {error}", self.address));
            }
            Setback::Halted
        })
    }

    fn connect(&self) -> Result<Box<dyn Objects>> {
        Ok(match &self.address {
            Address::Folder(path) => Box::new(Folder::open(path, self.access)?),
            Address::Bucket { cloud, name, prefix } => {
                Box::new(Bucket::open(*cloud, name, prefix, self.access)?)
            }
        })
    }

    fn warn(&self, trouble: String) {
        let troubles = &mut self.tally.lock().unwrap().troubles;
        if !troubles.contains(&trouble) {
            self.console.line(format_args!("warning: {trouble}"));
            troubles.push(trouble);
        }
    }
}
