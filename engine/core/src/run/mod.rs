//! Running a plan, or foreseeing what running it would do.

mod attempt;
mod elsewhere;
mod explain;
mod forecast;
mod resolve;
mod resources;
mod scheduler;
mod values;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use engine_workspace::{
    Depth, Digest, Health, Manifest, Outcome, RunSummary, Status, StepRecord, Stored, Workspace,
};

use crate::plan::{Binding, Node, select};
use crate::{Error, Plan, Result};
pub use elsewhere::{Need, Settled, Work};
pub use explain::brief;
pub use forecast::Forecast;

/// How to run a plan.
#[derive(Default)]
pub struct RunOptions {
    /// The run's name.
    pub name: Option<String>,
    /// The most steps at once. The default is one for each core.
    pub jobs: Option<NonZeroUsize>,
    /// Steps to run even if they are cached.
    pub force: Vec<String>,
    /// Whether forced steps leave the stored outcome as it is, so that the two can be compared.
    pub compare_only: bool,
    /// Whether to fetch every result that the shared cache has, and leave the other steps pending.
    pub pull_only: bool,
    /// Whether steps are asked to [profile](crate::Context::profile) themselves.
    pub profile: bool,
    /// Set it to make running steps save and stop.
    pub interrupt: Arc<AtomicBool>,
    /// The ranks that this process leads, if `mpirun` or `srun` started several.
    pub world: Option<crate::World>,
    /// What became of the steps that were left to other processes, by name. They do not run here.
    pub settled: BTreeMap<String, Settled>,
    /// Whether this very run was begun before, so that even forced steps go on from what they saved.
    pub is_requeued: bool,
}

impl RunOptions {
    fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }
}

/// What a run did.
pub struct Report {
    /// Its record.
    pub run: RunSummary,
    /// Each step, after those that it needs.
    pub steps: Vec<StepRecord>,
    /// Kept so that a process that is about to exit need not spend time on freeing them.
    _nodes: Vec<Node>,
}

impl Plan {
    /// Runs what is not cached, and records the run. `on_failure` hears of each failed step at once.
    ///
    /// A step's failure is in the report. An error means that the run could not start or be recorded.
    pub fn run(self, options: &RunOptions, on_failure: &mut dyn FnMut(&Error)) -> Result<Report> {
        let forced = select(&self.nodes, &options.force)?;
        let pipeline = self.invocation.folder.join(&self.invocation.pipeline);
        let (run, steps) = std::thread::scope(|scope| -> Result<_> {
            let run = self.engine.workspace.begin(self.invocation.clone(), options.name.as_deref())?;
            let commit = scope.spawn(|| git_commit(pipeline.parent()?));
            let mut endings = scheduler::run(&self, &run, options, &forced, on_failure);
            self.engine.workspace.shared().inspect(|cache| cache.flush(&options.interrupt));
            let record = |&index: &usize| {
                endings[index].take().expect("every step ends").record(&self.nodes[index], &self.nodes)
            };
            let steps: Vec<StepRecord> = self.wanted.iter().map(record).collect();
            Ok((run.finish(&steps, commit.join().ok().flatten())?, steps))
        })?;
        Ok(Report { run, steps, _nodes: self.nodes })
    }
}

fn git_commit(folder: &Path) -> Option<String> {
    folder.ancestors().find(|folder| folder.join(".git").exists())?;
    let output = Command::new("git")
        .args(["rev-parse", "HEAD"])
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// How a node ended.
struct Ending {
    status: Status,
    key: Option<Digest>,
    /// Its result, or the files of a remembered failure.
    stored: Option<Stored>,
    /// Its outcome, for as long as the files are in the shared cache only.
    remote: Option<Outcome>,
    remote_metrics: Option<BTreeMap<String, f64>>,
    seconds: f64,
    error: Option<Error>,
    /// The remembered failure that ended it, its own or that of a step before it.
    lasting_cause: Option<String>,
    counters: BTreeMap<&'static str, u64>,
}

impl Ending {
    fn new(status: Status, key: Option<Digest>) -> Self {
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

    fn failed(key: Option<Digest>, error: Error) -> Self {
        Ending { error: Some(error), ..Ending::new(Status::Failed, key) }
    }

    /// The ending of a node with a stored outcome. It has `status` unless that is a failure.
    fn stored(status: Status, key: Digest, outcome: Outcome, stored: Stored) -> Self {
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
    fn remote(workspace: &Workspace, key: Digest, outcome: Outcome, manifest: Manifest) -> Self {
        let stored = Stored { digest: outcome.result, path: workspace.result_path(outcome.result), manifest };
        Ending { remote: Some(outcome.clone()), ..Ending::stored(Status::Cached, key, outcome, stored) }
    }

    /// The ending of a node that cannot start, because a result that it needs is not there.
    fn for_lack(node: &Node, endings: &[Option<Ending>]) -> Option<Self> {
        let lacking = node.bindings.iter().find_map(|binding| match binding {
            Binding::Node(need) => endings[*need].as_ref().filter(|ending| ending.success().is_none()),
            _ => None,
        })?;
        Some(Ending { lasting_cause: lacking.lasting_cause.clone(), ..Ending::new(Status::Skipped, None) })
    }

    fn success(&self) -> Option<&Stored> {
        self.stored.as_ref().filter(|_| self.error.is_none())
    }

    fn record(&self, node: &Node, nodes: &[Node]) -> StepRecord {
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

/// What the workspace has for a key.
enum Lookup {
    Hit(Box<Ending>),
    Miss,
    Damaged(String),
}

/// Looks a key up, calling `declare` on the result before it is checked.
fn look_up(
    workspace: &Workspace,
    key: Digest,
    depth: Depth,
    declare: impl FnOnce(Digest) -> Result<()>,
) -> Result<Lookup> {
    let outcome = match workspace.outcome(key) {
        Err(engine_workspace::Error::Damaged(_)) => {
            return Ok(Lookup::Damaged("its entry is unreadable".to_owned()));
        }
        outcome => outcome?,
    };
    let Some(outcome) = outcome else { return Ok(Lookup::Miss) };
    declare(outcome.result)?;
    Ok(match workspace.check(outcome.result, depth)? {
        Health::Sound(stored) => Lookup::Hit(Box::new(Ending::stored(Status::Cached, key, outcome, stored))),
        Health::Damaged(why) => Lookup::Damaged(why),
    })
}
