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
    /// It was stopped by Ctrl-C or another signal.
    Interrupted,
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
    /// Each `--include-package`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// Where its JSON is, if `pipeline` is the program that made that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<PathBuf>,
}

impl Invocation {
    /// The folder of the pipeline's file.
    pub fn project(&self) -> PathBuf {
        let pipeline = self.folder.join(&self.pipeline);
        pipeline.parent().unwrap_or(&pipeline).components().collect()
    }

    /// The end of the ID of each run of this pipeline, so that finding them opens no record.
    pub fn pipeline_tag(&self) -> String {
        format!("{:.6}", Digest::of(self.folder.join(&self.pipeline).as_os_str().as_encoded_bytes()))
    }
}

/// The state of the git repository that holds a pipeline.
#[derive(Clone, Debug)]
pub struct Commit {
    /// The commit that was checked out.
    pub hash: String,
    /// Whether a tracked file differed from it, or it lacked the pipeline or one of its inputs.
    pub is_dirty: bool,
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
    /// Whether there were uncommitted changes, so that the commit is not all that ran.
    #[serde(default)]
    pub git_dirty: bool,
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
            git_dirty: false,
            counts: BTreeMap::new(),
        }
    }

    /// How long it took, if it finished.
    pub fn seconds(&self) -> Option<f64> {
        Some(self.finished?.duration_since(self.started).as_secs_f64())
    }

    /// The commit, in words that say if it is not all that ran.
    pub fn commit(&self) -> Option<String> {
        let changes = if self.git_dirty { ", with uncommitted changes" } else { "" };
        self.git_commit.as_ref().map(|commit| format!("{commit}{changes}"))
    }

    /// A name promises that the record outlasts a power cut.
    fn durability(&self) -> Durability {
        if self.name.is_some() { Durability::Synced } else { Durability::Lazy }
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
    /// The settings that its ID counts, with the values that it took from other results.
    pub config: LazyJson,
    /// What its ID counts in place of `config`, if it takes such values. Their references are under `$values`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted: Option<LazyJson>,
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

    /// Completes the record. A run that succeeded takes its name from any other that has it.
    pub fn finish(mut self, steps: &[StepRecord], commit: Option<Commit>) -> Result<RunSummary> {
        steps.iter().for_each(|step| *self.summary.counts.entry(step.status).or_default() += 1);
        self.summary.git_dirty = commit.as_ref().is_some_and(|commit| commit.is_dirty);
        self.summary.git_commit = commit.map(|commit| commit.hash);
        self.summary.finished = Some(Timestamp::now());
        let (workspace, summary) = (self.workspace(), &self.summary);
        let folder = workspace.run_path(&summary.id);
        durable::write_json(&folder.join("steps.json"), &steps, summary.durability())?;
        workspace.write_summary(summary)?;
        durable::remove(&folder.join(JOURNAL))?;
        if steps.len() <= MOST_LINKS {
            // The links are for browsing, and some systems have none.
            let _ = link_results(&folder.join("results"), steps);
        }
        let is_whole = steps.iter().all(|step| matches!(step.status, Status::Ran | Status::Cached));
        summary.name.iter().filter(|_| is_whole).try_for_each(|name| self.take_name(name))?;
        Ok(workspace.with_held_name(summary.clone()))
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

    /// The run with this name or ID.
    pub fn run(&self, name_or_id: &str) -> Result<Option<RunSummary>> {
        check_name(name_or_id)?;
        let id = self.named(name_or_id)?.unwrap_or_else(|| name_or_id.to_owned());
        let summary = durable::read_json(&self.run_path(&id).join("run.json"))?;
        Ok(summary.map(|summary| self.with_held_name(summary)))
    }

    /// A record keeps the name that its run was started under, which may be another run's.
    fn with_held_name(&self, mut run: RunSummary) -> RunSummary {
        run.name =
            run.name.filter(|name| self.named(name).is_ok_and(|holder| holder.as_ref() == Some(&run.id)));
        run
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

    pub(crate) fn write_summary(&self, summary: &RunSummary) -> Result<()> {
        durable::write_json(&self.run_path(&summary.id).join("run.json"), summary, summary.durability())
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
