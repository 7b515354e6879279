//! What the page is drawn from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use engine_train::callback::History;
use engine_workspace::{Digest, Workspace};
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::curves::Curves;
use crate::history::Source;
use crate::results::Results;
use crate::{Redactor, Run, Step, files, page, ranking};

/// The histories share these buckets, within the limits for one curve.
const BUCKETS: usize = 1 << 16;
const FEWEST_BUCKETS: usize = 512;
const MOST_BUCKETS: usize = 8192;
/// Once the shown files come to this, those of older runs are left out.
const MOST_BYTES_OF_FILES: usize = 24 << 20;

/// Runs, with their curves and the files that they show. Updating it reads only what is new.
pub struct Report {
    results: Results,
    runs: Piece,
    /// Files and curves by their digest, so that what runs share is held once.
    /// The curves of an unfinished step go by its key.
    pieces: BTreeMap<Digest, Piece>,
    unfinished: BTreeMap<Digest, Curves>,
    /// Grows with each update. It starts from the time, so that a page outlasts a restart of its server.
    version: u64,
}

/// Some JSON, with the version in which it last changed.
struct Piece(Box<RawValue>, u64);

/// What one update has come across.
#[derive(Default)]
struct Wanted {
    histories: BTreeMap<Digest, (Source, Arc<Redactor>)>,
    files: BTreeSet<Digest>,
    bytes_of_files: usize,
}

impl Report {
    /// A report of no runs.
    pub fn new(workspace: &Workspace) -> Self {
        let (pieces, unfinished) = Default::default();
        let version = Timestamp::now().as_millisecond() as u64;
        let runs = Piece::new(&json!([]), version);
        Self { results: Results::new(workspace), runs, pieces, unfinished, version }
    }

    /// Makes it the report of `runs`. A result that cannot be read is marked so in the page.
    pub fn update(&mut self, runs: &[Run]) {
        self.version += 1;
        let mut wanted = Wanted::default();
        let runs: Value = runs.iter().map(|run| self.run_json(run, &mut wanted)).collect();
        self.runs.replace_with(Piece::new(&runs, self.version));
        self.pieces.retain(|name, _| wanted.files.contains(name) || wanted.histories.contains_key(name));
        self.read_histories(wanted.histories);
    }

    /// The whole page, which needs no other file.
    pub fn html(&self) -> String {
        page::html(&self.json(0, false))
    }

    /// What has changed after the version `since`.
    pub(crate) fn json(&self, since: u64, is_served: bool) -> String {
        #[derive(Serialize)]
        struct Changes<'a> {
            version: u64,
            served: bool,
            runs: Option<&'a RawValue>,
            pieces: BTreeMap<&'a Digest, &'a RawValue>,
        }
        let pieces =
            self.pieces.iter().filter_map(|(name, piece)| Some((name, piece.after(since)?))).collect();
        let changes =
            Changes { version: self.version, served: is_served, runs: self.runs.after(since), pieces };
        serde_json::to_string(&changes).expect("it is plain data")
    }

    fn run_json(&mut self, Run { summary, state, steps }: &Run, wanted: &mut Wanted) -> Value {
        let call = &summary.invocation;
        // A report gets passed on, so it names the pipeline without the folders around it.
        let pipeline = call.pipeline.file_name().unwrap_or_default().to_string_lossy();
        let mut from_models = BTreeSet::new();
        let describe = |step: &Step| {
            let mut json = self.step_json(step, wanted);
            let follows_model = step.record.needs.iter().any(|need| from_models.contains(need));
            if step.is_model() || follows_model {
                from_models.insert(step.record.name.clone());
            }
            // Only a trial's first step is compared by these, and one that ranks a sweep has thousands.
            if step.is_model() || !follows_model {
                json["inherited"] = json!(step.inherited);
            }
            json
        };
        let steps: Value = steps.iter().map(describe).collect();
        let mut run = json!({
            "id": summary.id, "name": summary.name, "state": state, "pipeline": pipeline,
            "started": summary.started, "seconds": summary.seconds(), "commit": summary.commit(),
        });
        run["steps"] = steps;
        run
    }

    fn step_json(&mut self, step: &Step, wanted: &mut Wanted) -> Value {
        let record = &step.record;
        let mut json = json!({
            "name": record.name, "id": record.id, "status": record.status, "seconds": record.seconds,
            "error": record.error, "needs": record.needs, "counters": record.counters,
            "result": record.result, "settings": step.settings, "files": {},
        });
        if let Some((key, path)) = record.key.zip(step.unfinished_history(&self.results.workspace)) {
            wanted.histories.insert(key, (Source::Growing(path), step.redactor.clone()));
            json["curves"] = json!(key);
        }
        let result = self
            .results
            .of(step)
            .inspect_err(|error| json["error"] = step.redactor.message(&error.to_string()).into());
        let Ok(Some(result)) = result else { return json };
        if let Some(history) = result.manifest.file(History::FILE) {
            wanted
                .histories
                .insert(history.blake3, (Source::Complete(result.clone()), step.redactor.clone()));
            json["curves"] = json!(history.blake3);
        }
        if record.config["type"] == ranking::STEP {
            // The same file ranks other steps under another config.
            let name = Digest::of(format!("{} {:?}", record.id, record.result).as_bytes());
            let read = || json!(ranking::read(&record.config, &result, &step.redactor));
            self.pieces.entry(name).or_insert_with(|| Piece::new(&read(), self.version));
            wanted.files.insert(name);
            json["ranking"] = json!(name);
        }
        for (file, form) in files::shown(&result.manifest) {
            json["files"][step.redactor.text(&file.name)] = json!(file.blake3);
            let has_room = wanted.bytes_of_files < MOST_BYTES_OF_FILES || file.name == "metrics.json";
            if has_room && wanted.files.insert(file.blake3) {
                let read = || Piece::new(&json!(form.read(step, &result, &file.name)), self.version);
                wanted.bytes_of_files += self.pieces.entry(file.blake3).or_insert_with(read).0.get().len();
            }
        }
        json
    }

    fn read_histories(&mut self, histories: BTreeMap<Digest, (Source, Arc<Redactor>)>) {
        let buckets =
            (BUCKETS / histories.len().max(1)).next_power_of_two().clamp(FEWEST_BUCKETS, MOST_BUCKETS);
        let is_growing = |source: &Source| matches!(source, Source::Growing(_));
        let mut unfinished = std::mem::take(&mut self.unfinished);
        let unread: Vec<_> = histories
            .into_iter()
            .filter(|(name, (source, _))| is_growing(source) || !self.pieces.contains_key(name))
            .map(|(name, source)| (name, source, unfinished.remove(&name)))
            .collect();
        let read = |(name, (source, redactor), curves): (Digest, (Source, Arc<Redactor>), Option<Curves>)| {
            let mut curves = curves.unwrap_or_else(|| Curves::new(buckets));
            let json = match curves.read(&source) {
                Ok(()) => json!({"curves": curves.to_json(&redactor)}),
                Err(error) => json!({"curves": [], "error": format!("cannot read its history: {error}")}),
            };
            (name, Piece::new(&json, self.version), is_growing(&source).then_some(curves))
        };
        for (name, piece, curves) in unread.into_par_iter().map(read).collect::<Vec<_>>() {
            self.unfinished.extend(curves.map(|curves| (name, curves)));
            match self.pieces.get_mut(&name) {
                Some(earlier) => earlier.replace_with(piece),
                None => drop(self.pieces.insert(name, piece)),
            }
        }
    }
}

impl Piece {
    fn new(json: &Value, version: u64) -> Self {
        Self(to_raw_value(json).expect("a JSON value can be written"), version)
    }

    fn after(&self, version: u64) -> Option<&RawValue> {
        (self.1 > version).then_some(&*self.0)
    }

    /// Keeps its version if nothing has changed.
    fn replace_with(&mut self, later: Self) {
        if self.0.get() != later.0.get() {
            *self = later;
        }
    }
}
