//! The runs to show, and where their steps' files are.

use std::collections::BTreeMap;
use std::path::PathBuf;

use engine_core::{Error, Result, Shelf};
use engine_train::callback::History;
use engine_workspace::{Area, Depth, Health, RunSummary, StepRecord, Stored, Workspace};
use serde_json::Value;

/// A run with its steps.
pub struct Run {
    /// When and how it was called.
    pub summary: RunSummary,
    /// `finished`, `running` or `killed`.
    pub state: &'static str,
    /// Its steps, each after those that it needs.
    pub steps: Vec<Step>,
}

/// One step of a [`Run`].
pub struct Step {
    /// What became of it.
    pub record: StepRecord,
    /// Its settings by their dotted names, with those of the steps that it stands on. None is an object.
    pub settings: BTreeMap<String, Value>,
}

impl Step {
    /// Its result, once that is checked, if it has one.
    pub(crate) fn stored(&self, workspace: &Workspace) -> Result<Option<Stored>> {
        match self.record.result.map(|result| workspace.check(result, Depth::Stamps)).transpose()? {
            None => Ok(None),
            Some(Health::Sound(stored)) => Ok(Some(stored)),
            Some(Health::Damaged(why)) => Err(Error::new(format!("its result cannot be used: {why}"))),
        }
    }

    /// The history so far, if it has no result yet and has been training.
    pub(crate) fn unfinished_history(&self, workspace: &Workspace) -> Option<PathBuf> {
        let key = self.record.key.filter(|_| self.record.result.is_none())?;
        Some(Shelf::new(workspace.path(Area::Checkpoints, key)).side_file(History::FILE))
            .filter(|path| path.exists())
    }
}
