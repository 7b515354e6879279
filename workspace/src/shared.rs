//! What a workspace asks of a cache that it shares with others.

use std::fmt::Debug;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use crate::{
    Area, Depth, Digest, Entry, Error, Health, Invocation, Manifest, Outcome, Result, Run, StepRecord,
    Stored, Workspace, durable,
};

/// Results and saved states that other workspaces made, and a place for those of this one.
///
/// All that it returns has been checked against its digest. It only saves time, so it tells the user of
/// its own troubles, and then answers as if it had nothing.
pub trait SharedCache: Debug + Send + Sync {
    /// What `key`, of the step `name`, led to, and the content of that result.
    fn find(&self, name: &str, key: Digest) -> Option<(Outcome, Manifest)>;

    /// The depfiles that the step `name` has left for `config_key`, the latest first.
    fn depfiles(&self, name: &str, config_key: Digest) -> Vec<String>;

    /// The content of a result of the step `name`, even if no key leads to it any more.
    fn manifest(&self, name: &str, result: Digest) -> Option<Manifest>;

    /// Writes the files of the step `name` into an empty `folder`, and says whether they are all there.
    fn download(&self, name: &str, manifest: &Manifest, folder: &Path, stop: &AtomicBool) -> bool;

    /// The bytes of one small file.
    fn read(&self, file: &Entry) -> Option<Vec<u8>>;

    /// The names of the states that were saved under `hash`.
    fn state_names(&self, hash: Digest) -> Vec<String>;

    /// Writes one of those states to the new file `path`, and says whether it did.
    fn download_state(&self, hash: Digest, name: &str, path: &Path) -> bool;

    /// Starts to upload what the workspace has for `key`.
    fn offer(&self, name: &str, key: Digest, offer: Offer);

    /// Starts to upload the states under `hash`. Those that an outcome lists go with it anyway.
    fn offer_states(&self, hash: Digest, offer: Offer);

    /// Waits for the uploads, or until `stop` is set.
    fn flush(&self, stop: &AtomicBool);

    /// Whether it turns down all offers.
    fn is_read_only(&self) -> bool;

    /// What has happened so far.
    fn tally(&self) -> Tally;
}

/// What to do about a key that the shared cache already has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    /// Nothing.
    IfAbsent,
    /// If it led to the same result, send whatever is missing of that.
    Complete,
    /// Have it lead to this workspace's result.
    Replace,
    /// The same, and send every byte again.
    Overwrite,
}

/// The traffic with a shared cache.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Tally {
    /// The number of results.
    pub downloaded: usize,
    /// Of results and states.
    pub bytes_downloaded: u64,
    /// The number of results.
    pub uploaded: usize,
    /// Of results and states.
    pub bytes_uploaded: u64,
    /// What went wrong.
    pub troubles: Vec<String>,
}

impl Run {
    /// Brings in what the shared cache [found](SharedCache::find) for `key`, unless that fails.
    pub fn adopt(
        &self,
        name: &str,
        key: Digest,
        outcome: &Outcome,
        manifest: &Manifest,
        stop: &AtomicBool,
    ) -> Result<Option<Stored>> {
        let stored = self.download(name, manifest, stop)?;
        if stored.is_some() {
            self.file(key, outcome)?;
        }
        Ok(stored)
    }

    /// Brings in a result's files, and leaves the keys alone.
    fn download(&self, name: &str, manifest: &Manifest, stop: &AtomicBool) -> Result<Option<Stored>> {
        let result = manifest.digest();
        self.use_entry(Area::Results, result)?;
        let stored = match self.workspace().check(result, Depth::Content)? {
            Health::Sound(stored) => stored,
            Health::Damaged(_) => {
                let staging = self.stage()?;
                let cache = self.workspace().shared();
                if !cache.is_some_and(|cache| cache.download(name, manifest, &staging.output(), stop)) {
                    return Ok(None);
                }
                self.commit(&staging)?
            }
        };
        // It differs where the file system cannot hold the result as it is, as for lack of modes.
        Ok((stored.digest == result).then_some(stored))
    }
}

impl Workspace {
    /// Whether a run left the result of `step` in the shared cache, and nothing has fetched it since.
    pub fn is_elsewhere(&self, step: &StepRecord) -> bool {
        step.is_remote && step.result.is_some_and(|result| !self.result_path(result).exists())
    }

    /// Fetches the result of `step`, if it [is elsewhere](Self::is_elsewhere).
    pub fn fetch(&self, step: &StepRecord) -> Result<()> {
        let Some((key, result)) = step.key.zip(step.result).filter(|_| self.is_elsewhere(step)) else {
            return Ok(());
        };
        let refuse = |why: &str| {
            Error::Refused(format!("the result of `{}` was left in a shared cache, {why}", step.name))
        };
        let cache = self.shared().ok_or_else(|| refuse("which --remote must name"))?;
        // The step may have been forced since, here or there. Its key then keeps the newer result.
        let is_unknown = matches!(self.outcome(key), Ok(None));
        let found = is_unknown.then(|| cache.find(&step.name, key)).flatten();
        let (outcome, manifest) = found.filter(|(outcome, _)| outcome.result == result).unzip();
        let lost = || {
            refuse(&format!("and cannot be had from there; run its pipeline again with `-s {}`", step.name))
        };
        let manifest = manifest.or_else(|| cache.manifest(&step.name, result)).ok_or_else(lost)?;
        // The step's own run keeps the result. This one only guards the work in progress.
        let run = Workspace::open(self.root())?.sharing(cache.clone()).begin(Invocation::default(), None)?;
        let stop = AtomicBool::new(false);
        let adopted = match outcome {
            Some(outcome) => run.adopt(&step.name, key, &outcome, &manifest, &stop),
            None => run.download(&step.name, &manifest, &stop),
        };
        durable::remove(&self.run_path(&run.summary.id))?;
        adopted?.map(drop).ok_or_else(lost)
    }
}
