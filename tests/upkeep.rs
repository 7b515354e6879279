//! `verify`, `rm` and `gc`, and the records that they go by.

mod memory;
mod names;
mod records;
mod states;

use serde_json::json;

use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::{copy_of, gated, overwrite, random, sh};
use crate::training::{table, train, with_table};

/// Three runs, each with a result of 1 MB of its own and one that they share. The first is named.
fn history() -> (Sandbox, [Call; 3]) {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"shared": sh("echo 1 > out", json!({})), "own": sh("yes $N | head -c 1000000 > out", json!({}))}));
    let run = |n: &str, more: &[&str]| {
        sandbox.run(&[&["-o", &format!("steps.own.env.N=n{n}")], more].concat()).succeeds()
    };
    let runs = [run("0", &["-n", "paper"]), run("1", &[]), run("2", &[])];
    (sandbox, runs)
}

fn surviving(runs: &[Call; 3]) -> [bool; 3] {
    assert!(runs[0].result("shared").exists());
    runs.each_ref().map(|run| run.result("own").exists())
}

#[test]
fn gc_drops_the_oldest_unnamed_runs_and_only_what_they_alone_use() {
    let (sandbox, runs) = history();
    let gc = |arguments: &[&str]| sandbox.engine(&[&["gc", "--json"], arguments].concat()).succeeds().json();
    assert_eq!([gc(&[]), gc(&["--older-than", "1d"])].map(|cleaned| cleaned["results"].clone()), [0, 0]);
    let foreseen = gc(&["--max-size", "2.5MB", "--dry-run"]);
    assert_eq!((&foreseen["runs"], surviving(&runs)), (&json!([runs[1].json()["run"]]), [true; 3]));
    assert_eq!(foreseen["bytes_freed"].as_u64().unwrap() / 100_000, 10);
    assert_eq!(gc(&["--max-size", "2.5MB"])["bytes_freed"], foreseen["bytes_freed"]);
    assert_eq!(surviving(&runs), [true, false, true]);
    gc(&["--older-than", "0s"]);
    assert_eq!(surviving(&runs), [true, false, false]);
    assert_eq!(std::fs::read_dir(sandbox.path(".engine/objects")).unwrap().count(), 2);
    sandbox.engine(&["verify"]).succeeds();
    sandbox.engine(&["gc", "--older-than", "soon"]).fails(2, &["30d"]);
}

#[test]
fn gc_keeps_what_a_live_run_uses_and_what_a_killed_one_finished() {
    let sandbox = Sandbox::new();
    let slow = gated(&sandbox.path(""), ":", json!({"inputs": {"from": {"ref": "a"}}}));
    let mut run = sandbox.pipeline(json!({"a": sh("echo 1 > out", json!({})), "slow": slow})).start(&[]);
    wait_until("the second step starts", || sandbox.path("started").exists());
    assert_eq!(sandbox.engine(&["gc", "--max-size", "0", "--json"]).json()["bytes_freed"], 0);
    run.kill().unwrap();
    run.wait().unwrap();
    sandbox.write("go", "").engine(&["gc"]).succeeds();
    assert_eq!(std::fs::read_dir(sandbox.path(".engine/tmp")).unwrap().count(), 0);
    assert_eq!(sandbox.run(&[]).statuses(), "a:cached slow:ran");
}

#[test]
fn rm_removes_runs_and_results_but_guards_named_ones() {
    let (sandbox, runs) = history();
    sandbox.engine(&["rm", "own", "absent"]).fails(2, &["unknown step `absent`"]);
    sandbox.engine(&["rm", "shared"]).fails(2, &["the run `paper` uses this result"]);
    assert_eq!(surviving(&runs), [true; 3]);
    sandbox.engine(&["rm", "own"]).succeeds();
    sandbox.engine(&["path", "own"]).fails(1, &["it was deleted"]);
    sandbox.engine(&["rm", "paper"]).succeeds();
    assert_eq!(surviving(&runs), [false, true, false]);
    sandbox.engine(&["info", "paper"]).fails(2, &["unknown run"]);
}

#[test]
fn verify_names_the_damaged_file() {
    let (sandbox, runs) = history();
    assert_eq!(
        sandbox.engine(&["verify", "--json"]).succeeds().json(),
        json!({"ok": true, "checked": 4, "problems": []})
    );
    overwrite(&runs[1].result("own").join("out"), b"x");
    assert!(sandbox.engine(&["verify"]).fails(1, &[]).stdout.contains("`out` differs"));
    sandbox.engine(&["verify", "paper", "own"]).succeeds();
}

#[test]
fn verify_rerun_compares_bytes_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let before =
        sandbox.pipeline(json!({"dice": random(json!({})), "copy": copy_of("dice")})).run(&[]).succeeds();
    sandbox.engine(&["verify", "--rerun", "copy"]).fails(0, &["copy: running"]);
    assert!(
        sandbox
            .engine(&["verify", "--rerun", "dice"])
            .fails(1, &[])
            .stdout
            .starts_with("dice: `out` differs\n")
    );
    assert_eq!(sandbox.engine(&["runs", "--json"]).json()["total"], 1);
    assert_eq!(sandbox.run(&[]).result("dice"), before.result("dice"));
    sandbox
        .pipeline(json!({"dice": sh(":", json!({}))}))
        .engine(&["verify", "--rerun", "dice"])
        .fails(2, &["no longer describe"]);
}

#[test]
fn removing_a_forced_run_leaves_no_key_without_its_result() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"dice": random(json!({}))})).run(&[]).succeeds();
    sandbox.run(&["--force", "dice", "-n", "forced"]).succeeds();
    sandbox.engine(&["rm", "forced"]).succeeds();
    sandbox.engine(&["verify"]).succeeds();
    assert_eq!(sandbox.run(&[]).statuses(), "dice:cached");
}

#[test]
fn removing_a_replaced_result_leaves_the_one_that_replaced_it() {
    let sandbox = Sandbox::new();
    let old = sandbox.pipeline(json!({"dice": random(json!({}))})).run(&[]).succeeds();
    let new = sandbox.run(&["--force", "dice"]).succeeds();
    sandbox.engine(&["rm", &format!("{}/dice", old.json()["run"].as_str().unwrap())]).succeeds();
    assert!(!old.result("dice").exists());
    assert_eq!(sandbox.run(&[]).result("dice"), new.result("dice"));
}

fn trainer() -> Sandbox {
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({"train_steps": 10}))}));
    sandbox
}

#[test]
fn a_named_run_keeps_the_states_of_a_model_that_it_found_cached() {
    for removal in [&["gc", "--older-than", "0s"][..], &["rm", "RUN"]] {
        let sandbox = trainer();
        let first = sandbox.run(&[]).succeeds().json()["run"].as_str().unwrap().to_owned();
        sandbox.run(&["-n", "kept"]).succeeds();
        sandbox
            .engine(&Vec::from_iter(removal.iter().map(|&word| if word == "RUN" { &first } else { word })))
            .succeeds();
        assert_eq!(sandbox.run(&["-o", "steps.model.train_steps=15"]).step("model")["updates_run"], 5);
    }
}

#[test]
fn neither_an_uncacheable_step_nor_a_check_leaves_states() {
    let sandbox = trainer();
    let left = || {
        ["states", "checkpoints"]
            .map(|area| std::fs::read_dir(sandbox.path(".engine").join(area)).unwrap().count())
    };
    sandbox.run(&["-o", "steps.model.cache_results=false"]).succeeds();
    assert_eq!(left(), [0, 0]);
    sandbox.run(&[]).succeeds();
    let stamp = || engine_workspace::Listing::of(&sandbox.path(".engine/states"), None).unwrap().stamp();
    let before = stamp();
    sandbox.engine(&["verify", "--rerun", "model"]).succeeds();
    assert_eq!((stamp(), left()), (before, [1, 0]));
}
