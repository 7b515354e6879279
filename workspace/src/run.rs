//! A run in progress: what it uses, the locks it holds and the folders it writes in.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use jiff::{SignedDuration, Timestamp};

use crate::durable::{self, Durability};
use crate::results::FILES;
use crate::uses::USES;
use crate::{
    Area, Digest, Invocation, OrCannot, Outcome, Result, RunSummary, Uses, Workspace, check_name, modes,
};

/// The file that is locked for as long as a run lives. On Windows nobody else could then read the list.
const LIVE: &str = if cfg!(windows) { "live" } else { USES };

/// A live run. Clean-up keeps whatever it has declared.
pub struct Run {
    workspace: Workspace,
    pub(crate) summary: RunSummary,
    uses: Uses,
    stagings: AtomicUsize,
    _live: File,
}

impl Workspace {
    /// Starts the record of a run. It has its `name` at once, unless another run has that.
    pub fn begin(&self, invocation: Invocation, name: Option<&str>) -> Result<Run> {
        name.map(check_name).transpose()?;
        self.create()?;
        let cleaning = self.cleaning_lock()?;
        // No other run may take the name between the look at it and the taking.
        if name.is_some() { cleaning.lock() } else { cleaning.lock_shared() }
            .or_cannot("lock", self.root())?;
        let mut started = Timestamp::now();
        let id = loop {
            let id = format!("{}-{}", started.strftime("%Y%m%d-%H%M%S-%3f"), invocation.pipeline_tag());
            match fs::create_dir(self.run_path(&id)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    started += SignedDuration::from_millis(1)
                }
                created => break created.map(|()| id).or_cannot("start a run in", self.root())?,
            }
        };
        let path = self.run_path(&id).join(USES);
        let list = durable::open_lock(&path)?;
        let live = durable::open_lock(&self.run_path(&id).join(LIVE))?;
        live.lock().or_cannot("lock", self.root())?;
        let summary = RunSummary::new(id, name, started, invocation);
        self.write_summary(&summary)?;
        self.request_name(&summary)?;
        cleaning.unlock().or_cannot("unlock", self.root())?;

        let uses = Uses::new(&path, cleaning, list);
        let run = Run { workspace: self.clone(), summary, uses, stagings: AtomicUsize::new(0), _live: live };
        run.declare_claims()?;
        Ok(run)
    }

    /// Clean-up holds this alone. Runs hold it together, for the moment in which they declare a use.
    pub(crate) fn cleaning_lock(&self) -> Result<File> {
        durable::open_lock(&self.root().join("cleaning.lock"))
    }

    pub(crate) fn run_path(&self, id: &str) -> PathBuf {
        self.root().join("runs").join(id)
    }

    /// Whether the process of a run is still there.
    pub fn is_live(&self, id: &str) -> bool {
        let live = File::open(self.run_path(id).join(LIVE));
        live.is_ok_and(|live| matches!(live.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Run {
    /// The workspace that the run is in.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The run's list of uses, for a holder that cannot borrow the run.
    pub fn uses(&self) -> Uses {
        self.uses.clone()
    }

    /// Declares that the run uses an entry, and returns its place. Call it before looking there.
    pub fn use_entry(&self, area: Area, name: Digest) -> Result<PathBuf> {
        self.uses.declare(area, name)?;
        Ok(self.workspace.path(area, name))
    }

    /// Takes the lock on a key that the run has declared, unless someone else has it.
    pub fn try_lock(&self, key: Digest) -> Result<Option<Lock>> {
        let path = self.workspace.path(Area::Locks, key);
        let file = durable::open_lock(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).or_cannot("lock", &path),
        }
    }

    /// A place to write a result in, beside its final one.
    pub fn stage(&self) -> Result<Staging> {
        let name = format!("{}.{}", self.summary.id, self.stagings.fetch_add(1, Relaxed));
        let staging = Staging(self.workspace.root().join("tmp").join(name));
        fs::create_dir_all(staging.output()).or_cannot("create", staging.path())?;
        Ok(staging)
    }

    /// Files what `key` led to.
    pub fn file(&self, key: Digest, outcome: &Outcome) -> Result<()> {
        // A power cut may lose the entry, never falsify it. For a quick step, rerunning is the cheaper cure.
        let durability = if outcome.seconds > 0.1 { Durability::Synced } else { Durability::Lazy };
        if durability == Durability::Synced {
            let results = self.workspace.root().join(Area::Results.name());
            durable::sync_folder(&results).or_cannot("write", &results)?;
        }
        if !outcome.states.is_empty() {
            // A key from the shared cache has used no state here, and without a list it would keep them all.
            durable::open_lock(&self.workspace.path(Area::StateLists, key))?;
        }
        self.file_depfile(key, outcome, durability)?;
        durable::write_json(&self.workspace.path(Area::Keys, key), &(key, outcome), durability)
    }
}

/// The right to compute a key. It ends when dropped, or with the process.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that is just starting still shares the file.
        let _ = self.0.unlock();
    }
}

/// A temporary folder for one attempt at a step. It is removed when dropped.
pub struct Staging(PathBuf);

impl Staging {
    /// The whole folder. Whatever is not under [`output`](Self::output) is thrown away.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Where the result's files go.
    pub fn output(&self) -> PathBuf {
        self.home().join(FILES)
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.0.join("result")
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Clean-up removes what is left.
        let _ = modes::discard(&self.0);
    }
}
