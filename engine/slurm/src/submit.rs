//! Submitting the steps that have to run, unless their jobs are there already.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use engine_core::{Console, Engine, Error, Plan, Result, Settled, Source, Work};
use engine_workspace::Digest;

use crate::batches::{Arrangement, Batch, Dependency, Earlier, arrange};
use crate::commands::{array_limit, check_cluster, command, output};
use crate::folder::{Assignment, Folder, JobName, Order, Task};
use crate::options;
use crate::queue::{self, Entry};

/// Twice Slurm's default `KillWait`. A job that takes longer to stop is on a node that hangs.
const LONGEST_STOP: Duration = Duration::from_secs(60);

/// The jobs that run a pipeline's steps.
pub struct Jobs {
    pub(crate) folder: Folder,
    pub(crate) console: Console,
    /// Slurm's number for each job that it knows.
    pub(crate) numbers: BTreeMap<JobName, String>,
    pub(crate) steps: Vec<(Work, Task)>,
    /// The name of this process's own submission.
    pub(crate) submission: String,
    /// Stands for the pipeline, its overrides and its targets. It is the same when the command is repeated.
    pub(crate) call: Digest,
}

impl Jobs {
    /// Finds or submits a job for each step that `work` lists of the plan for `targets`, until `interrupt` is set.
    ///
    /// A job calls `command_line`, which must then run as a [`Job`](crate::Job). A job that Slurm refuses
    /// fails only its own steps.
    pub fn submit(
        engine: &Engine,
        source: &mut Source,
        targets: &[String],
        work: impl FnOnce(Plan) -> Result<Vec<Work>>,
        command_line: &[OsString],
        interrupt: &AtomicBool,
    ) -> Result<Self> {
        check_cluster()?;
        engine.workspace.create()?;
        let folder = Folder::of(&engine.workspace);
        let _lock = folder.lock()?;
        // The queue is read before the cache, or a job that ends in between would be missed in both.
        let live: Vec<_> = settled_queue(&folder, &engine.console, interrupt)?
            .into_iter()
            .filter(|(_, entry)| !entry.has_ended())
            .collect();
        let under_way = under_way(&folder, &live.iter().map(|(task, _)| task).collect())?;
        let work = work(engine.plan(source, targets)?)?;
        work.iter().try_for_each(options::check)?;

        let submission =
            format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f"), std::process::id());
        let limit = if work.iter().any(|step| step.point.is_some()) { array_limit()? } else { 0 };
        let Arrangement { batches, tasks } = arrange(&work, &under_way, &submission, limit);
        let mut jobs = Jobs {
            folder,
            console: engine.console.clone(),
            numbers: live.into_iter().map(|(task, entry)| (task.job, entry.job)).collect(),
            steps: work.into_iter().zip(tasks).filter_map(|(step, task)| Some((step, task?))).collect(),
            submission,
            call: Digest::of(&serde_json::to_vec(&(source.invocation(), source.text(), targets))?),
        };
        jobs.folder.claim(jobs.call, &Vec::from_iter(jobs.steps.iter().map(|(_, task)| task)))?;
        let attached = jobs.steps.iter().filter(|(_, task)| task.job.submission != jobs.submission).count();
        if attached > 0 {
            jobs.console
                .line(format_args!("attached to the jobs of {attached} step(s) that were submitted before"));
        }
        if !batches.is_empty() {
            jobs.folder.write_order(&jobs.submission, &jobs.order(source))?;
        }
        for (number, batch) in batches.iter().enumerate().take_while(|_| !interrupt.load(Relaxed)) {
            jobs.submit_batch(
                JobName { submission: jobs.submission.clone(), number },
                batch,
                source,
                command_line,
            )?;
        }
        Ok(jobs)
    }

    fn order(&self, source: &Source) -> Order {
        let assign = |(step, task): &(Work, Task)| {
            (
                step.name.clone(),
                Assignment {
                    id: step.id.clone(),
                    task: task.clone(),
                    is_forced: step.is_forced,
                    resumes: step.resumes,
                },
            )
        };
        let steps = self.steps.iter().map(assign).collect();
        Order { invocation: source.invocation().clone(), pipeline: source.text().to_owned(), steps }
    }

    fn submit_batch(
        &mut self,
        job: JobName,
        batch: &Batch,
        source: &Source,
        command_line: &[OsString],
    ) -> Result<()> {
        let Some(dependencies) = self.dependencies(batch) else { return Ok(()) };
        let tasks: Vec<&Task> =
            self.steps.iter().map(|(_, task)| task).filter(|task| task.job == job).collect();
        let indices: Vec<String> = tasks.iter().filter_map(|task| Some(task.index?.to_string())).collect();
        let is_array = !indices.is_empty();

        let mut sbatch = command("sbatch");
        sbatch
            .args(["--requeue", "--kill-on-invalid-dep=yes", "--export=ALL"])
            .arg(format!("--job-name={}", batch.name));
        sbatch.args(&batch.options).args(["--parsable", "--open-mode=append"]);
        sbatch.arg(format!("--comment={}", job.label()));
        sbatch.arg(format!("--output={}", self.folder.log_pattern(&job, is_array)?));
        sbatch.args(is_array.then(|| format!("--array={}", indices.join(","))));
        sbatch.args((!dependencies.is_empty()).then(|| format!("--dependency={}", dependencies.join(","))));
        sbatch.arg(self.folder.script(&job.submission)).arg(job.label()).arg(&source.invocation().folder);
        // This kills the ranks that outlive one. `--kill-on-bad-exit` would send SIGTERM, which they take as
        // a request to save together, and then wait for all of `KillWait`.
        sbatch
            .args(["srun", "--wait=5", "--kill-on-bad-exit=0"].iter().filter(|_| batch.ranks > 1))
            .args(command_line);

        // Some sites print a greeting first, and another cluster's name follows a `;`.
        let number = |said: String| {
            let mut numbers =
                said.lines().filter_map(|line| line.split(';').next()?.trim().parse::<u64>().ok());
            numbers.next_back().ok_or_else(|| Error::new(format!("`sbatch` gave no job number: {said}")))
        };
        match output(&mut sbatch).and_then(number) {
            Ok(number) => {
                let size = if is_array { format!(", an array of {}", tasks.len()) } else { String::new() };
                self.console.line(format_args!("{}: submitted as job {number}{size}", batch.name));
                self.numbers.insert(job, number.to_string());
                Ok(())
            }
            Err(error) => {
                let refusal = Settled::failed(error.clone().context("Slurm refused its job"));
                self.console.line(format_args!("{}: refused: {error}", batch.name));
                tasks.iter().try_for_each(|task| self.folder.write_receipt(task, &refusal))
            }
        }
    }

    /// What a batch waits for, in Slurm's terms. It is `None` if it needs the result of a job that was refused.
    fn dependencies(&self, batch: &Batch) -> Option<Vec<String>> {
        let task_id = |task: &Task| Some(task.within(self.numbers.get(&task.job)?));
        let mut terms = Vec::new();
        for dependency in &batch.dependencies {
            match dependency {
                Dependency::Success(task) => terms.push(format!("afterok:{}", task_id(task)?)),
                Dependency::Counterpart(job) => terms.push(format!("aftercorr:{}", self.numbers.get(job)?)),
                Dependency::End(task) => terms.extend(task_id(task).map(|id| format!("afterany:{id}"))),
            }
        }
        Some(terms)
    }
}

/// The queue, once this workspace's jobs that are being stopped have ended or are back in it.
///
/// Until then a job that was cancelled looks like one that was requeued, and we would attach to it.
fn settled_queue(
    folder: &Folder,
    console: &Console,
    interrupt: &AtomicBool,
) -> Result<BTreeMap<Task, Entry>> {
    let (mut entries, started) = (queue::read()?, Instant::now());
    let own = entries
        .iter()
        .filter(|(task, entry)| entry.is_stopping() && folder.script(&task.job.submission).exists());
    let mut stopping: Vec<Task> = own.map(|(task, _)| task.clone()).collect();
    if !stopping.is_empty() {
        console.line(format_args!("waiting for {} earlier job(s) to stop", stopping.len()));
    }
    while !stopping.is_empty() && started.elapsed() < LONGEST_STOP && !interrupt.load(Relaxed) {
        std::thread::sleep(Duration::from_secs(1));
        entries = queue::read()?;
        stopping.retain(|task| entries.get(task).is_some_and(Entry::is_stopping));
    }
    Ok(entries)
}

/// The steps of the `live` tasks that come from this workspace, by ID. What none of them needs may go.
fn under_way(folder: &Folder, live: &BTreeSet<&Task>) -> Result<BTreeMap<String, Earlier>> {
    let submissions: BTreeSet<&str> = live.iter().map(|task| task.job.submission.as_str()).collect();
    let orders = submissions.into_iter().filter_map(|name| folder.order(name).transpose());
    let orders = orders.collect::<Result<Vec<_>>>()?;
    let steps = orders.iter().flat_map(|order| order.steps.values());
    folder.prune(&steps.clone().map(|step| step.task.job.submission.as_str()).collect());
    // Submissions are in the order of time, so the newest job for a step stays.
    let earlier =
        |step: &Assignment| (step.id.clone(), Earlier { task: step.task.clone(), is_forced: step.is_forced });
    Ok(steps.filter(|step| live.contains(&step.task)).map(earlier).collect())
}
