//! The inside of a job: one step of a submitted pipeline.

use engine_core::{Engine, Error, Plan, Result, RunOptions, Settled, Source};
use engine_workspace::{Status, StepRecord};

use crate::commands::{command, output};
use crate::folder::{Assignment, Folder, JobName, Order, Task};
use crate::queue;

/// The job that this process is, or is a rank of.
pub struct Job {
    folder: Folder,
    order: Order,
    name: String,
    restarts: u32,
}

impl Job {
    /// `None` unless this process was started by the script of a submitted job.
    pub fn of_this_process(engine: &Engine) -> Result<Option<Self>> {
        let Ok(label) = std::env::var("ENGINE_SLURM_JOB") else { return Ok(None) };
        let unknown = || {
            Error::new(format!(
                "the workspace `{}` does not know the job {label}",
                engine.workspace.root().display()
            ))
            .hint("the workspace must be on a file system that all nodes share, under the same path")
        };
        let job = JobName::of_label(&label).ok_or_else(unknown)?;
        let folder = Folder::of(&engine.workspace);
        let order = folder.order(&job.submission)?.ok_or_else(unknown)?;
        let task = Task { job, index: number("SLURM_ARRAY_TASK_ID") };
        let name = order.steps.iter().find(|(_, step)| step.task == task).ok_or_else(unknown)?.0.clone();
        Ok(Some(Self { folder, order, name, restarts: number("SLURM_RESTART_COUNT").unwrap_or(0) }))
    }

    /// The pipeline as it was when the job was submitted.
    pub fn source(&self) -> Result<Source> {
        Source::with_text(&self.order.invocation, &self.order.pipeline)
    }

    /// Plans the job's step, which must still be the one that was submitted.
    pub fn plan(&self, engine: &Engine, source: &mut Source) -> Result<Plan> {
        let plan = engine.plan(source, std::slice::from_ref(&self.name))?;
        if plan.id(&self.name) == Some(&self.step().id) {
            return Ok(plan);
        }
        let error = Error::new(format!(
            "an input of `{}`, or the program, has changed since it was submitted",
            self.name
        ));
        Err(error.hint("run the pipeline again"))
    }

    /// `options` for running that plan. Steps that had jobs of their own are taken as those left them.
    pub fn adapt(&self, plan: &Plan, options: RunOptions) -> RunOptions {
        let before =
            self.order.steps.iter().filter(|(name, _)| **name != self.name && plan.id(name).is_some());
        let lost = || Settled::failed("its job ended without a result");
        RunOptions {
            name: None,
            part_of: options.name,
            force: Vec::from_iter(self.step().is_forced.then(|| self.name.clone())),
            settled: before
                .map(|(name, it)| (name.clone(), self.folder.receipt(&it.task).unwrap_or_else(lost)))
                .collect(),
            is_requeued: self.restarts > 0,
            ..options
        }
    }

    /// Leaves the receipt, or has the job requeued if Slurm stopped it. Returns whether its step has a result.
    pub fn finish(&self, engine: &Engine, steps: &[StepRecord], is_interrupted: bool) -> Result<bool> {
        let step = steps.iter().find(|step| step.name == self.name).expect("the job's step was planned");
        let has_result = matches!(step.status, Status::Ran | Status::Cached);
        if is_interrupted && !has_result {
            // The signal reaches nodes one by one, and may yet end the command that we call.
            self.requeue(engine, step).or_else(|_| self.requeue(engine, step))?;
        } else {
            self.folder.write_receipt(&self.step().task, &step.into())?;
        }
        Ok(has_result)
    }

    /// SIGTERM means many things, and the queue tells which. A job that was cancelled must stay so.
    fn requeue(&self, engine: &Engine, step: &StepRecord) -> Result<()> {
        let task = &self.step().task;
        // A higher count of restarts means that Slurm has requeued it already.
        let Some(entry) = queue::read()?.remove(task).filter(|entry| entry.restarts == self.restarts) else {
            return Ok(());
        };
        if !entry.is_preempted {
            // A job that was only warned is not always `RUNNING`: it is `SIGNALING` until all nodes have answered.
            let is_warned = !entry.is_stopping() && !entry.has_ended();
            let is_out_of_time = is_warned || entry.reason.as_deref() == Some("TimeLimit");
            if !is_out_of_time {
                return Ok(());
            }
            if let Some(problem) = self.lack_of_progress(step) {
                return self.folder.write_receipt(task, &Settled::failed(problem));
            }
        }
        engine.console.line(format_args!("{}: going back into the queue", self.name));
        output(command("scontrol").args(["requeue", &task.within(&entry.job)])).map(drop)
    }

    /// Why a step that is out of time would get no further in another turn, if so.
    fn lack_of_progress(&self, step: &StepRecord) -> Option<String> {
        let fault = step.error.as_ref().filter(|_| step.status != Status::Interrupted);
        if !self.step().resumes || step.counters.values().all(|count| *count == 0) {
            Some("its job ran out of time with nothing saved; raise `time` in `step_resources`".to_owned())
        } else {
            fault.map(|fault| format!("its job ran out of time, and {fault}"))
        }
    }

    fn step(&self) -> &Assignment {
        &self.order.steps[&self.name]
    }
}

fn number<T: std::str::FromStr>(variable: &str) -> Option<T> {
    std::env::var(variable).ok()?.parse().ok()
}
