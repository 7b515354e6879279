//! The events of one training step.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine_core::Result;
use engine_formats::safetensors::Reader;
use engine_train::TrainedModel;
use engine_train::callback::{Histogram, Logged};
use engine_workspace::{Area, Workspace};
use jiff::Timestamp;

use super::event_file::EventFile;
use super::messages::Value;
use crate::files::Form;
use crate::history::{Lines, Source};
use crate::results::Files;
use crate::tail::Tail;
use crate::{Redactor, Step};

/// As many as TensorBoard draws.
const BINS: usize = 30;

/// A step's event file, and how far its history and its log have been copied there.
pub struct Session {
    pub file: EventFile,
    history: Tail,
    log: Tail,
    /// The update that the log was last telling of.
    logged_update: u64,
    clock: Clock,
    redactor: Arc<Redactor>,
    /// The updates in all, once the step has its result.
    updates: Option<u64>,
    /// The steps whose metrics have been added.
    scorers: BTreeSet<String>,
}

/// A history holds no times, so a finished step's are spread evenly over the time that it took.
#[derive(Clone, Copy)]
struct Clock {
    start: f64,
    per_update: f64,
}

impl Clock {
    fn at(self, update: u64) -> f64 {
        self.start + self.per_update * update as f64
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

impl Session {
    pub fn open(path: &Path, name: &str, step: &Step, started: Timestamp) -> Result<Self> {
        let clock = Clock { start: seconds(started), per_update: 0.0 };
        let mut file = EventFile::new(path, clock.start)?;
        file.add(0, clock.start, [Value::hyperparameters(name, step.settings.iter().chain(&step.inherited))]);
        Ok(Self {
            file,
            history: Tail::default(),
            log: Tail::default(),
            logged_update: 0,
            clock,
            redactor: step.redactor.clone(),
            updates: None,
            scorers: BTreeSet::new(),
        })
    }

    /// Adds what a step without a result has done since the last call.
    pub fn follow(&mut self, workspace: &Workspace, step: &Step, history: PathBuf) -> Result<()> {
        let now = Clock { start: seconds(Timestamp::now()), per_update: 0.0 };
        self.copy_history(&Source::Growing(history), now)?;
        self.copy_log(workspace, step, now)
    }

    /// Adds the rest, once the step has its result.
    pub fn complete(&mut self, workspace: &Workspace, step: &Step, result: Arc<Files>) -> Result<()> {
        if self.updates.is_some() {
            return Ok(());
        }
        let metrics = metrics(step, &result);
        self.clock.per_update =
            metrics["updates"].as_f64().map_or(0.0, |updates| step.record.seconds / updates.max(1.0));
        let updates = self.copy_history(&Source::Complete(result), self.clock)?;
        self.copy_log(workspace, step, self.clock)?;

        if let Some(model) = step.record.result.filter(|_| step.is_model() && step.record.error.is_none()) {
            let folder = workspace.result_path(model);
            let snapshots = TrainedModel::snapshots(&folder).unwrap_or_default().into_iter();
            let kept = (metrics["best_step"].as_u64().unwrap_or(updates), folder.join(TrainedModel::WEIGHTS));
            // A tag's steps must rise, and the best weights may be older than some snapshots.
            let all =
                snapshots.map(|update| (update, TrainedModel::snapshot_path(&folder, update))).chain([kept]);
            BTreeSet::from_iter(all).iter().try_for_each(|(update, path)| self.add_weights(path, *update))?;
        }
        self.updates = Some(updates);
        Ok(())
    }

    /// Adds the metrics that a later step took of the result, at the last update.
    pub fn add_scores(&mut self, name: &str, scorer: &Step, result: &Files) {
        let Some(updates) = self.updates.filter(|_| self.scorers.insert(name.to_owned())) else { return };
        let metrics = metrics(scorer, result);
        let numbers = metrics.as_object().into_iter().flatten();
        let scores = numbers
            .filter_map(|(metric, value)| Some(Value::scalar(format!("{name}/{metric}"), value.as_f64()?)));
        self.file.add(updates, self.clock.at(updates), scores);
    }

    /// Returns the last update that it met.
    fn copy_history(&mut self, history: &Source, clock: Clock) -> Result<u64> {
        let (mut lines, mut tags, mut last) = (Lines::default(), Vec::new(), 0);
        history.read(&mut self.history, |line| {
            let Some(update) = lines.parse(line) else { return };
            let tag = |name: &String| {
                [if name.contains('/') { "" } else { "train/" }, &self.redactor.text(name)].concat()
            };
            tags.extend(lines.names[tags.len()..].iter().map(tag));
            let scalar = |&(name, value): &(usize, Option<f64>)| {
                Value::scalar(tags[name].clone(), value.unwrap_or(f64::NAN))
            };
            self.file.add(update, clock.at(update), lines.numbers.iter().map(scalar));
            last = update;
        })?;
        Ok(last)
    }

    fn copy_log(&mut self, workspace: &Workspace, step: &Step, clock: Clock) -> Result<()> {
        let Some(key) = step.record.key else { return Ok(()) };
        Ok(self.log.read(&workspace.path(Area::Logs, key), |line| match Logged::parse(line) {
            Some(Logged::Update(update)) => self.logged_update = update,
            Some(Logged::Parameter { name, grad_norm, weights }) => {
                let norm = Value::scalar(format!("grad_norm/{name}"), grad_norm);
                let values = weights.iter().map(|weights| histogram(name, weights)).chain([norm]);
                self.file.add(self.logged_update, clock.at(self.logged_update), values);
            }
            None => {}
        })?)
    }

    fn add_weights(&mut self, path: &Path, update: u64) -> Result<()> {
        let reader = Reader::open(path)?;
        for name in reader.names() {
            let (values, _) = reader.floats(&name)?.into_raw_vec_and_offset();
            self.file.add(update, self.clock.at(update), [histogram(&name, &Histogram::of(&values, BINS))]);
        }
        Ok(())
    }
}

fn metrics(step: &Step, result: &Files) -> serde_json::Value {
    Form::Metrics.read(step, result, "metrics.json").unwrap_or_default()
}

fn histogram(parameter: &str, weights: &Histogram) -> Value {
    Value::histogram(format!("weights/{parameter}"), weights)
}
