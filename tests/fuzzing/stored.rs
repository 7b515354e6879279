//! What the engine stores itself. Checksums catch damage; these cases get past them, to the parsers behind.

use std::fs;
use std::path::{Component, Path};

use engine_core::{Digest, RunOptions, Shelf};
use engine_data::{Dataset, Preprocessing, Pretrained};
use engine_workspace::{Area, Depth, Health, Manifest};
use serde_json::{Value, json};

use super::{Draws, fuzz};
use crate::planner::Planner;

const WORDS: [&str; 10] =
    ["number", "text", "image", "target", "columns.bin", "empty_folders", "a/b", "..", "", "é"];

fn mutated_json(draws: &mut Draws, good: &[u8]) -> Vec<u8> {
    match draws.below(4) {
        0 => draws.bytes(good, &["\"", ",", "[", "{", "-"]),
        _ => draws.json(&serde_json::from_slice(good).unwrap(), &WORDS).to_string().into(),
    }
}

/// Runs the steps, with `data` before them, and gives the last one's record.
fn run(planner: &Planner, mut steps: Value) -> engine_workspace::StepRecord {
    steps["data"] = json!({"type": "data::table", "path": "table.csv", "target": "y"});
    let plan = planner.plan(json!({"steps": steps}).to_string().as_bytes(), &[], &[]).unwrap();
    plan.run(&RunOptions::default(), &mut |_| ()).unwrap().steps.pop().unwrap()
}

#[test]
fn manifests() {
    let planner = Planner::new();
    let (workspace, result) = (planner.workspace(), run(&planner, json!({})).result.unwrap());
    let (home, sound) = (workspace.path(Area::Results, result), workspace.manifest(result).unwrap());
    let good = serde_json::to_vec(&sound).unwrap();
    fuzz("manifests", 200, |draws| {
        let bytes = mutated_json(draws, &good);
        planner.sandbox.overwrite(home.join("manifest.json").to_str().unwrap(), &bytes);
        assert_eq!(workspace.manifest(result).is_ok(), bytes == good);
        // The files are whole, and so give the true manifest.
        let health = workspace.check(result, Depth::Content);
        assert!(matches!(health, Ok(Health::Sound(stored)) if stored.manifest == sound));
        let Some(manifest) = Manifest::from_bytes(&bytes, Digest::of(&bytes)) else { return false };
        let is_inside =
            |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        assert!(manifest.files.iter().all(|file| is_inside(&file.name)));
        assert_eq!(manifest.digest() == result, manifest == sound);
        assert_eq!(manifest.differences(&sound).is_empty(), manifest == sound);
        let name = *draws.pick(&WORDS);
        assert!(manifest.folder(name).is_none_or(|inner| inner.files.len() <= manifest.files.len()));
        true
    });
}

#[test]
fn dataset_descriptions() {
    let planner = Planner::new();
    let stored = planner.workspace().result_path(run(&planner, json!({})).result.unwrap());
    for name in ["columns.bin", "splits.bin"] {
        planner.sandbox.write(&format!("copy/{name}"), fs::read(stored.join(name)).unwrap());
    }
    let good = fs::read(stored.join("dataset.json")).unwrap();
    fuzz("dataset descriptions", 200, |draws| {
        let path = planner.sandbox.overwrite("copy/dataset.json", &mutated_json(draws, &good));
        let Ok(dataset) = Dataset::open(path.parent().unwrap()) else { return false };
        assert!(!dataset.describe().is_empty());
        dataset.split("train").and_then(|train| Preprocessing::fit(&train, &Pretrained::default())).is_ok()
    });
}

/// A run of 3 updates leaves its state, and one of 5 continues from a mutation of that.
#[test]
fn checkpoints() {
    let planner = Planner::new();
    let train = |updates: u64| {
        let model = json!({
            "type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [2]}, "optimizer": "adamw",
            "validation_split": "train", "validate_every": 1, "callbacks": ["ema", "early_stopping"],
            "device_count": 1, "train_steps": updates,
        });
        run(&planner, json!({"model": model}))
    };
    let (workspace, short) = (planner.workspace(), train(3));
    assert_eq!(short.error, None);
    let trunks: Vec<Digest> = workspace.entries(Area::States).unwrap();
    let shelf = Shelf::new(workspace.path(Area::States, trunks[0]));
    let name = shelf.names().unwrap().remove(0);
    let good = shelf.get(&name).unwrap().unwrap();
    let length = u64::from_le_bytes(*good.first_chunk().unwrap()) as usize;
    let (header, arrays) = (&good[8..][..length], &good[(8 + length).next_multiple_of(4)..]);
    let mut unbroken = None;
    fuzz("checkpoints", 12, |draws| {
        let mut bytes = if draws.below(3) == 0 { header.into() } else { mutated_json(draws, header) };
        bytes.splice(..0, (bytes.len() as u64).to_le_bytes());
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes.extend(arrays);
        shelf.clear().unwrap();
        shelf.put(&name, &if draws.below(4) == 0 { draws.bytes(&good, &WORDS) } else { bytes }).unwrap();
        let long = train(5);
        long.key.iter().for_each(|&key| _ = fs::remove_file(workspace.path(Area::Keys, key)));
        assert!(!long.error.as_ref().is_some_and(|error| error.contains("panicked")), "{:?}", long.error);
        let is_passed_over = long.counters["updates_run"] == 5 && long.error.is_none();
        assert!(!is_passed_over || *unbroken.get_or_insert(long.result) == long.result);
        !is_passed_over
    });
}
