//! Pipelines, their references, overrides and split expressions.

use serde_json::{Value, json};

use super::fuzz;
use crate::planner::{Planner, varied_pipeline};

const NAMES: [&str; 32] = [
    "ref",
    "key",
    "run",
    "type",
    "sweep",
    "grid",
    "sample",
    "data",
    "mixed",
    "model",
    "score",
    "best",
    "optimizer",
    "learning_rate",
    "seed",
    "input",
    "path",
    "train",
    "auto",
    "print",
    "metrics.json",
    "step_resources",
    "$content",
    "step_extra_dependencies",
    "table.csv",
    "0",
    "1",
    ".",
    "..",
    "",
    "[",
    "é",
];

/// Plans everything and identifies only a step of its own, so no input that a mutation names is read or fetched.
fn is_accepted(planner: &Planner, pipeline: &[u8], overrides: &[String]) -> bool {
    let own = r#"steps.unrelated={"type": "print", "input": 1}"#.to_owned();
    planner.plan(pipeline, &[overrides, &[own]].concat(), &["unrelated".into()]).is_ok()
}

#[test]
fn pipelines() {
    let (planner, good) = (Planner::new(), varied_pipeline());
    let syntax =
        ["\"", "{", "}", "[", "]", ",", ":", "//", "/*", "\n", "\r", "\\ud800", "é", "\u{feff}", "\t"];
    fuzz("pipelines", 150, |draws| match draws.below(4) {
        0 => is_accepted(&planner, &draws.bytes(format!("{good:#}").as_bytes(), &syntax), &[]),
        _ => is_accepted(&planner, draws.json(&good, &NAMES).to_string().as_bytes(), &[]),
    });
}

#[test]
fn references() {
    let (planner, good) = (Planner::new(), varied_pipeline());
    let places = [
        "mixed/input",
        "model/dataset",
        "model/seed",
        "score/model",
        "best/from",
        "best/keep",
        "say/input",
        "data/path",
    ];
    fuzz("references", 100, |draws| {
        let (mut pipeline, step) =
            (good.clone(), *draws.pick(&["data", "mixed", "model", "score", "best", "say"]));
        let reference =
            draws.pick(&[json!({"ref": step}), json!({"type": "ref", "ref": step, "key": "a.0"})]).clone();
        let reference = if draws.below(3) == 0 { reference } else { draws.json(&reference, &NAMES) };
        *pipeline["steps"].pointer_mut(&format!("/{}", draws.pick(&places))).unwrap() = reference;
        is_accepted(&planner, pipeline.to_string().as_bytes(), &[])
    });
}

#[test]
fn overrides() {
    let (planner, good) = (Planner::new(), varied_pipeline().to_string());
    let starts =
        ["steps.", "steps.model.", "steps.model.sweep.", "steps.model.optimizer.", "steps.say.input.", ""];
    fuzz("overrides", 150, |draws| {
        let overrides = Vec::from_iter((0..=draws.below(2)).map(|_| {
            let start = *draws.pick(&starts);
            let path = start.to_owned()
                + &Vec::from_iter((0..=draws.below(3)).map(|_| *draws.pick(&NAMES))).join(".");
            let fields = [
                "steps.say.input",
                "steps.model.seed",
                "steps.model.sweep.seed",
                "steps.model.model.hidden.1",
            ];
            let path = if draws.below(2) == 0 { path } else { draws.pick(&fields).to_string() };
            let value = draws.value(&NAMES);
            let text = if draws.below(4) == 0 {
                json!({path: value}).to_string()
            } else {
                format!("{path}={value}")
            };
            let damaged = draws.bytes(text.as_bytes(), &[".", "=", "{", "\"", "é", "\n"]);
            if draws.below(4) == 0 { String::from_utf8_lossy(&damaged).into() } else { text }
        }));
        is_accepted(&planner, good.as_bytes(), &overrides)
    });
}

#[test]
fn split_expressions() {
    let planner = Planner::new();
    let pieces =
        ["train", "test", "[", "]", ":", "%", "-", "+", "7", "0.5", "9223372036854775808", " ", "é", "nan"];
    fuzz("split expressions", 100, |draws| {
        let expression: Value = match draws.below(2) {
            0 => format!("train[{}:{}]", draws.phrase(&pieces[5..], 2), draws.phrase(&pieces[5..], 2)).into(),
            _ => String::from_utf8_lossy(&draws.bytes(b"train[:80%] + test[-2:]", &pieces)).into(),
        };
        let data = json!({"type": "data::table", "path": "table.csv", "splits": {"train": 0.5, "test": 0.5}});
        let remix =
            json!({"type": "dataset_remix", "input": {"ref": "data"}, "new_splits": {"new": expression}});
        is_accepted(&planner, json!({"steps": {"data": data, "remix": remix}}).to_string().as_bytes(), &[])
    });
}
