//! The `train` and `eval` steps.

mod accumulation;
#[cfg(not(feature = "gpu"))]
mod adapters;
#[cfg(unix)]
mod browser;
mod diagnosis;
mod extending;
mod leaks;
mod mistakes;
mod own_tasks;
pub mod plugins;
mod preprocessing;
mod ranks;
mod references;
mod reports;
mod results;
pub mod resuming;
mod reuse;
mod same_bytes;
mod stages;
mod tasks;
mod tensorboard;
mod watching;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use engine_formats::safetensors::Reader;
use engine_train::nn::Key;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, repository};

/// A file that the scripts in `tests/reference` made.
fn reference(name: &str) -> PathBuf {
    repository().join("tests/reference/training").join(name)
}

/// A sandbox with `table.csv`: 200 rows whose `kind` and `price` follow from three numbers, with noise.
pub fn with_table() -> Sandbox {
    let rows = (0..200).map(|row| {
        let [a, b, c, noise] = [0, 1, 2, 3].map(|column| Key::new(row).normal(column));
        let kind =
            ["low", "middle", "high"][usize::from(a + b + noise > -0.7) + usize::from(a + b + noise > 0.7)];
        format!("{a:.3},{b:.3},{c:.3},{kind},{:.1}\n", 5000.0 + 800.0 * (a - c) + 100.0 * noise)
    });
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", "a,b,c,kind,price\n".to_owned() + &rows.collect::<String>());
    sandbox
}

/// The step that reads `table.csv` to predict `kind` or `price`, in splits of 100, 50 and 50 rows.
pub fn table(target: &str) -> Value {
    let (other, splits) = (
        if target == "kind" { "price" } else { "kind" },
        json!({"train": 0.5, "validation": 0.25, "test": 0.25}),
    );
    json!({"type": "data::table", "path": "table.csv", "target": target, "drop": [other], "splits": splits})
}

fn arrays(name: &str) -> Value {
    json!({
        "type": "data::arrays",
        "path": reference(&format!("{name}.safetensors")),
        "multi_label": name.ends_with("labels"),
    })
}

/// `base` with the fields of `changes`.
fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

/// A small training step on the step `data`, with some fields changed.
pub fn train(changes: Value) -> Value {
    let (model, optimizer) =
        (json!({"type": "mlp", "hidden": [6]}), json!({"type": "adamw", "learning_rate": 0.02}));
    with(
        json!({"type": "train", "dataset": {"ref": "data"}, "model": model, "optimizer": optimizer}),
        changes,
    )
}

/// The step that scores `model` on `data`.
pub fn eval(model: &str, changes: Value) -> Value {
    with(json!({"type": "eval", "model": {"ref": model}, "dataset": {"ref": "data"}}), changes)
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn read_lines(path: impl AsRef<Path>) -> Vec<Value> {
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// One number of each update in a model's history.
fn column(model: &Path, name: &str) -> Vec<f64> {
    read_lines(model.join("history.jsonl")).iter().filter_map(|line| line[name].as_f64()).collect()
}

/// Each validation in a model's history, with the updates before it.
fn validations(model: &Path) -> Vec<(u64, Value)> {
    let lines =
        read_lines(model.join("history.jsonl")).into_iter().filter(|line| line["validation"].is_object());
    lines.map(|line| (line["step"].as_u64().unwrap(), line["validation"].clone())).collect()
}

/// The tensors of a file, or of a model's folder.
fn tensors(path: &Path) -> BTreeMap<String, Vec<f64>> {
    let file =
        Reader::open(&if path.is_dir() { path.join("model.safetensors") } else { path.to_owned() }).unwrap();
    let values = |name: &str| file.floats(name).unwrap().iter().map(|&value| value.into()).collect();
    file.names().into_iter().map(|name| (name.clone(), values(&name))).collect()
}

fn numbers(list: &Value) -> Vec<f64> {
    serde_json::from_value(list.clone()).unwrap()
}

#[track_caller]
fn assert_close(what: &str, ours: &[f64], theirs: &[f64], tolerance: f64) {
    assert_eq!(ours.len(), theirs.len(), "{what}");
    for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
        assert!((ours - theirs).abs() <= tolerance, "{what}, number {index}: {ours} against {theirs}");
    }
}
