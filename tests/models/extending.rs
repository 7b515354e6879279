//! The examples in examples/rust, run in this process.

#[cfg(feature = "dfdx")]
#[path = "../../examples/rust/dfdx_model.rs"]
#[expect(dead_code, reason = "its `main`")]
mod dfdx_model;
#[path = "../../examples/rust/own_model.rs"]
#[expect(dead_code, reason = "its `main`")]
mod own_model;

use std::collections::BTreeMap;

use engine_core::{Console, Engine, Registry, RunOptions, Source, read_metrics};
use engine_workspace::{Invocation, Workspace};
use serde_json::{Value, json};

use super::fixtures::{tensors, with};
use crate::sandbox::{Sandbox, repository};

struct Outcome {
    accuracy: f64,
    tensors: BTreeMap<String, Vec<f32>>,
    deterministic: bool,
}

/// Runs examples/digits.json in a new workspace, with these fields in its step `model`.
fn train_on_digits(registry: Registry, fields: Value) -> Outcome {
    let sandbox = Sandbox::new();
    let engine = Engine {
        registry,
        workspace: Workspace::open(&sandbox.path(".engine")).unwrap(),
        console: Console::default(),
    };
    let fields =
        with(json!({"train_epochs": 4, "train_dataloader": {"batch_size": 64}, "shards": 2}), fields);
    let overrides = fields
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| format!("steps.model.{name}={value}"))
        .collect();
    let invocation = Invocation {
        pipeline: repository().join("examples/digits.json"),
        overrides,
        ..Invocation::default()
    };
    let plan = engine.plan(&mut Source::open(&invocation).unwrap(), &[]).unwrap();
    let steps = plan.run(&RunOptions::default(), &mut |_| ()).unwrap().steps;
    let [_, model, score] = std::array::from_fn(|index| {
        engine
            .workspace
            .result_path(steps[index].result.unwrap_or_else(|| panic!("{:?}", steps[index].error)))
    });
    Outcome {
        accuracy: read_metrics(&score).unwrap()["accuracy"],
        tensors: tensors(&model),
        deterministic: steps[1].deterministic,
    }
}

/// Checks that `model` learns, to the same weights on one replica and on two.
fn learns_and_repeats(registry: fn() -> Registry, model: Value) -> Outcome {
    let [one, two] =
        [1, 2].map(|replicas| train_on_digits(registry(), json!({"model": model, "device_count": replicas})));
    assert!(one.accuracy > 0.85, "{}", one.accuracy);
    assert!(one.tensors == two.tensors);
    one
}

#[test]
fn a_model_and_an_operation_of_ones_own_learn_and_repeat() {
    assert!(learns_and_repeats(own_model::registry, json!({"type": "gated", "width": 96})).deterministic);
    let layers = json!([{"type": "linear", "width": 256}, "squareplus", "linear"]);
    learns_and_repeats(own_model::registry, json!({"type": "graph", "layers": layers}));
}

#[test]
fn a_composite_without_a_kernel_learns_and_repeats() {
    let layers =
        json!([{"type": "linear", "width": 128}, {"type": "group_norm", "groups": 4}, "relu", "linear"]);
    assert!(
        learns_and_repeats(engine_cli::registry, json!({"type": "graph", "layers": layers})).deterministic
    );
}

#[test]
#[cfg(feature = "dfdx")]
fn a_dfdx_module_learns_and_repeats_on_one_machine_and_promises_no_more() {
    let outcome = learns_and_repeats(dfdx_model::registry, json!("digit_reader"));
    assert!(!outcome.deterministic);
    assert!(outcome.tensors["1.running_var"].iter().all(|&variance| variance > 0.0 && variance != 1.0));
}
