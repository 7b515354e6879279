//! `engine run --executor slurm`: the process that submits, and the jobs.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use engine_api::running::catch_ctrl_c;
use engine_core::{Engine, Error, Plan, Result, RunOptions, Settled, Source};
use engine_slurm::{Job, Jobs};

use super::run::run;
use crate::failure::{FAILED, Failure, Outcome};
use crate::ranks::HOW_TO_BUILD;

/// Has jobs run what is not cached of `targets`, and waits for them. Ctrl-C cancels them, and sets `is_cancelled`.
///
/// Other signals are not caught: they end this process, and the jobs go on.
pub(super) fn delegate(
    engine: &Engine,
    source: &mut Source,
    (targets, force): (&[String], &[String]),
    is_cancelled: &Arc<AtomicBool>,
) -> Result<BTreeMap<String, Settled>> {
    let work = |plan: Plan| {
        let work = plan.work(force)?;
        match work.iter().find(|step| step.resources.rank_count() > 1 && !cfg!(feature = "mpi")) {
            Some(step) => {
                let problem =
                    format!("`{}` asks for several ranks, but the engine was built without MPI", step.name);
                Err(Error::new(problem).hint(HOW_TO_BUILD))
            }
            None => Ok(work),
        }
    };
    // Jobs repeat this very call, so that every option reaches them.
    let command_line = crate::command_line()?;
    catch_ctrl_c(is_cancelled)?;
    Ok(Jobs::submit(engine, source, targets, work, &command_line, is_cancelled)?.wait(is_cancelled))
}

/// Runs the step of a job. Its exit status tells Slurm whether the jobs that need it can start.
pub(super) fn run_job(engine: &Engine, job: &Job, options: RunOptions) -> Outcome {
    let mut source = job.source()?;
    let plan = job.plan(engine, &mut source).map_err(|error| Failure::in_pipeline(&source, &error))?;
    let options = job.adapt(&plan, options);
    let steps = run(engine, &source, plan, &options)?.steps;
    let has_result = job.finish(engine, &steps, options.interrupt.load(Relaxed)).map_err(Failure::of_work)?;
    Ok(if has_result { ExitCode::SUCCESS } else { FAILED.into() })
}
