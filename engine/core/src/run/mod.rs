//! Running a plan, or foreseeing what running it would do.

mod attempt;
mod elsewhere;
mod ending;
mod explain;
mod forecast;
mod git;
mod lookup;
mod resolve;
mod resources;
mod scheduler;
mod values;
mod watch;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use engine_workspace::{RunSummary, StepRecord};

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
    /// The name of the run that this one is part of, as a cluster's job is. It protects this one too.
    pub part_of: Option<String>,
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
            options.part_of.iter().try_for_each(|name| run.pin(name))?;
            let commit = scope.spawn(|| git::commit(&pipeline, self.local_inputs()));
            let mut endings = scheduler::run(&self, &run, options, &forced, on_failure);
            // A remembered digest only saves time.
            let _ = run.declare_claims();
            self.engine.workspace.shared().inspect(|cache| cache.flush(&options.interrupt));
            let record = |&index: &usize| {
                endings[index].take().expect("every step ends").record(&self.nodes[index], &self.nodes)
            };
            let steps: Vec<StepRecord> = self.wanted.iter().map(record).collect();
            Ok((run.finish(&steps, commit.join().ok().flatten())?, steps))
        })?;
        Ok(Report { run, steps, _nodes: self.nodes })
    }

    fn local_inputs(&self) -> impl Iterator<Item = &Path> {
        let bindings = self.wanted.iter().flat_map(|index| &self.nodes[*index].bindings);
        bindings.filter_map(|binding| match binding {
            Binding::Path { path, is_download: false, .. } => Some(&**path),
            _ => None,
        })
    }
}
