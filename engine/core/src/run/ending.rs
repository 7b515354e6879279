//! What becomes of a node.

use std::collections::BTreeMap;

use engine_workspace::{Digest, Manifest, Outcome, Status, StepRecord, Stored, Workspace};

use crate::Error;
use crate::plan::{Binding, Node};

/// How a node ended.
pub(super) struct Ending {
    pub status: Status,
    pub key: Option<Digest>,
    /// Its result, or the files of a remembered failure.
    pub stored: Option<Stored>,
    /// Its outcome, for as long as the files are in the shared cache only.
    pub remote: Option<Outcome>,
    pub remote_metrics: Option<BTreeMap<String, f64>>,
    pub seconds: f64,
    pub error: Option<Error>,
    /// The remembered failure that ended it, its own or that of a step before it.
    pub lasting_cause: Option<String>,
    pub counters: BTreeMap<&'static str, u64>,
}

impl Ending {
    pub fn new(status: Status, key: Option<Digest>) -> Self {
        Ending {
            status,
            key,
            stored: None,
            remote: None,
            remote_metrics: None,
            seconds: 0.0,
            error: None,
            lasting_cause: None,
            counters: BTreeMap::new(),
        }
    }

    pub fn failed(key: Option<Digest>, error: Error) -> Self {
        let status = if error.is_interrupted() { Status::Interrupted } else { Status::Failed };
        Ending { error: Some(error), ..Ending::new(status, key) }
    }

    /// The ending of a node with a stored outcome. It has `status` unless that is a failure.
    pub fn stored(status: Status, key: Digest, outcome: Outcome, stored: Stored) -> Self {
        let ending = match &outcome.failure {
            Some(failure) => Ending::failed(
                Some(key),
                Error::new(failure).hint("it failed so before; --force tries it again"),
            ),
            None => Ending::new(status, Some(key)),
        };
        Ending { stored: Some(stored), seconds: outcome.seconds, lasting_cause: outcome.failure, ..ending }
    }

    /// The ending of a node whose result was found in the shared cache, and left there.
    pub fn remote(workspace: &Workspace, key: Digest, outcome: Outcome, manifest: Manifest) -> Self {
        let stored = Stored { digest: outcome.result, path: workspace.result_path(outcome.result), manifest };
        Ending { remote: Some(outcome.clone()), ..Ending::stored(Status::Cached, key, outcome, stored) }
    }

    /// The ending of a node that cannot start, because a result that it needs is not there.
    pub fn for_lack(node: &Node, endings: &[Option<Ending>]) -> Option<Self> {
        let lacking = node.bindings.iter().find_map(|binding| match binding {
            Binding::Node(need) => endings[*need].as_ref().filter(|ending| ending.success().is_none()),
            _ => None,
        })?;
        Some(Ending { lasting_cause: lacking.lasting_cause.clone(), ..Ending::new(Status::Skipped, None) })
    }

    pub fn success(&self) -> Option<&Stored> {
        self.stored.as_ref().filter(|_| self.error.is_none())
    }

    pub fn record(&self, node: &Node, nodes: &[Node]) -> StepRecord {
        let mut record = node.record(self.status, nodes);
        record.counters.extend(self.counters.iter().map(|(name, count)| (name.to_string(), *count)));
        StepRecord {
            key: self.key,
            result: self.stored.as_ref().map(|stored| stored.digest),
            is_remote: self.remote.is_some(),
            remote_metrics: self.remote.as_ref().and_then(|_| self.remote_metrics.clone()),
            seconds: self.seconds,
            error: self.error.as_ref().map(Error::to_string),
            ..record
        }
    }
}
