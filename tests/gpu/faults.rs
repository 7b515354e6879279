//! Too little memory, divergence, and parts that a GPU cannot run.

use std::sync::Mutex;

use engine_backend::Backend;
use engine_backend::gpus::{self, Adapter, Claimed, Driver, Resources};
use engine_core::{Config, Console, Engine, Result, RunOptions, Source};
use engine_gpu::Limits;
use engine_nn::{Call, Graph, Linear, Operation};
use engine_train::callback::{Callback, Hooks, Occasion, Outline, Run, Sight};
use engine_train::model::{Model, Ports};
use engine_train::optimizer::{Optimizer, Piece};
use engine_workspace::{Invocation, StepRecord, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::{DRIVER, RUN, adapter_position, engine, is_xla, mlp, open_within, run};

#[test]
fn too_little_memory_keeps_the_stored_state() {
    let sandbox = Sandbox::new();
    let steps = mlp(&sandbox, json!({}));
    run(&sandbox, &steps, &["-o", "steps.model.train_steps=4"]).succeeds();
    engine(&sandbox, RUN, &[("ENGINE_GPU_MEMORY", "2kB")]).fails(1, &["too little memory", "`batch_size`"]);
    engine(&sandbox, RUN, &[("ENGINE_GPU_MEMORY", "lots")]).fails(1, &["not a size"]);
    assert_eq!(run(&sandbox, &steps, &[]).succeeds().step("model")["updates_run"], 6);
}

#[test]
fn divergence_names_its_update_and_layer_although_later_updates_were_under_way() {
    let sandbox = Sandbox::new();
    let mut steps = mlp(&sandbox, json!({"optimizer": {"type": "sgd", "learning_rate": 1e25}}));
    let words = ["diverged", "of update 2 ", "in the forward pass of `layers.1`"];
    run(&sandbox, &steps, &[]).fails(1, &words).fails(1, &[if is_xla() { "`matmul`" } else { "`linear`" }]);
    run(&sandbox, &steps, &["--force", "model", "-o", "steps.model.log_every=1"]).fails(1, &words);
    assert!(engine(&sandbox, &["logs", "model"], &[]).stdout.contains("update 1: loss"));
    steps["model"]["device"] = "cpu".into();
    run(&sandbox, &steps, &[]).fails(1, &words).fails(1, &["`linear`"]);
}

/// Destroys the device that was opened last.
static UNPLUG: Mutex<Option<Box<dyn Fn() + Send>>> = Mutex::new(None);

/// The tests' adapter, as a real GPU with tiny buffers that can be unplugged. Steps take turns on it.
struct Loose;

impl Driver for Loose {
    fn adapters(&self) -> Vec<Adapter> {
        vec![Adapter { is_software: false, ..DRIVER.adapters().remove(adapter_position()) }]
    }

    fn open(&self, claim: Claimed, _: Resources) -> engine_backend::Result<Box<dyn Backend>> {
        let device =
            open_within(Limits { buffer_bytes: 32 << 10, workgroups: 12, ..Limits::NONE }).holding(claim);
        let raw = device.raw().clone();
        *UNPLUG.lock().unwrap() = Some(Box::new(move || raw.destroy()));
        Ok(Box::new(device))
    }
}

/// A callback that unplugs the GPU after update 7, and a model and an optimizer for the CPU alone.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Own {}

impl Config for Own {
    const NAME: &str = "own";
    const VERSION: Option<u32> = Some(1);
    const WATCH_ONLY: bool = true;
}

impl Callback for Own {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new(Own {}))
    }
}

impl Hooks for Own {
    fn sight(&self, _: Occasion) -> Sight {
        Sight::Counts
    }

    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        UNPLUG.lock().unwrap().iter().filter(|_| run.updates == 7).for_each(|unplug| unplug());
        Ok(())
    }
}

impl Model for Own {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<engine_nn::Value> {
        let x = graph.scope("odd", |graph| Ok(graph.apply_alike(Own {}, &[ports.inputs[0].values])))?;
        Ok(graph.linear("fit", x, Linear::new(ports.target.outputs()))?)
    }
}

impl Operation for Own {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn run(&self, call: Call) {
        call.outputs[0].copy_from_slice(call.inputs[0]);
    }
}

impl Optimizer for Own {
    fn learning_rate(&self) -> f64 {
        0.1
    }

    fn update(&self, piece: Piece) -> [f32; 2] {
        piece.arrays[0]
            .iter_mut()
            .zip(piece.gradient)
            .for_each(|(weight, slope)| *weight -= *slope * piece.rate);
        [0.0; 2]
    }
}

/// An engine in this process, with the sandbox's workspace and pipeline.
pub fn engine_in(sandbox: &Sandbox) -> (Engine, Source) {
    gpus::install(Loose);
    let mut registry = engine_cli::registry();
    registry.part::<dyn Callback, Own>(|part| part).part::<dyn Model, Own>(|part| part);
    registry.part::<dyn Optimizer, Own>(|part| part);
    let workspace = Workspace::open(&sandbox.path(".engine")).unwrap();
    let (pipeline, folder) = ("pipeline.json".into(), sandbox.path(""));
    let invocation = Invocation { pipeline, folder, overrides: Vec::new(), ..Invocation::default() };
    (Engine { registry, workspace, console: Console::default() }, Source::open(&invocation).unwrap())
}

/// Runs that pipeline.
pub fn model_record(sandbox: &Sandbox, options: &RunOptions) -> StepRecord {
    let (engine, mut source) = engine_in(sandbox);
    let steps = engine.plan(&mut source, &[]).unwrap().run(options, &mut |_| ()).unwrap().steps;
    steps.into_iter().find(|step| step.name == "model").unwrap()
}

pub fn run_here(sandbox: &Sandbox, fields: Value) -> StepRecord {
    model_record(sandbox.pipeline(mlp(sandbox, fields)), &RunOptions::default())
}

#[track_caller]
pub fn assert_fails(step: StepRecord, words: &[&str]) {
    let error = step.error.expect("it fails");
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[test]
fn parts_with_no_form_for_a_gpu_are_refused() {
    let sandbox = Sandbox::new();
    assert_fails(
        run_here(&sandbox, json!({"model": "own"})),
        &["`copy` in layer `odd`", "no form for a GPU"],
    );
    assert_fails(run_here(&sandbox, json!({"optimizer": "own"})), &["optimizer has no form for a GPU"]);
}
