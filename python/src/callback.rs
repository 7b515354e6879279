//! Callbacks in Python. They run beside the training, and can only watch.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use engine_core::dependencies::Recorder;
use engine_core::process::{self, Python};
use engine_core::{Config, Context, Result, ResultExt};
use engine_train::callback::{Callback, Histogram, Hooks, Occasion, Outline, Report, Run, Sight};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::worker::Worker;

const BINS: usize = 64;
/// How long a callback has to finish when training has failed or was interrupted.
const TIME_TO_END: Duration = Duration::from_secs(10);

/// Tells a Python object of the run's progress. It cannot change the run, and does not count in the ID.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PythonCallback {
    /// `FILE.py:NAME` or `package.module:NAME`: a class with methods such as `on_log`, or a function of the update and its metrics.
    callback: String,
    /// Its keyword arguments.
    #[serde(default)]
    args: BTreeMap<String, Value>,
    /// The least updates between two calls of `on_histograms`.
    #[serde(default = "usual_interval")]
    histograms_every: NonZeroU64,
}

/// Logs the config, the metrics and histograms of the weights to Weights & Biases. It needs a Python with `wandb`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wandb {
    /// The project.
    project: Option<String>,
    /// The user or the team that has it.
    entity: Option<String>,
    /// The run's name. By default it is the step's.
    name: Option<String>,
    /// The group of runs.
    group: Option<String>,
    /// Its tags.
    tags: Option<Vec<String>>,
    /// `online`, `offline` or `disabled`. By default `WANDB_MODE` decides.
    mode: Option<String>,
    /// The least updates between two histograms.
    #[serde(default = "usual_interval", skip_serializing)]
    histograms_every: NonZeroU64,
}

fn usual_interval() -> NonZeroU64 {
    NonZeroU64::new(1000).unwrap()
}

impl Config for PythonCallback {
    const NAME: &str = "python";
    const VERSION: Option<u32> = Some(1);
    const WATCH_ONLY: bool = true;

    fn validate(&self) -> Result<()> {
        Python::split(&self.callback).map(drop).at("callback")
    }
}

impl Config for Wandb {
    const NAME: &str = "wandb";
    const VERSION: Option<u32> = Some(1);
    const WATCH_ONLY: bool = true;
}

impl Callback for PythonCallback {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        let (place, name) = Python::split(&self.callback)?;
        Ok(Watcher::new(json!({"place": place, "name": name, "args": self.args}), self.histograms_every))
    }
}

impl Callback for Wandb {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Watcher::new(json!({"place": null, "args": self}), self.histograms_every))
    }
}

struct Watcher {
    request: Value,
    /// There is none before the run, and after it.
    worker: Option<Worker>,
    /// The updates between histograms, if it wants any.
    interval: Option<u64>,
    /// The updates at the last `on_log`, and at the last histograms.
    logged: u64,
    sampled: Option<u64>,
}

impl Watcher {
    fn new(request: Value, interval: NonZeroU64) -> Box<Self> {
        Box::new(Self { request, worker: None, interval: Some(interval.get()), logged: 0, sampled: None })
    }

    fn call(&mut self, context: &Context, method: &str, args: Value) {
        let Some(Worker { process, .. }) = &mut self.worker else { return };
        process.send(json!({"method": method, "args": args}));
        if !process.catch_up(context) {
            context.notice("the callback's process has ended, and training goes on without it");
            self.worker = None;
        }
    }

    fn send_histograms(&mut self, run: &Run) {
        let histogram = |(index, parameter): (usize, &engine_train::nn::Parameter)| {
            let Histogram { low, high, counts } = Histogram::of(&parameter.export(run.weights), BINS);
            let edges = Vec::from_iter((0..=BINS).map(|bin| low + (high - low) * bin as f32 / BINS as f32));
            (
                parameter.name.clone(),
                json!({"counts": counts, "edges": edges, "grad_norm": (run.gradient_norms)(index)}),
            )
        };
        let histograms = Map::from_iter(run.network.parameters.iter().enumerate().map(histogram));
        self.call(run.context, "on_histograms", json!([run.updates, histograms]));
        self.sampled = Some(run.updates);
    }
}

impl Hooks for Watcher {
    fn reads_weights(&self) -> bool {
        self.interval.is_some()
    }

    fn sight(&self, occasion: Occasion) -> Sight {
        match occasion {
            Occasion::Log if self.interval.is_some() => Sight::Weights,
            Occasion::Log => Sight::History,
            _ => Sight::Counts,
        }
    }

    fn before_run(&mut self, run: &mut Run) -> Result<()> {
        let (context, python) = (run.context, Python::new(Vec::new()));
        let Some((step, config)) = context.description() else { return Ok(()) };
        let mut command = process::command(python.program().as_os_str(), std::env::var_os("PATH"));
        command
            .current_dir(context.project())
            .env("PYTHONPATH", python.search_path())
            .env("PYTHONUNBUFFERED", "1");
        command.env("ENGINE_WORKER", "1");
        let folder = tempfile::tempdir_in(context.scratch()?)?.keep();
        let mut worker = Worker::start(command, &folder, "callbacks")?;
        self.request["run"] = json!({"step": step, "config": as_settings(config), "update": run.updates});
        let methods: Vec<String> =
            worker.ask(self.request.take(), &[], context, &mut Recorder::default()).at("callbacks")?;
        self.interval = self.interval.filter(|_| methods.iter().any(|name| name == "on_histograms"));
        (self.worker, self.logged) = (Some(worker), run.updates);
        Ok(())
    }

    fn on_log(&mut self, run: &Run) -> Result<()> {
        let means = BTreeMap::from_iter(
            run.history.means(run.updates - self.logged).filter(|(_, it)| it.is_finite()),
        );
        self.call(run.context, "on_log", json!([run.updates, means]));
        self.logged = run.updates;
        if self
            .interval
            .is_some_and(|interval| self.sampled.is_none_or(|last| run.updates >= last + interval))
        {
            self.send_histograms(run);
        }
        Ok(())
    }

    fn after_validation(&mut self, run: &mut Run, report: &Report) -> Result<()> {
        let numbers = report.iter().filter(|(_, it)| it.is_number());
        let metrics = BTreeMap::from_iter(numbers.map(|(name, it)| (format!("validation/{name}"), it)));
        self.call(run.context, "on_validation", json!([run.updates, metrics]));
        Ok(())
    }

    fn after_run(&mut self, run: &mut Run) -> Result<()> {
        if self.logged < run.updates {
            self.on_log(run)?;
        }
        if self.interval.is_some() && self.sampled != Some(run.updates) {
            self.send_histograms(run);
        }
        let Some(Worker { mut process, .. }) = self.worker.take() else { return Ok(()) };
        process.send(json!({"method": "on_end", "args": [true]}));
        process.close();
        if let Err(error) = process.wait(&[], run.context, &mut Recorder::default(), None) {
            run.context.notice(format_args!("a callback did not finish: {error}"));
        }
        Ok(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some(Worker { mut process, .. }) = self.worker.take() {
            process.send(json!({"method": "on_end", "args": [false]}));
            process.end_within(TIME_TO_END);
        }
    }
}

/// A record's config, without what only IDs need.
fn as_settings(config: Value) -> Value {
    match config {
        Value::Object(mut fields) => {
            fields.shift_remove("$ref").or_else(|| fields.shift_remove("$content")).unwrap_or_else(|| {
                let shown = fields.into_iter().filter(|(name, it)| !name.starts_with('$') && !it.is_null());
                shown.map(|(name, it)| (name, as_settings(it))).collect()
            })
        }
        Value::Array(items) => items.into_iter().map(as_settings).collect(),
        other => other,
    }
}
