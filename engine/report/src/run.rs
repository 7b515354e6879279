//! The runs to show.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use engine_core::{Kind, Shelf};
use engine_train::ModelKind;
use engine_train::callback::History;
use engine_workspace::{Area, RunSummary, StepRecord, Workspace};
use serde_json::Value;

use crate::Redactor;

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
    /// What became of it, redacted.
    pub record: StepRecord,
    /// For the files of its result.
    pub redactor: Arc<Redactor>,
    /// Its own settings by their dotted names, each a number, a text or a truth value.
    pub settings: BTreeMap<String, Value>,
    /// The settings of the steps that it stands on, under the fields that refer to them.
    pub inherited: BTreeMap<String, Value>,
}

impl Step {
    pub(crate) fn is_model(&self) -> bool {
        self.record.kind == ModelKind::NAME
    }

    /// The history so far, if it has no result yet and has been training.
    pub(crate) fn unfinished_history(&self, workspace: &Workspace) -> Option<PathBuf> {
        let key = self.record.key.filter(|_| self.record.result.is_none())?;
        Some(Shelf::new(workspace.path(Area::Checkpoints, key)).side_file(History::FILE))
            .filter(|path| path.exists())
    }
}
