//! Help, the reference pages and the JSON Schema, which all come from doc comments.

use std::collections::BTreeMap;
use std::fs;

use super::*;

fn pages(folder: &Path) -> BTreeMap<String, String> {
    let page = |entry: fs::DirEntry| {
        (entry.file_name().display().to_string(), fs::read_to_string(entry.path()).unwrap())
    };
    fs::read_dir(folder).unwrap().flatten().map(page).collect()
}

#[test]
fn help_describes_commands_types_and_families() {
    let sandbox = Sandbox::new();
    for (topic, words) in [
        ("", &["Commands:", "data::table", "adamw"][..]),
        (
            "train",
            &["optimizer: optimizer (required)", "seed: integer (default 42)", "freeze.until", "`best`: "],
        ),
        ("adamw", &["learning_rate: number (default 0.001)", "(default [0.9, 0.999])"]),
        ("table", &["data::table (step)", "delimiter"]),
        ("predict", &["Usage: engine predict", "predict (step)"]),
        ("losses", &["huber"]),
        ("step", &["cache_results", "sweep"]),
        ("linear", &["linear (layer)", "linear (schedule)"]),
    ] {
        let text =
            sandbox.engine(&format!("help {topic}").split_whitespace().collect::<Vec<_>>()).succeeds().stdout;
        words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in:\n{text}"));
    }
    let types = sandbox.engine(&["help", "schedule", "linear", "--json"]).succeeds().json()["types"].take();
    assert!(types[0]["family"] == "schedule" && types[1].is_null(), "{types}");
    sandbox.engine(&["help", "trian"]).fails(2, &["did you mean `train`"]);
}

#[test]
fn the_reference_is_current_and_explains_everything() {
    let sandbox = Sandbox::new();
    sandbox.engine(&["help", "--markdown", "pages"]).succeeds();
    let written = pages(&sandbox.path("pages"));
    for (name, page) in &written {
        let bare: Vec<&str> = page.lines().filter(|line| line.ends_with("|  |")).collect();
        assert!(
            bare.is_empty() && !page.contains("`\n\n\n"),
            "doc comments are missing in {name}: {bare:#?}"
        );
    }
    let is_current = written == pages(&repository().join("docs/reference"));
    assert!(is_current, "run `target/debug/engine help --markdown docs/reference`");
}

#[test]
#[ignore = "needs Python with jsonschema, and ../shared"]
fn a_validator_agrees_with_the_engine() {
    let train = |changes: Value| {
        let mut step = json!({"type": "train", "dataset": {"ref": "data"}, "optimizer": "sgd"});
        step["model"] = json!({"type": "mlp", "hidden": [4]});
        step.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let data = json!({"type": "data::table", "path": "table.csv", "target": "y", "size": 8});
        json!({"$schema": "schema.json", "steps": {"data": data, "model": step}})
    };
    let value = json!({"ref": "data", "key": "rows"});
    let sound = [
        json!({"optimizer": {"type": "adamw", "learning_rate": value}, "seed": value}),
        json!({"model": {"type": "cnn"}, "sweep": {"model.channels": [[4], [8]]}}),
        json!({"parameter_groups": [{"parameters": "head", "optimizer": {"momentum": 0.5}}]}),
        json!({"model": {"type": "graph", "layers": ["relu", {"type": "linear", "name": "a", "from": "0"}]}}),
        json!({"train_dataloader": {"augment": ["flip"]}, "loss": ["mse", "l1"], "checkpoint_every": {"epochs": 1}}),
        json!({"cache_results": false, "step_resources": {"memory": "1GB"}, "step_metadata": [1], "shards": "auto"}),
    ];
    let wrong = [
        json!({"type": "trian"}),
        json!({"train_step": 1}),
        json!({"seed": "one"}),
        json!({"seed": -1}),
        json!({"dataset": "data"}),
        json!({"precision": "f8"}),
        json!({"model": "cnn"}),
        json!({"model": {"hidden": [4]}}),
        json!({"model": {"type": "cnn"}}),
        json!({"optimizer": {"type": "sgd", "betas": [0.9, 0.99]}}),
        json!({"optimizer": {"type": "sgd", "cache_results": false}}),
        json!({"optimizer": {"type": "sgd", "momentun": 0.9}, "sweep": {"seed": [1]}}),
        json!({"train_dataloader": {"batch": 4}}),
        json!({"freeze": {"parameters": "head", "untill": 5}}),
        json!({"model": {"type": "graph", "layers": [{"type": "linear", "widht": 3}]}}),
    ];
    let sandbox = Sandbox::new();
    sandbox
        .write("table.csv", "a,y\n1,2\n")
        .write("schema.json", sandbox.engine(&["schema"]).succeeds().stdout);
    let mut cases = Vec::new();
    for (index, changes) in sound.iter().chain(&wrong).enumerate() {
        let (name, is_sound) = (format!("{index}.json"), index < sound.len());
        let status = sandbox.write(&name, train(changes.clone()).to_string()).engine(&["status", &name]);
        assert_eq!(status.code == Some(0), is_sound, "{changes}: {status:?}");
        cases.push((sandbox.path(&name), is_sound));
    }
    for folder in ["examples", "../shared/pipelines"] {
        let files = fs::read_dir(repository().join(folder)).unwrap().flatten().map(|entry| entry.path());
        let is_pipeline = |path: &Path| fs::read_to_string(path).is_ok_and(|text| text.contains("\"steps\""));
        cases.extend(files.filter(|path| is_pipeline(path)).map(|path| (path, true)));
    }
    let mut validator = python();
    validator.arg(repository().join("tests/reference/validate.py")).arg(sandbox.path("schema.json"));
    let verdicts = Call::of(validator.args(cases.iter().map(|(path, _)| path))).succeeds().json();
    for (index, (path, is_sound)) in cases.iter().enumerate() {
        assert_eq!(
            verdicts[index].is_null(),
            *is_sound,
            "{}: {}",
            fs::read_to_string(path).unwrap(),
            verdicts[index]
        );
    }
}
