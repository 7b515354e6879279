//! The record of each run: when and how it was called, and what became of each step.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::durable::{self, Durability};
use crate::{Area, Digest, LazyJson, Result, Run, Workspace, check_name};

/// Beyond this, making the links would take longer than a cached run.
const MOST_LINKS: usize = 1000;
const JOURNAL: &str = "journal.jsonl";

/// What became of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It was computed.
    Ran,
    /// Its result was there.
    Cached,
    /// It gave an error, now or remembered.
    Failed,
    /// It did not start, because a step that it needs failed or the run was interrupted.
    Skipped,
    /// It has no result yet.
    Pending,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How a pipeline was called: enough to load it again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// The pipeline's file.
    pub pipeline: PathBuf,
    /// The current folder.
    pub folder: PathBuf,
    /// Each `-o`.
    pub overrides: Vec<String>,
    /// Each `-D`.
    pub variables: Vec<String>,
}

impl Invocation {
    /// The end of the ID of each run of this pipeline, so that finding them opens no record.
    pub fn pipeline_tag(&self) -> String {
        format!("{:.6}", Digest::of(self.folder.join(&self.pipeline).as_os_str().as_encoded_bytes()))
    }
}

/// A run without its steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSummary {
    /// Unique, and in the order of time.
    pub id: String,
    /// The name that it was given. A later run may have taken it over.
    pub name: Option<String>,
    /// When it began.
    pub started: Timestamp,
    /// When it ended, unless it is live or was killed.
    pub finished: Option<Timestamp>,
    /// How it was called.
    #[serde(flatten)]
    pub invocation: Invocation,
    /// The version of the engine.
    pub engine_version: String,
    /// The commit of the repository that holds the pipeline.
    pub git_commit: Option<String>,
    /// How many steps ended in each way.
    pub counts: BTreeMap<Status, usize>,
}

impl RunSummary {
    pub(crate) fn new(id: String, name: Option<&str>, started: Timestamp, invocation: Invocation) -> Self {
        RunSummary {
            id,
            name: name.map(str::to_owned),
            started,
            finished: None,
            invocation,
            engine_version: env!("CARGO_PKG_VERSION").to_owned(),
            git_commit: None,
            counts: BTreeMap::new(),
        }
    }

    /// How long it took, if it finished.
    pub fn seconds(&self) -> Option<f64> {
        Some(self.finished?.duration_since(self.started).as_secs_f64())
    }

    /// Its name, or else its ID.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }
}

/// One step of a run.
#[derive(Debug, Serialize, Deserialize)]
pub struct StepRecord {
    /// Its name in the pipeline, with its point if it is part of a sweep.
    pub name: String,
    /// Its ID.
    pub id: String,
    /// The kind of its result.
    pub kind: String,
    /// What became of it.
    pub status: Status,
    /// Its key, if its inputs were there.
    pub key: Option<Digest>,
    /// Its result, or the files of a remembered failure.
    pub result: Option<Digest>,
    /// Whether the run had no need of the result's files, and left them in the shared cache.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_remote: bool,
    /// The metrics of such a result, so that tables need not ask for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_metrics: Option<BTreeMap<String, f64>>,
    /// How long it took to compute, now or when it was cached.
    pub seconds: f64,
    /// Why it failed.
    pub error: Option<String>,
    /// Its counts of work done.
    pub counters: BTreeMap<String, u64>,
    /// The names of the steps that it needs.
    pub needs: Vec<String>,
    /// Whether it promises the same bytes each time.
    pub deterministic: bool,
    /// Everything that its ID counts.
    pub config: LazyJson,
    /// The user's `step_metadata`.
    pub metadata: Value,
}

impl Run {
    /// Notes a step's state, for those who look before the run has finished. A lost note does no harm.
    pub fn journal(&self, step: &StepRecord) {
        let path = self.workspace().run_path(&self.summary.id).join(JOURNAL);
        let line = serde_json::to_string(step).unwrap_or_default() + "\n";
        let _ = File::options()
            .create(true)
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(line.as_bytes()));
    }

    /// The place for a file about one step of this run.
    pub fn file_for(&self, step: &str, extension: &str) -> PathBuf {
        self.workspace().run_path(&self.summary.id).join(format!("{}.{extension}", file_name(step)))
    }

    /// Completes the record, and gives the run its name.
    pub fn finish(mut self, steps: &[StepRecord], git_commit: Option<String>) -> Result<RunSummary> {
        steps.iter().for_each(|step| *self.summary.counts.entry(step.status).or_default() += 1);
        // A name protects results, so a run that fell short does not take it from another.
        let is_whole = steps.iter().all(|step| matches!(step.status, Status::Ran | Status::Cached));
        if !is_whole
            && self.summary.name.as_ref().is_some_and(|name| self.workspace().name_path(name).exists())
        {
            self.summary.name = None;
        }
        self.summary.git_commit = git_commit;
        self.summary.finished = Some(Timestamp::now());
        let (workspace, summary) = (self.workspace(), &self.summary);
        let folder = workspace.run_path(&summary.id);
        let durability = if summary.name.is_some() { Durability::Synced } else { Durability::Lazy };
        durable::write_json(&folder.join("steps.json"), &steps, durability)?;
        workspace.write_summary(summary, durability)?;
        durable::remove(&folder.join(JOURNAL))?;
        if steps.len() <= MOST_LINKS {
            // The links are for browsing, and some systems have none.
            let _ = link_results(&folder.join("results"), steps);
        }
        if let Some(name) = &summary.name {
            durable::write_json(&workspace.name_path(name), &summary.id, durability)?;
        }
        Ok(summary.clone())
    }
}

/// A step's or run's name without what some system forbids in a file's. If that changes it, a hash keeps it apart.
pub fn file_name(name: &str) -> String {
    let is_forbidden = |it: char| it.is_control() || r#"/\:*?"<>|"#.contains(it);
    let plain = name[..name.floor_char_boundary(200)].trim_matches(['.', ' ']).replace(is_forbidden, "_");
    if plain == name { plain } else { format!("{plain}-{:.8}", Digest::of(name.as_bytes())) }
}

fn link_results(folder: &Path, steps: &[StepRecord]) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_dir as symlink;

    std::fs::create_dir(folder)?;
    for (step, result) in steps.iter().filter_map(|step| Some((step, step.result?))) {
        let target: PathBuf =
            ["..", "..", "..", Area::Results.name(), &result.to_string(), "files"].iter().collect();
        let _ = symlink(target, folder.join(file_name(&step.name)));
    }
    Ok(())
}

impl Workspace {
    /// The ID of every run, newest first.
    pub fn run_ids(&self) -> Result<Vec<String>> {
        Ok(durable::list(&self.root().join("runs"))?.into_iter().rev().collect())
    }

    /// Every name that a run has.
    pub fn run_names(&self) -> Result<Vec<String>> {
        durable::list(&self.root().join("names"))
    }

    /// The run with this name or ID.
    pub fn run(&self, name_or_id: &str) -> Result<Option<RunSummary>> {
        check_name(name_or_id)?;
        let id = self.named(name_or_id)?.unwrap_or_else(|| name_or_id.to_owned());
        let Some(mut summary) = durable::read_json::<RunSummary>(&self.run_path(&id).join("run.json"))?
        else {
            return Ok(None);
        };
        summary.name = summary.name.filter(|name| self.named(name).is_ok_and(|owner| owner == Some(id)));
        Ok(Some(summary))
    }

    /// The name that a run asked for. It gets it only when it finishes.
    pub fn requested_name(&self, id: &str) -> Result<Option<String>> {
        Ok(durable::read_json::<RunSummary>(&self.run_path(id).join("run.json"))?.and_then(|run| run.name))
    }

    /// The steps of a run, each after those that it needs. Until it finishes, only those that it started.
    pub fn steps(&self, run: &RunSummary) -> Result<Vec<StepRecord>> {
        self.steps_of(&run.id)
    }

    pub(crate) fn steps_of(&self, id: &str) -> Result<Vec<StepRecord>> {
        let folder = self.run_path(id);
        if let Some(steps) = durable::read_json(&folder.join("steps.json"))? {
            return Ok(steps);
        }
        let journal = std::fs::read_to_string(folder.join(JOURNAL)).unwrap_or_default();
        let notes = journal.lines().rev().filter_map(|line| serde_json::from_str::<StepRecord>(line).ok());
        let mut seen = BTreeSet::new();
        let mut steps: Vec<_> = notes.filter(|step| seen.insert(step.name.clone())).collect();
        steps.reverse();
        Ok(steps)
    }

    pub(crate) fn named(&self, name: &str) -> Result<Option<String>> {
        durable::read_json(&self.name_path(name))
    }

    pub(crate) fn name_path(&self, name: &str) -> PathBuf {
        self.root().join("names").join(name)
    }

    pub(crate) fn write_summary(&self, summary: &RunSummary, durability: Durability) -> Result<()> {
        durable::write_json(&self.run_path(&summary.id).join("run.json"), summary, durability)
    }
}

#[cfg(test)]
mod tests {
    use super::file_name;

    #[test]
    fn names_stay_in_their_folder_and_apart() {
        assert_eq!(file_name("model[rate=0.1,seed=2]"), "model[rate=0.1,seed=2]");
        assert!(file_name("../a").starts_with("_a-") && file_name("..").starts_with('-'));
        assert_ne!(file_name("a/b"), file_name("a:b"));
    }
}
