//! Parts written as a user would, and a way to run them in this process.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use engine_core::{Config, Console, Engine, Error, Registry, Result, RunOptions, Source};
use engine_data::InputKind;
use engine_train::callback::{Callback, Hooks, Outline, Run};
use engine_train::model::{Model, Ports};
use engine_train::nn::{self, Activation, Graph, Init, Linear};
use engine_workspace::{Invocation, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

/// Two dense layers over the last axis, so it fits features, pixels and tokens alike.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Small {
    #[serde(default)]
    batch_norm: bool,
}

impl Config for Small {
    const NAME: &str = "small";
    const VERSION: Option<u32> = Some(1);
}

impl Model for Small {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<nn::Value> {
        let input = ports.inputs[0];
        let mut x = match input.kind {
            InputKind::Tokens { vocabulary, .. } => {
                graph.embedding("first", input.values, [vocabulary, 8], Init::Normal(1.0))?
            }
            _ => graph.linear("first", input.values, Linear::new(8))?,
        };
        if self.batch_norm {
            x = graph.batch_norm("norm", x)?;
        }
        x = graph.activate(x, Activation::Relu);
        x = graph.dropout(x, 0.2)?;
        Ok(graph.linear("last", x, Linear::new(ports.target.outputs()))?)
    }
}

/// Ends the process's work after some update: as Ctrl-C does, or else abruptly, with no chance to save.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Breaker {
    after: u64,
    /// The sandbox whose run is to be interrupted.
    interrupt: Option<PathBuf>,
    /// Whether the validation that follows takes too long to wait for.
    #[serde(default)]
    slows_validation: bool,
}

static INTERRUPTS: Mutex<BTreeMap<PathBuf, Arc<AtomicBool>>> = Mutex::new(BTreeMap::new());

impl Config for Breaker {
    const NAME: &str = "breaker";
    const VERSION: Option<u32> = Some(1);
    const WATCH_ONLY: bool = true;
}

impl Callback for Breaker {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new(self.clone()))
    }
}

impl Hooks for Breaker {
    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        match &self.interrupt {
            _ if run.updates != self.after => {}
            Some(sandbox) => INTERRUPTS.lock().unwrap()[sandbox].store(true, Relaxed),
            None => return Err(Error::new("the power is cut")),
        }
        Ok(())
    }

    fn before_validation_batch(&mut self, _: &str, _: u64) {
        let is_interrupted = |sandbox: &PathBuf| INTERRUPTS.lock().unwrap()[sandbox].load(Relaxed);
        if self.interrupt.as_ref().is_some_and(is_interrupted) && std::mem::take(&mut self.slows_validation) {
            std::thread::sleep(std::time::Duration::from_millis(1050));
        }
    }
}

/// The built-in parts and those above.
pub fn registry() -> Registry {
    let mut registry = engine_cli::registry();
    registry.part::<dyn Model, Small>(|part| part).part::<dyn Callback, Breaker>(|part| part);
    registry
}

/// How the step `model` ended.
#[derive(Debug)]
pub struct Ending {
    /// The folder of its files.
    pub result: Option<PathBuf>,
    pub updates_run: u64,
    pub error: Option<String>,
}

impl Ending {
    #[track_caller]
    pub fn folder(&self) -> &Path {
        self.result.as_ref().filter(|_| self.error.is_none()).unwrap_or_else(|| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn digest(&self) -> String {
        crate::sandbox::digest_of(self.folder())
    }
}

/// Runs `steps` in this process.
pub fn run_with(registry: Registry, sandbox: &Sandbox, steps: Value) -> Ending {
    let (engine, source) = open(registry, sandbox.pipeline(steps));
    lead(&engine, source, sandbox, RunOptions::default())
}

/// The engine and the pipeline of a sandbox.
pub fn open(registry: Registry, sandbox: &Sandbox) -> (Engine, Source) {
    let engine = Engine {
        registry,
        workspace: Workspace::open(&sandbox.path(".engine")).unwrap(),
        console: Console::default(),
    };
    let invocation = Invocation {
        pipeline: "pipeline.json".into(),
        folder: sandbox.path(""),
        overrides: Vec::new(),
        ..Invocation::default()
    };
    (engine, Source::open(&invocation).unwrap())
}

/// Runs a pipeline that has a step `model`.
pub fn lead(engine: &Engine, mut source: Source, sandbox: &Sandbox, options: RunOptions) -> Ending {
    INTERRUPTS.lock().unwrap().insert(sandbox.path(""), options.interrupt.clone());
    let plan = engine.plan(&mut source, &[]).unwrap();
    let step =
        plan.run(&options, &mut |_| ()).unwrap().steps.into_iter().find(|step| step.name == "model").unwrap();
    let result = step.result.map(|digest| engine.workspace.result_path(digest));
    Ending { result, updates_run: step.counters["updates_run"], error: step.error }
}

/// Trains `model` on the table, whose two targets are the steps `data` and `prices`.
pub fn run_on_table(sandbox: &Sandbox, model: Value) -> Ending {
    run_with(registry(), sandbox, on_table(model))
}

/// The steps of [`run_on_table`].
pub fn on_table(model: Value) -> Value {
    json!({"data": table("kind"), "prices": table("price"), "model": model})
}
