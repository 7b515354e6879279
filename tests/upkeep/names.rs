//! A name protects a run from its start.

use serde_json::json;

use crate::sandbox::{Sandbox, wait_until};
use crate::scripts::{gated, sh};
use crate::training::{table, train, with_table};

#[test]
fn a_named_run_that_is_killed_keeps_its_checkpoints() {
    let sandbox = with_table();
    let model = train(json!({"train_steps": 100_000_000, "lr_scheduler": "cosine", "checkpoint_every": 20}));
    let mut run = sandbox.pipeline(json!({"data": table("kind"), "model": model})).start(&["-n", "precious"]);
    let checkpoints = || {
        let shelves = sandbox.path(".engine/checkpoints").read_dir().into_iter().flatten().flatten();
        shelves.flat_map(|shelf| engine_workspace::durable::list(&shelf.path()).unwrap()).count()
    };
    wait_until("there is a checkpoint", || checkpoints() > 0);
    assert_eq!(sandbox.engine(&["info", "precious", "--json"]).succeeds().json()["state"], "running");
    run.kill().unwrap();
    run.wait().unwrap();
    let before = checkpoints();
    sandbox.engine(&["gc", "--older-than", "0s", "--max-size", "0"]).succeeds();
    assert_eq!(checkpoints(), before);
    sandbox.engine(&["path", "precious/model"]).fails(1, &["it was killed before it ended"]);
    sandbox.engine(&["rm", "precious"]).succeeds();
    assert_eq!(checkpoints(), 0);
}

#[test]
fn attempts_at_a_name_are_all_kept_until_one_succeeds() {
    let sandbox = Sandbox::new();
    let last = gated(
        &sandbox.path(""),
        r#"[ "$(cat "$ENGINE_INPUT_FROM/out")" != failed ]"#,
        json!({"inputs": {"from": {"ref": "first"}}}),
    );
    sandbox.pipeline(json!({"first": sh(r#"echo "$WORD" > out"#, json!({})), "last": last}));
    let start = |word: &str| sandbox.start(&["-n", "paper", "-o", &format!("steps.first.env.WORD={word}")]);
    let finish = |word: &str| crate::sandbox::Call::wait(start(word));
    let left = || {
        sandbox.engine(&["gc", "--older-than", "0s"]).succeeds();
        let results = sandbox.path(".engine/results").read_dir().unwrap().flatten();
        let mut words =
            Vec::from_iter(results.flat_map(|it| std::fs::read_to_string(it.path().join("files/out"))));
        words.sort();
        let holder = sandbox.engine(&["path", "paper/first"]).succeeds().stdout;
        let held = std::fs::read_to_string(format!("{}/out", holder.trim())).unwrap();
        format!("{} of {}", held.trim(), words.concat().trim().replace('\n', " "))
    };
    sandbox.write("go", "");
    finish("good").succeeds();
    finish("failed").fails(1, &[]);
    assert_eq!(left(), "good of failed good");

    ["go", "started"].iter().for_each(|file| std::fs::remove_file(sandbox.path(file)).unwrap());
    let mut run = start("killed");
    wait_until("the last step starts", || sandbox.path("started").exists());
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(left(), "good of failed good killed");
    let listed = sandbox.engine(&["runs", "--named"]).stdout;
    assert_eq!((listed.lines().count(), listed.matches(" (paper)").count()), (4, 2), "{listed}");

    sandbox.write("go", "");
    finish("better").succeeds();
    assert_eq!(left(), "better of better");
}
