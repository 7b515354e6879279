//! What must hold wherever the shared cache is.

use engine_workspace::Digest;

use super::*;
use crate::scripts::random;
use crate::training::{eval, table, train, with_table};

pub fn trainer() -> Sandbox {
    let sandbox = with_table();
    let (model, score) = (train(json!({"train_steps": 40})), eval("model", json!({"split": "test"})));
    sandbox.pipeline(json!({"data": table("kind"), "model": model, "score": score}));
    sandbox
}

pub fn an_empty_workspace_computes_nothing_and_fetches_only_what_it_needs(remote: &impl Remote) {
    let (first, second) = (trainer(), trainer());
    let computed = remote.run(&first, &[]).fails(0, &["uploaded 3 results"]);
    let status = remote.engine(&second, &["status", "pipeline.json", "--json"]).succeeds();
    assert_eq!(status.statuses(), "data:cached model:cached score:cached");
    assert!(!second.path(".engine").exists());

    let fetched = remote.run(&second, &[]).succeeds();
    assert_eq!(fetched.statuses(), "data:cached model:cached score:cached");
    assert_eq!(
        (fetched.metrics("score"), &fetched.step("data")["path"]),
        (computed.metrics("score"), &Value::Null)
    );
    assert_eq!(std::fs::read_dir(second.path(".engine/results")).unwrap().count(), 2);
    second.engine(&["verify"]).succeeds();
    second.engine(&["path", "data"]).fails(1, &["left in a shared cache", "--remote"]);
    let path = remote.engine(&second, &["path", "data"]).succeeds().stdout;
    assert_eq!(
        path.rsplit_once("results").unwrap().1.trim(),
        computed.result("data").to_str().unwrap().rsplit_once("results").unwrap().1
    );
    second.engine(&["gc"]).succeeds();
    assert_eq!(second.run(&[]).statuses(), "data:cached model:cached score:cached");
}

pub fn a_longer_run_continues_from_a_state_that_another_machine_kept(remote: &impl Remote) {
    let (longer, sandboxes) = (["-o", "steps.model.train_steps=55"], [trainer(), trainer(), trainer()]);
    remote.run(&sandboxes[0], &[]).succeeds();
    let (continued, alone) =
        (remote.run(&sandboxes[1], &longer).succeeds(), sandboxes[2].run(&longer).succeeds());
    assert_eq!(
        (continued.statuses(), &continued.step("model")["updates_run"]),
        ("data:cached model:ran score:ran".into(), &json!(15))
    );
    let weights = |run: &Call| std::fs::read(run.result("model").join("model.safetensors")).unwrap();
    assert_eq!(weights(&continued), weights(&alone));
}

pub fn writers_at_once_leave_a_cache_that_agrees_with_itself(remote: &impl Remote) {
    let large = sh("yes | head -c 9000000 > out", json!({}));
    let steps = json!({"large": large, "dice": random(json!({})), "copy": copy_of("dice")});
    let writers = [colleague(&steps), colleague(&steps)];
    let runs =
        writers.each_ref().map(|writer| remote.start(writer, &[])).map(|run| Call::wait(run).succeeds());
    assert!(runs.iter().all(|run| !run.stderr.contains("warning")), "{runs:?}");
    let reader = colleague(&steps);
    let pulled = remote.engine(&reader, &["pull", "pipeline.json", "--json"]).succeeds();
    assert_eq!(pulled.statuses(), "large:cached dice:cached copy:cached");
    assert_eq!(pulled.text("copy", "out"), pulled.text("dice", "out"));
    assert!(runs.iter().any(|run| run.text("dice", "out") == pulled.text("dice", "out")));
    assert!(pulled.text("large", "out") == runs[0].text("large", "out"));
}

/// Each object in turn is deleted, cut short, or has a bit flipped. Returns the number of trials.
pub fn damage_is_noticed_and_repaired(remote: &impl Remote) -> usize {
    remote.run(&colleague(&chain()), &[]).succeeds();
    let mut reading_all = chain();
    let inputs = json!({"a": {"ref": "first"}, "b": {"ref": "second"}, "c": {"ref": "third"}});
    let script = r#"cat "$ENGINE_INPUT_A/out" "$ENGINE_INPUT_B/out" "$ENGINE_INPUT_C/out" > out"#;
    reading_all["all"] = sh(script, json!({"inputs": inputs, "cache_results": false}));
    let names = ["objects", "manifests", "keys"]
        .map(|folder| remote.list(folder).into_iter().map(move |name| format!("{folder}/{name}")));
    let mut trials = 0;
    for name in names.into_iter().flatten() {
        let good = remote.get(&name);
        let mut flipped = good.clone();
        flipped[good.len() / 2] ^= 1;
        for bad in [None, Some(&good[..good.len() / 2]), Some(&flipped)] {
            remote.set(&name, bad);
            let reader = colleague(&reading_all);
            let run = remote.run(&reader, &[]).succeeds();
            assert_eq!(run.text("all", "out"), "one\none\ntwo\none\ntwo\n", "{name}");
            let is_miss = bad.is_none() && name.starts_with("keys");
            assert!(is_miss || run.stderr.contains("is damaged"), "{name}: {run:?}");
            // A key holds the time that its step took.
            assert!(name.starts_with("keys") || remote.get(&name) == good, "{name} was not repaired");
            trials += 1;
        }
    }
    let pulled = remote.engine(&colleague(&chain()), &["pull", "pipeline.json", "--json"]).succeeds();
    assert_eq!(pulled.statuses(), "first:cached second:cached third:cached");
    assert_eq!(remote.get(&format!("objects/{}.0", Digest::of(b"one\n"))), b"one\n");
    trials
}

pub fn push_and_pull_move_results_and_read_only_writes_nothing(remote: &impl Remote) {
    let (first, second) = (colleague(&chain()), colleague(&chain()));
    remote.run(&first, &["--remote-read-only"]).succeeds();
    remote.engine(&first, &["push", "--remote-read-only"]).fails(2, &["read-only"]);
    assert_eq!(remote.list("keys").len() + remote.list("objects").len(), 0);
    let push = |arguments: &[&str]| {
        remote.engine(&first, &[&["push", "--json"], arguments].concat()).succeeds().json()["uploaded"]
            .clone()
    };
    let pull = || remote.engine(&second, &["pull", "pipeline.json", "--json"]).succeeds().statuses();
    assert_eq!(push(&["pipeline.json", "-s", "first"]), 1);
    assert_eq!(pull(), "first:cached second:pending third:skipped");
    assert_eq!([push(&["--all"]), push(&[])], [2, 0]);
    remote.set(&format!("objects/{}.0", Digest::of(b"one\n")), None);
    assert_eq!([push(&[]), push(&["--overwrite"])], [1, 3]);
    assert_eq!(pull(), "first:cached second:cached third:cached");
    assert_eq!(second.run(&[]).statuses(), "first:cached second:cached third:cached");
}
