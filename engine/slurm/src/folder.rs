//! What jobs and their submitters tell each other, in the workspace.
//!
//! ```text
//! slurm/SUBMISSION/order.json    the pipeline as it was submitted, and the task of each step
//! slurm/SUBMISSION/job.sh        the script of all its jobs
//! slurm/SUBMISSION/TASK.log      what a task printed
//! slurm/SUBMISSION/TASK.json     its receipt, once its step has ended
//! slurm/claims/CALL              the tasks that a call waits for, whether its process lives or not
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use engine_core::{Error, Result, ResultExt, Settled};
use engine_workspace::durable::{self, Durability};
use engine_workspace::{Digest, Invocation, OrCannot, Workspace};
use serde::{Deserialize, Serialize};

const ORDER: &str = "order.json";
const CLAIMS: &str = "claims";
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// One call of `sbatch`: a job, or an array of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobName {
    pub submission: String,
    pub number: usize,
}

/// What runs one step: a job, or one member of an array.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Task {
    pub job: JobName,
    pub index: Option<usize>,
}

impl JobName {
    /// The job's comment, by which it is found in the queue.
    pub fn label(&self) -> String {
        format!("engine:{}:{}", self.submission, self.number)
    }

    pub fn of_label(label: &str) -> Option<Self> {
        let (submission, number) = label.strip_prefix("engine:")?.split_once(':')?;
        engine_workspace::check_name(submission).ok()?;
        Some(Self { submission: submission.to_owned(), number: number.parse().ok()? })
    }
}

impl Task {
    /// `job`, and in an array `_INDEX` after it, as Slurm writes tasks.
    pub fn within(&self, job: impl std::fmt::Display) -> String {
        self.index.map_or_else(|| job.to_string(), |index| format!("{job}_{index}"))
    }
}

/// What the jobs of one submission are to do.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub invocation: Invocation,
    /// Users edit a pipeline while its jobs wait.
    pub pipeline: String,
    /// The steps that are left to jobs, those of earlier submissions included, by name.
    pub steps: BTreeMap<String, Assignment>,
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub id: String,
    pub task: Task,
    pub is_forced: bool,
    pub resumes: bool,
}

/// A workspace's folder of submissions.
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(workspace: &Workspace) -> Self {
        Self(workspace.root().join("slurm"))
    }

    /// Keeps other submitters from looking at the queue until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.0).or_cannot("create", &self.0)?;
        let path = self.0.join("lock");
        let file = durable::open_lock(&path)?;
        file.lock().or_cannot("lock", &path)?;
        Ok(file)
    }

    fn path(&self, submission: &str) -> PathBuf {
        self.0.join(submission)
    }

    pub fn log(&self, task: &Task) -> PathBuf {
        self.path(&task.job.submission).join(task.within(task.job.number) + ".log")
    }

    /// The logs of a job's tasks, as Slurm's pattern for file names.
    pub fn log_pattern(&self, job: &JobName, is_array: bool) -> Result<String> {
        // A backslash anywhere turns the whole pattern off.
        let folder = self.path(&job.submission);
        let text = folder.to_str().filter(|text| !text.contains('\\')).ok_or_else(|| {
            Error::new(format!("Slurm cannot write logs into `{}`", folder.display()))
                .hint("use a workspace whose path is UTF-8 and has no backslash")
        })?;
        Ok(format!("{}/{}{}.log", text.replace('%', "%%"), job.number, if is_array { "_%a" } else { "" }))
    }

    pub fn script(&self, submission: &str) -> PathBuf {
        self.path(submission).join("job.sh")
    }

    pub fn write_order(&self, submission: &str, order: &Order) -> Result<()> {
        durable::replace(&self.script(submission), &[include_bytes!("job.sh")], Durability::Lazy)?;
        Ok(durable::write_json(&self.path(submission).join(ORDER), order, Durability::Synced)?)
    }

    /// `None` for a submission from another workspace.
    pub fn order(&self, submission: &str) -> Result<Option<Order>> {
        durable::read_json(&self.path(submission).join(ORDER))
            .context("cannot tell what earlier jobs are doing")
    }

    pub fn write_receipt(&self, task: &Task, settled: &Settled) -> Result<()> {
        Ok(durable::write_json(&self.log(task).with_extension("json"), settled, Durability::Synced)?)
    }

    pub fn receipt(&self, task: &Task) -> Option<Settled> {
        let read = durable::read_json(&self.log(task).with_extension("json"));
        read.unwrap_or_else(|error| Some(Settled::failed(error)))
    }

    /// Notes that `call` needs these tasks, in place of those that it needed before.
    pub fn claim(&self, call: Digest, tasks: &[&Task]) -> Result<()> {
        let path = self.0.join(CLAIMS).join(call.to_string());
        Ok(match tasks {
            [] => durable::remove(&path),
            _ => durable::write_json(&path, &tasks, Durability::Lazy),
        }?)
    }

    /// The tasks that calls other than `call` need.
    pub fn claimed_by_others(&self, call: Digest) -> BTreeSet<Task> {
        let (folder, own) = (self.0.join(CLAIMS), call.to_string());
        let others = durable::list(&folder).into_iter().flatten().filter(|name| *name != own);
        others
            .filter_map(|name| durable::read_json::<Vec<Task>>(&folder.join(name)).ok()?)
            .flatten()
            .collect()
    }

    /// Removes the submissions in which nothing has happened for long, except those `in_use`.
    pub fn prune(&self, in_use: &BTreeSet<&str>) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|metadata| metadata.modified().ok()?.elapsed().ok());
            if age > Some(KEPT_FOR) && entry.file_name().to_str().is_some_and(|name| !in_use.contains(name)) {
                // What stays is tried again next time.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}
