//! An update does not depend on how it is cut into batches and shards.

use super::plugins::{registry, run_with};
use super::*;

#[test]
fn batches_of_24_four_at_a_time_agree_with_batches_of_96() {
    // Each dataset has 130 examples, so an epoch ends with a window of 34: a whole batch and a short one.
    let weighted = json!({"type": "cross_entropy", "class_weights": [0.2, 3], "label_smoothing": 0.1});
    let cases = [
        ("tokens", json!("auto"), json!([])),
        ("masks", json!([weighted, "dice"]), json!([])),
        ("images", weighted, json!(["mixup"])),
    ];
    for (data, loss, augment) in cases {
        let sandbox = Sandbox::new();
        let [whole, pieces] = [(96, 1, 1), (24, 4, 16)].map(|(batch_size, grad_accum, shards)| {
            let model = train(json!({
                "model": if data == "images" { json!({
                    "type": "mlp",
                    "hidden": [6],
                }) } else { json!("small") },
                "optimizer": {"type": "sgd", "learning_rate": 0.5},
                "loss": loss,
                "train_dataloader": {"batch_size": batch_size, "augment": augment},
                "grad_accum": grad_accum,
                "shards": shards,
                "train_epochs": 3,
                "validation_split": "train",
            }));
            run_with(registry(), &sandbox, json!({"data": arrays(data), "model": model})).folder().to_owned()
        });
        assert_eq!(column(&whole, "loss").len(), 6);
        for name in ["loss", "grad_norm", "dice_loss"] {
            assert_close(&format!("{data}: {name}"), &column(&pieces, name), &column(&whole, name), 1e-5);
        }
        for (name, values) in tensors(&pieces) {
            assert_close(&format!("{data}: {name}"), &values, &tensors(&whole)[&name], 1e-5);
        }
    }
}

#[test]
fn batch_norm_survives_a_last_batch_of_one_example() {
    let model = train(
        json!({"model": {"type": "small", "batch_norm": true}, "train_dataloader": {"batch_size": 99}}),
    );
    let sandbox = with_table();
    let weights = tensors(super::plugins::run_on_table(&sandbox, model).folder());
    assert!(weights["norm.running_var"].iter().all(|variance| (0.5..2.0).contains(variance)), "{weights:?}");
}

#[test]
fn running_statistics_follow_the_batches_unless_they_are_frozen() {
    let sandbox = Sandbox::new();
    let trained = |changes| {
        let model = json!({
            "model": {"type": "small", "batch_norm": true},
            "optimizer": {"type": "adamw", "learning_rate": 0},
            "train_steps": 1,
        });
        let model = train(with(with(model, json!({"train_dataloader": {"batch_size": 199}})), changes));
        tensors(
            run_with(registry(), &sandbox, json!({"data": arrays("predicted-classes"), "model": model}))
                .folder(),
        )
    };
    let (inputs, moved) = (
        &tensors(&reference("predicted-classes.safetensors"))["x"],
        trained(json!({"shards": 4, "clip_grad_norm": 1e-3})),
    );
    let means: Vec<f64> =
        (0..4).map(|feature| inputs.iter().skip(feature).step_by(4).sum::<f64>() / 199.0).collect();
    let outputs = moved["first.weight"].chunks(4).zip(&moved["first.bias"]);
    let expected = outputs.map(|(row, bias)| {
        0.1 * (bias + row.iter().zip(&means).map(|(weight, mean)| weight * mean).sum::<f64>())
    });
    assert_close("the running mean", &moved["norm.running_mean"], &expected.collect::<Vec<_>>(), 1e-5);
    assert_eq!(trained(json!({"freeze": {"parameters": "norm"}}))["norm.running_mean"], [0.0; 8]);
}
