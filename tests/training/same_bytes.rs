//! The weights depend on the pipeline alone.

use engine_core::Digest;
use engine_train::nn::kernels::InstructionSet;

use super::*;
use crate::sandbox::Call;

#[test]
fn weights_are_the_pinned_bytes_for_any_replicas_and_instruction_set() {
    // Wide enough that kernels and sweeps are split among threads. The last batch of an epoch has 4 rows.
    let step = |shards: usize| {
        train(json!({
            "model": {"type": "mlp", "hidden": [300, 70], "dropout": 0.1},
            "lr_scheduler": {"type": "cosine", "warmup_steps": 2},
            "train_dataloader": {"batch_size": 48},
            "train_epochs": 2,
            "clip_grad_norm": 0.5,
            "validation_split": "validation",
            "shards": shards,
        }))
    };
    let steps = json!({
        "data": table("kind"),
        "one": step(1),
        "eight": step(8),
        "score": eval("eight", json!({"dataloader": {"batch_size": 9}})),
    });
    let on_replicas = [1, 2, 3, 8].map(|replicas| (replicas, ""));
    let on_instruction_sets = InstructionSet::available().into_iter().map(|set| (2, set.name()));
    let mut first_folders = None;
    for (replicas, instruction_set) in on_replicas.into_iter().chain(on_instruction_sets) {
        let (sandbox, counts) =
            (with_table(), json!({"steps.one.device_count": replicas, "steps.eight.device_count": replicas}));
        let mut command = sandbox.pipeline(steps.clone()).command(&[
            "run",
            "pipeline.json",
            "--json",
            "-j",
            "1",
            "-o",
            &counts.to_string(),
        ]);
        let call = Call::of(command.env("ENGINE_SIMD", instruction_set)).succeeds();
        let digests = ["one", "eight"].map(|step| {
            format!("{:.16}", Digest::of_file(&call.result(step).join("model.safetensors")).unwrap())
        });
        assert_eq!(
            digests,
            ["676496858148b254", "53e4fe59ae918ed6"],
            "on {replicas} replicas with `{instruction_set}`"
        );

        let folders = ["one", "eight", "score"].map(|step| call.digest(step));
        assert_eq!(first_folders.get_or_insert(folders.clone()), &folders);
    }
}

#[test]
fn only_what_can_change_the_result_reruns_it() {
    let sandbox = with_table();
    sandbox.pipeline(
        json!({"data": table("kind"), "model": train(json!({})), "score": eval("model", json!({}))}),
    );
    assert_eq!(sandbox.run(&[]).succeeds().statuses(), "data:ran model:ran score:ran");
    let outside_the_id = json!({
        "device_count": 3, "log_every": 1, "checkpoint_every": 2, "keep_checkpoints": 1, "stall_timeout": 5,
        "callbacks": ["parameter_statistics"],
    });
    let spelled_out = json!({
        "train_epochs": 1,
        "seed": 42,
        "select": "last",
        "lr_scheduler": "constant",
        "shards": "auto",
        "grad_accum": 1,
        "precision": "f32",
        "device": "cpu",
        "train_split": "train",
        "validation_split": null,
        "val_metric_name": "loss",
        "train_dataloader": {"batch_size": 32},
        "optimizer": {"type": "adamw", "learning_rate": 0.02, "weight_decay": 0.01},
    });
    for same in [outside_the_id, spelled_out] {
        sandbox.pipeline(
            json!({"data": table("kind"), "renamed": train(same), "score": eval("renamed", json!({}))}),
        );
        assert_eq!(sandbox.run(&[]).succeeds().statuses(), "data:cached renamed:cached score:cached");
    }
    let faster = sandbox.run(&["-o", "steps.renamed.optimizer.learning_rate=0.05"]);
    assert_eq!(faster.succeeds().statuses(), "data:cached renamed:ran score:ran");

    let text = std::fs::read_to_string(sandbox.path("table.csv")).unwrap();
    sandbox.write("table.csv", text.replacen("low", "high", 1));
    assert_eq!(sandbox.run(&[]).succeeds().statuses(), "data:ran renamed:ran score:ran");
}
