//! Training under Open MPI's `mpirun`. `.ci/cluster` runs these.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::models::fixtures::{images, prose, small, steps, with};
use crate::sandbox::{Call, Sandbox, repository, wait_until};
use crate::training::resuming::checkpoints;
use crate::training::{table, train, with_table};

/// `launcher OPTIONS engine run pipeline.json --json -w WORKSPACE`.
fn launch(sandbox: &Sandbox, launcher: &str, options: &[&str], workspace: &str) -> Command {
    let mut command = sandbox.program(launcher, options);
    // Calls of `mpirun` that share a temporary folder race to make and remove one folder in it.
    command.env("TMPDIR", sandbox.path(""));
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]);
    command.args([env!("CARGO_BIN_EXE_engine"), "run", "pipeline.json", "--json", "-w", workspace]);
    command
}

fn mpirun(sandbox: &Sandbox, ranks: usize, workspace: &str) -> Command {
    let options =
        ["-n", &ranks.to_string(), "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"];
    launch(sandbox, "mpirun", &options, workspace)
}

/// A sandbox whose pipeline trains an MLP, a CNN with batch norm and a GPT, each on 8 shards.
fn three_models() -> Sandbox {
    let sandbox = with_table();
    let model = |data: &str, model: Value, batch_size: usize| {
        let fields = json!({
            "dataset": {"ref": data},
            "shards": 8,
            "train_dataloader": {"batch_size": batch_size},
            "train_steps": 5,
            "clip_grad_norm": 1,
            "validation_split": "train",
        });
        steps(&Value::Null, model, fields)["model"].take()
    };
    let cnn =
        json!({"type": "cnn", "channels": [16, 32], "hidden": [40], "batch_norm": true, "dropout": 0.1});
    sandbox.pipeline(json!({
        "table": table("kind"),
        "images": images(&sandbox, 300),
        "text": prose(&sandbox),
        "mlp": model("table", json!({"type": "mlp", "hidden": [400, 400], "dropout": 0.1}), 48),
        "cnn": model("images", cnn, 256),
        "gpt": model("text", small("gpt", json!({"width": 32, "dropout": 0.1})), 16),
    }));
    sandbox
}

#[track_caller]
fn assert_same_models(spread: &Call, threads: &Call) {
    for step in ["mlp", "cnn", "gpt"] {
        assert_eq!(spread.step(step)["updates_run"], 5);
        assert!(spread.text(step, "model.json").contains(r#""shards": 8"#));
        assert_eq!(spread.digest(step), threads.digest(step), "{step}");
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn models_are_the_same_bytes_on_one_to_four_ranks_as_on_threads() {
    let sandbox = three_models();
    let threads = sandbox.run(&[]).succeeds();
    for ranks in 1..=4 {
        let spread = Call::of(&mut mpirun(&sandbox, ranks, &ranks.to_string())).succeeds();
        assert_same_models(&spread, &threads);
        let said = spread.stderr.matches(&format!("trained on {ranks} ranks")).count();
        assert_eq!(said, if ranks > 1 { 3 } else { 0 }, "{}", spread.stderr);
    }
    let again = Call::of(&mut mpirun(&sandbox, 2, "4")).succeeds();
    assert!(!again.statuses().contains("ran"));
}

#[test]
#[ignore = "needs Open MPI and PyTorch"]
fn a_pytorch_module_is_the_same_bytes_on_ranks() {
    let (sandbox, python) = (Sandbox::new(), crate::sandbox::python());
    let model = json!({"type": "torch", "module": crate::sandbox::in_pytorch("Writer")});
    sandbox.pipeline(steps(&prose(&sandbox), model, json!({"shards": 4})));
    let [one, three] = [1, 3].map(|ranks| {
        Call::of(mpirun(&sandbox, ranks, &ranks.to_string()).env("ENGINE_PYTHON", python.get_program()))
            .succeeds()
    });
    assert!(three.stderr.contains("trained on 3 ranks"), "{}", three.stderr);
    assert_eq!(three.digest("model"), one.digest("model"));
}

#[test]
#[ignore = "needs Open MPI and network namespaces"]
fn two_hosts_give_the_same_bytes_and_their_link_carries_what_was_counted() {
    let (sandbox, script) = (three_models(), repository().join("tests/mpi/two_hosts.sh"));
    let spread = Call::of(&mut launch(&sandbox, script.to_str().unwrap(), &[], "spread")).succeeds();
    assert_same_models(&spread, &sandbox.run(&[]).succeeds());

    // Of two ranks, each sends half a gradient and half the weights. The first weights go over once more.
    let size = |step| std::fs::metadata(spread.result(step).join("model.safetensors")).unwrap().len() as f64;
    let counted = |step| spread.step(step)["bytes_sent"].as_f64().unwrap();
    assert!((1.0..1.1).contains(&(counted("mlp") / 5.0 / size("mlp"))), "{}", counted("mlp"));
    let expected: f64 = ["mlp", "cnn", "gpt"].map(|step| counted(step) + size(step)).iter().sum();
    let sent: f64 = std::fs::read_to_string(sandbox.path("sent")).unwrap().trim().parse().unwrap();
    assert!((1.0..1.2).contains(&(sent / expected)), "{sent} against {expected}");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_killed_rank_ends_the_job_and_other_ranks_finish_it_with_the_same_bytes() {
    const UPDATES: u64 = 3000;
    let model = json!({"type": "mlp", "hidden": [64, 64], "dropout": 0.1});
    let step = train(json!({"model": model, "shards": 8, "train_steps": UPDATES, "lr_scheduler": "cosine"}));
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind"), "model": with(step, json!({"callbacks": "ema"}))}));
    for (ranks, victim) in [(3, 2), (4, 0)] {
        let newest = || checkpoints(&sandbox.path("spread/checkpoints")).pop();
        let mut command = mpirun(&sandbox, ranks, "spread");
        let (before, job) =
            (newest(), command.args(["-o", "steps.model.checkpoint_every=5"]).spawn().unwrap());
        wait_until("a checkpoint is written", || newest() > before);
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id())).unwrap();
        let killed = Instant::now();
        let victim = children.split_whitespace().nth(victim).unwrap();
        Call::of(&mut sandbox.program("sh", &["-c", &format!("kill -KILL {victim}")])).succeeds();
        assert_ne!(Call::wait(job).code, Some(0));
        assert!(killed.elapsed() < Duration::from_secs(60), "the other ranks must not be left waiting");
    }
    let finished = Call::of(&mut mpirun(&sandbox, 2, "spread")).fails(0, &["continuing from the checkpoint"]);
    assert!(finished.step("model")["updates_run"].as_u64().unwrap() < UPDATES);
    assert_eq!(finished.digest("model"), sandbox.run(&[]).succeeds().digest("model"));
}

#[test]
#[ignore = "needs Open MPI"]
fn ranks_beyond_the_shards_stay_idle_and_a_mistake_is_told_once() {
    let sandbox = with_table();
    let [one, two] = [1, 2].map(|shards| train(json!({"shards": shards})));
    sandbox.pipeline(json!({"data": table("kind"), "one": one, "two": two}));
    let notices =
        ["one: 2 of 3 ranks stay idle", "two: 1 of 3 ranks stay idle", "`shards`", "trained on 2 ranks"];
    let (spread, threads) =
        (Call::of(&mut mpirun(&sandbox, 3, "spread")).fails(0, &notices), sandbox.run(&[]));
    ["one", "two"].iter().for_each(|step| assert_eq!(spread.digest(step), threads.digest(step)));

    let wrong = Call::of(mpirun(&sandbox, 3, "spread").args(["-o", "steps.one.sed=1"])).fails(2, &[]);
    assert_eq!(wrong.stderr.matches("unknown field `sed`").count(), 1, "{}", wrong.stderr);
}
