//! Each family, with all that is random or shared switched on, on any replicas and instruction set.

use serde_json::{Value, json};

use super::fixtures::{images, masks, prose, reviews, small, steps};
use crate::sandbox::{Call, Sandbox};

/// Three shards, each with enough examples for batch norm.
const BATCH: usize = 96;

fn repeats(data: impl Fn(&Sandbox) -> Value, model: Value, augment: Value) {
    let sandbox = Sandbox::new();
    let fields = json!({"shards": 3, "clip_grad_norm": 1, "train_dataloader": {"batch_size": BATCH, "augment": augment}});
    sandbox.pipeline(steps(&data(&sandbox), model, fields));
    let weights = |(replicas, instruction_set): (usize, Option<&str>)| {
        let replicas = format!("steps.model.device_count={replicas}");
        let mut command =
            sandbox.command(&["run", "pipeline.json", "--json", "--force", "model", "-o", &replicas]);
        let call = Call::of(command.envs(instruction_set.map(|name| ("ENGINE_SIMD", name)))).succeeds();
        assert_eq!(call.step("model")["updates_run"], 3);
        assert!(call.text("model", "model.json").contains(r#""shards": 3"#));
        std::fs::read(call.result("model").join("model.safetensors")).unwrap()
    };
    let first = weights((1, None));
    let avx2 = cfg!(target_arch = "x86_64").then_some("avx2");
    for machine in [(2, None), (3, None), (3, avx2), (2, Some("scalar"))] {
        assert!(weights(machine) == first, "{machine:?}");
    }
}

fn of_images(model: Value) {
    repeats(
        |sandbox| images(sandbox, 110),
        model,
        json!(["flip", "random_resized_crop", "color_jitter", "mixup"]),
    );
}

#[test]
fn cnn() {
    of_images(json!({"type": "cnn", "channels": [8, 16], "hidden": [8], "batch_norm": true, "dropout": 0.1}));
}

#[test]
fn resnet() {
    of_images(json!({"type": "resnet", "width": 4, "dropout": 0.1}));
}

#[test]
fn vit() {
    of_images(small("vit", json!({"patch": 4, "dropout": 0.1})));
}

#[test]
fn graph() {
    let block =
        json!([{"type": "conv", "channels": 4}, "batch_norm", "gelu", {"type": "dropout", "rate": 0.1}]);
    of_images(
        json!({"type": "graph", "layers": [{"type": "repeat", "times": 2, "layers": block}, "mean", "linear"]}),
    );
}

#[test]
fn unet() {
    let model = json!({"type": "unet", "channels": [4, 8], "dropout": 0.1});
    repeats(|sandbox| masks(sandbox, 110), model, json!(["flip", "padded_crop", "cutmix"]));
}

#[test]
fn gpt() {
    repeats(prose, small("gpt", json!({"dropout": 0.1})), json!([]));
}

#[test]
fn llama() {
    repeats(prose, small("llama", json!({"key_heads": 1, "dropout": 0.1})), json!([]));
}

#[test]
fn bert() {
    repeats(reviews, small("bert", json!({"dropout": 0.1})), json!([]));
}
