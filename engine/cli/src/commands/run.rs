use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use engine_api::running::{self, INTERRUPTED, catch_interrupts};
use engine_core::{Engine, Error, Plan, Report, RunOptions, Source, World};
use engine_slurm::Job;
use engine_workspace::{RunSummary, Status, StepRecord, Workspace, check_name};
use serde_json::json;

use super::slurm;
use crate::failure::{FAILED, Failure, Outcome};
use crate::output::{self, Output};
use crate::pipeline::PipelineArguments;
use crate::{ranks, steps};

/// Beyond this, the closing table leaves out the steps that have nothing to tell.
const LONG_TABLE: usize = 50;

/// Run the steps of a pipeline that are not cached
#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pipeline: PipelineArguments,
    /// The most steps at once [default: one for each core]
    #[arg(short, long)]
    jobs: Option<NonZeroUsize>,
    /// Name the run, which also protects it from gc
    #[arg(short, long, value_name = "RUN_NAME")]
    name: Option<String>,
    /// Run this step even if it is cached
    #[arg(long, value_name = "STEP")]
    force: Vec<String>,
    /// Check the pipeline and say what would run. The exit status is 1 if a step would fail
    #[arg(long)]
    dry_run: bool,
    /// Have the steps that run report where their time goes, and write Chrome traces
    #[arg(long)]
    profile: bool,
    /// Where the steps run
    #[arg(long, value_enum, default_value_t)]
    executor: Executor,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Executor {
    /// In this process
    #[default]
    Local,
    /// As jobs on a Slurm cluster
    Slurm,
}

impl Run {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        ranks::take_role(
            self,
            |run, world| run.lead(engine, output, world),
            |run, world| run.follow(engine, world),
        )
    }

    fn follow(self, engine: &Engine, world: &World) -> Outcome {
        // Read now, as the file may be edited before a step needs this rank. The leader hears of any fault then.
        let mut source = Job::of_this_process(engine).and_then(|job| match job {
            Some(job) => job.source(),
            None => Source::open(&self.pipeline.invocation()?),
        });
        let interrupt = Arc::default();
        let is_caught = catch_interrupts(&interrupt).map_err(Error::from);
        engine.follow(world, &interrupt, |step| {
            is_caught.clone()?;
            engine.plan(source.as_mut().map_err(|error| error.clone())?, &[step.to_owned()])
        });
        Ok(ExitCode::SUCCESS)
    }

    fn lead(self, engine: &Engine, output: Output, world: Option<World>) -> Outcome {
        let started = Instant::now();
        let mut options = RunOptions {
            name: self.name.clone(),
            // The ranks serve one step at a time, which should then have all of this rank's cores.
            jobs: self.jobs.or(world.as_ref().map(|_| NonZeroUsize::MIN)),
            world,
            force: self.force.clone(),
            profile: self.profile,
            ..RunOptions::default()
        };
        if let Some(job) = Job::of_this_process(engine)? {
            return slurm::run_job(engine, &job, options);
        }
        self.name.as_deref().map(check_name).transpose()?;
        let (mut source, plan) = self.pipeline.plan(engine)?;
        plan.check_names(&self.force)?;
        if self.dry_run {
            let forecasts = plan.forecast(&self.force, true).map_err(Failure::of_work)?;
            super::status::print(&forecasts, engine, output);
            let would_fail = forecasts.iter().any(|forecast| forecast.step.status == Status::Failed);
            return Ok(if would_fail { FAILED.into() } else { ExitCode::SUCCESS });
        }
        if let Some(earlier) = self.name.as_ref().and_then(|name| engine.workspace.run(name).ok().flatten()) {
            engine.console.line(format_args!(
                "if it succeeds, this run takes the name `{}`; the earlier one stays as {}",
                earlier.label(),
                earlier.id
            ));
        }
        let is_cancelled = Arc::default();
        if self.executor == Executor::Slurm {
            let steps = (&self.pipeline.steps[..], &self.force[..]);
            options.settled =
                slurm::delegate(engine, &mut source, steps, &is_cancelled).map_err(Failure::of_work)?;
            // Whatever was forced has run.
            options.force.clear();
        }
        // Freeing a large plan takes a tenth of a cached run, and the process ends next.
        let Report { run, steps, .. } = &*Box::leak(Box::new(run(engine, &source, plan, &options)?));
        let workspace = &engine.workspace;
        let json =
            || json!({"run": run.label(), "run_id": run.id, "steps": steps::all_json(workspace, steps)});
        output.print(json, || closing_table(workspace, run, steps, started.elapsed()));
        let is_done = steps.iter().all(|step| matches!(step.status, Status::Ran | Status::Cached));
        Ok(match (is_done, options.interrupt.load(Relaxed) || is_cancelled.load(Relaxed)) {
            (true, _) => ExitCode::SUCCESS,
            (false, true) => INTERRUPTED.into(),
            (false, false) => FAILED.into(),
        })
    }
}

pub(super) fn run(
    engine: &Engine,
    source: &Source,
    plan: Plan,
    options: &RunOptions,
) -> Result<Report, Failure> {
    running::run(engine, source, plan, options, output::print_error).map_err(Failure::of_work)
}

/// The steps with their status, time and metrics, and a line about the whole run.
fn closing_table(workspace: &Workspace, run: &RunSummary, steps: &[StepRecord], elapsed: Duration) -> String {
    let tells = |step: &&StepRecord| {
        steps.len() <= LONG_TABLE || step.error.is_some() || steps::metrics(workspace, step).is_some()
    };
    let mut shown = steps.iter().filter(tells).peekable();
    let table =
        if shown.peek().is_some() { steps::table(workspace, shown).to_string() } else { String::new() };
    let time = output::duration(elapsed.as_secs_f64());
    format!("{table}run {}: {} in {time}", run.label(), output::counts(&run.counts))
}
