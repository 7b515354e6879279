//! `engine tensorboard`.

use super::reports::{Background, endless};
use super::*;
use crate::sandbox::wait_until;

/// Exports, and returns the files that are up to date.
fn export(sandbox: &Sandbox, arguments: &[&str]) -> Vec<PathBuf> {
    let call = sandbox.engine(&[&["tensorboard", "--json"], arguments].concat()).succeeds();
    call.json()["files"].as_array().unwrap().iter().map(|file| sandbox.path(file.as_str().unwrap())).collect()
}

#[test]
fn a_second_export_adds_nothing_and_a_name_that_moves_on_takes_its_folder_along() {
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({}))}));
    sandbox.run(&["-s", "data"]).succeeds();
    sandbox.engine(&["tensorboard"]).fails(2, &["no step of these runs has a training history"]);
    sandbox.run(&["-n", "first"]).succeeds();
    let files = export(&sandbox, &[]);
    assert_eq!(
        Vec::from_iter(files.iter().flat_map(|file| file.parent())),
        [sandbox.path("tensorboard/first/model")]
    );
    let bytes = std::fs::read(&files[0]).unwrap();
    assert_eq!(std::fs::read(&export(&sandbox, &[])[0]).unwrap(), bytes);

    sandbox.write("tensorboard/first/model/events.out.tfevents.1.theirs", "");
    sandbox.run(&["-n", "first", "-o", "steps.model.seed=1"]).succeeds();
    assert!(export(&sandbox, &["first"])[0] != files[0] && std::fs::read(&files[0]).unwrap().is_empty());
    assert!(sandbox.path("tensorboard/first/model/events.out.tfevents.1.theirs").exists());
}

#[test]
#[ignore = "needs Python with tensorboard"]
fn tensorboard_reads_the_whole_of_a_continued_run() {
    let sandbox = with_table();
    let model = train(json!({
        "train_steps": 20,
        "validation_split": "validation",
        "callbacks": "parameter_statistics",
        "sweep": {"seed": [1, 2]},
    }));
    sandbox.pipeline(json!({"data": table("kind"), "model": model, "score": eval("model", json!({}))}));
    sandbox.run(&[]).succeeds();
    let run = sandbox.run(&["-n", "longer", "-o", "steps.model.train_steps=45"]).succeeds();
    assert_eq!(run.step("model[seed=2]")["updates_run"], 25);
    assert_eq!(export(&sandbox, &["longer"]).len(), 2);
    let results = ["model[seed=2]", "score[seed=2]"].map(|step| run.result(step).display().to_string());
    sandbox
        .python("tests/reference/events.py", &["finished", "longer/model[seed=2]", &results[0], &results[1]]);
}

#[test]
#[ignore = "needs Python with tensorboard"]
fn the_best_weights_have_a_histogram_among_later_snapshots() {
    let model = train(json!({
        "optimizer": {"type": "sgd", "learning_rate": 0},
        "train_steps": 9,
        "validation_split": "test",
        "select": "best",
        "callbacks": {"type": "snapshots", "every": 3},
    }));
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind"), "model": model})).run(&["-n", "mine"]).succeeds();
    export(&sandbox, &[]);
    assert_eq!(
        sandbox.python("tests/reference/events.py", &["histograms", "mine/model"]).trim(),
        "[3, 4, 6, 9]"
    );
}

#[test]
#[ignore = "needs Python with tensorboard"]
fn an_open_tensorboard_moves_on_to_the_run_that_takes_a_name() {
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({"train_steps": 5}))}));
    sandbox.run(&["-n", "mine"]).succeeds();
    export(&sandbox, &["mine"]);
    sandbox.run(&["-n", "mine", "-o", "steps.model.train_steps=3"]).succeeds();
    sandbox.python("tests/reference/events.py", &["replaced", "mine/model", env!("CARGO_BIN_EXE_engine")]);
}

#[test]
#[ignore = "needs Python with tensorboard"]
fn tensorboard_reads_a_run_that_is_followed() {
    let sandbox = with_table();
    let _follower = Background(sandbox.command(&["tensorboard", "--follow"]).spawn().unwrap());
    let _run = Background(endless(&sandbox).start(&["-n", "live"]));
    wait_until("the run has a folder", || sandbox.path("tensorboard/live/model").exists());
    sandbox.python("tests/reference/events.py", &["growing", "live/model"]);
}
