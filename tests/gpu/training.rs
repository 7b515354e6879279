//! Training agrees with the CPU, and repeats.

use serde_json::{Value, json};

use crate::fixtures::{self, assert_close, images, lines, masks, prose, reviews, small, tensors, with};
use crate::sandbox::{Call, Sandbox};
use crate::{device, mlp, run};

/// Trains `model` for ten updates on each device, and compares the weights and all that was recorded.
#[track_caller]
pub fn agrees(sandbox: &Sandbox, mut steps: Value) -> Call {
    steps["cpu"] = with(steps["model"].clone(), json!({"device": "cpu"}));
    let call = run(sandbox, &steps, &[]).succeeds();
    assert_eq!(call.step("model")["updates_run"], 10);
    assert_ne!(call.step("model")["id"], call.step("cpu")["id"]);
    let [found, wanted] = ["model", "cpu"].map(|step| tensors(&call.result(step)));
    wanted.iter().for_each(|(name, wanted)| assert_close(name, &found[name], wanted, 1e-4));
    let [found, wanted] = ["model", "cpu"].map(|step| lines(&call.text(step, "history.jsonl")));
    assert_eq!(found.len(), wanted.len());
    for (found, wanted) in found.iter().zip(&wanted) {
        let mut compared = 0;
        for number in ["/loss", "/grad_norm", "/learning_rate", "/validation/loss"] {
            let [found, wanted] = [found, wanted].map(|line| line.pointer(number).and_then(Value::as_f64));
            assert_eq!(found.is_some(), wanted.is_some(), "{number}");
            let Some((found, wanted)) = found.zip(wanted) else { continue };
            compared += 1;
            assert!((found - wanted).abs() <= 1e-4 * wanted.max(1.0), "{number}: {found} against {wanted}");
        }
        assert!(compared > 0, "{wanted}");
    }
    call
}

/// It uses SGD, since Adam makes a whole step of a gradient that is only rounding error, as a key's bias has.
fn family(data: impl Fn(&Sandbox) -> Value, model: Value, fields: Value) {
    let sandbox = Sandbox::new();
    let usual = json!({
        "device": device(),
        "train_steps": 10,
        "shards": 1,
        "optimizer": {"type": "sgd", "learning_rate": 0.02, "momentum": 0.5},
        "clip_grad_norm": 1,
        "train_dataloader": {"batch_size": 8},
    });
    let mut steps = fixtures::steps(&data(&sandbox), model, with(usual, fields));
    agrees(&sandbox, steps.clone());
    if crate::is_xla() {
        let batch_size = 2 * steps["model"]["train_dataloader"]["batch_size"].as_u64().unwrap();
        steps["model"]["train_dataloader"]["batch_size"] = batch_size.into();
        steps["model"] = with(steps["model"].take(), json!({"shards": 2, "device_count": 2}));
        agrees(&sandbox, steps);
    }
}

#[test]
fn cnn() {
    let model = json!({"type": "cnn", "channels": [8], "hidden": [8], "batch_norm": true, "dropout": 0.1});
    let mixed = json!({"train_dataloader": {"batch_size": 8, "augment": ["flip", "mixup"]}});
    family(|sandbox| images(sandbox, 24), model, mixed);
}

#[test]
fn a_composite_without_a_kernel() {
    let layers = json!([{"type": "conv", "channels": 8}, {"type": "group_norm", "groups": 2}, "relu", "flatten", "linear"]);
    family(|sandbox| images(sandbox, 24), json!({"type": "graph", "layers": layers}), json!({}));
}

#[test]
#[ignore = "needs PyTorch"]
fn modules_of_pytorch() {
    let module = |name| json!({"type": "torch", "module": crate::sandbox::in_pytorch(name)});
    family(prose, module("Writer"), json!({}));
    family(reviews, module("Reader"), json!({}));
}

#[test]
fn resnet() {
    // Its last layers have one pixel, so batch norm needs more examples not to magnify rounding errors.
    let fields =
        json!({"train_dataloader": {"batch_size": 32}, "optimizer": {"type": "sgd", "learning_rate": 0.003}});
    family(|sandbox| images(sandbox, 64), json!({"type": "resnet", "width": 4}), fields);
}

#[test]
fn vit() {
    family(|sandbox| images(sandbox, 24), small("vit", json!({"patch": 4, "dropout": 0.1})), json!({}));
}

#[test]
fn unet() {
    let losses = json!({"loss": ["cross_entropy", "dice"]});
    family(|sandbox| masks(sandbox, 24), json!({"type": "unet", "channels": [4, 8]}), losses);
}

#[test]
fn graph() {
    let model =
        json!({"type": "graph", "layers": [{"type": "conv", "channels": 4}, "gelu", "mean", "linear"]});
    family(|sandbox| images(sandbox, 24), model, json!({}));
}

#[test]
fn gpt() {
    family(prose, small("gpt", json!({"dropout": 0.1})), json!({}));
}

#[test]
fn llama() {
    family(prose, small("llama", json!({"key_heads": 1})), json!({}));
}

#[test]
fn bert() {
    family(reviews, small("bert", json!({"dropout": 0.1})), json!({}));
}

#[test]
fn an_mlp_with_each_optimizer() {
    let group =
        |parameters: &str, optimizer: Value| json!({"parameters": parameters, "optimizer": optimizer});
    let rate = |name: &str| json!({"type": name, "learning_rate": 0.01, "weight_decay": 0.1});
    let groups = [
        group("layers.0.weight", rate("lamb")),
        group("layers.0.bias", with(rate("rmsprop"), json!({"momentum": 0.5, "centered": true}))),
        group("layers.1.weight", rate("adam")),
    ];
    let others = [group("layers.0", rate("rmsprop_tf"))];
    for fields in [
        json!({"parameter_groups": groups, "clip_grad_value": 0.05, "lr_scheduler": "cosine"}),
        json!({"freeze": {"parameters": "layers.0", "until": 4}}),
        json!({"parameter_groups": others, "callbacks": "ema", "validation_split": "test", "grad_accum": 2, "shards": 3}),
    ] {
        let sandbox = Sandbox::new();
        agrees(&sandbox, mlp(&sandbox, fields));
    }
}

#[test]
fn a_longer_run_continues_a_shorter_one() {
    let sandbox = Sandbox::new();
    let steps = mlp(&sandbox, json!({"callbacks": "ema"}));
    run(&sandbox, &steps, &["-o", "steps.model.train_steps=4"]).succeeds();
    let continued = run(&sandbox, &steps, &[]).succeeds();
    let whole = run(&sandbox, &steps, &["--force", "model"]).succeeds();
    assert_eq!([&continued, &whole].map(|call| call.step("model")["updates_run"].clone()), [6, 10]);
    assert_eq!(continued.digest("model"), whole.digest("model"));
}

#[test]
fn half_precision_learns_and_skips_the_updates_that_overflow() {
    let sandbox = Sandbox::new();
    let scale = json!({"type": "dynamic", "initial": 1e7, "max": 1e7});
    let mut steps = mlp(&sandbox, json!({"precision": "fp16", "loss_scale": scale, "train_steps": 60}));
    steps["cpu"] = with(steps["model"].clone(), json!({"device": "cpu"}));
    let call = run(&sandbox, &steps, &[]).succeeds();
    let [found, wanted] = ["model", "cpu"].map(|step| call.metrics(step));
    assert!((1..10).contains(&found["overflows"].as_u64().unwrap()), "{found}");
    let [found, wanted] = [found, wanted].map(|metrics| metrics["train_loss"].as_f64().unwrap());
    assert!(found < 0.4 && (found - wanted).abs() < 0.05, "{found} against {wanted}");
}
