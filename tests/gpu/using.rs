//! Scoring, predicting and generating on either device, wherever the model was trained.

use serde_json::{Value, json};

use crate::fixtures::{self, assert_close, lines, prose, small, with};
use crate::sandbox::Sandbox;
use crate::{device, engine, mlp, run};

/// Adds a step for each device, named `PREFIX_cpu` and `PREFIX_gpu`.
fn on_both(steps: &mut Value, prefix: &str, step: Value) {
    for (name, device) in [("cpu", "cpu"), ("gpu", device())] {
        steps[format!("{prefix}_{name}")] =
            with(step.clone(), json!({"model": {"ref": "model"}, "device": device}));
    }
}

#[test]
fn scores_and_predictions_agree() {
    let sandbox = Sandbox::new();
    let mut steps = mlp(&sandbox, json!({}));
    on_both(
        &mut steps,
        "eval",
        json!({"type": "eval", "dataset": {"ref": "data"}, "dataloader": {"batch_size": 3}}),
    );
    on_both(&mut steps, "predict", json!({"type": "predict", "input": "table.csv", "format": "jsonl"}));
    let call = run(&sandbox, &steps, &[]).succeeds();
    let numbers = |objects: Vec<Value>| {
        let values = objects.iter().flat_map(|object| object.as_object().unwrap().values());
        Vec::from_iter(values.filter_map(Value::as_f64).map(|number| number as f32))
    };
    let [found, wanted] = ["eval_gpu", "eval_cpu"].map(|step| numbers(vec![call.metrics(step)]));
    assert_close("metrics", &found, &wanted, 1e-5);
    let [found, wanted] = ["predict_gpu", "predict_cpu"].map(|step| call.text(step, "predictions.jsonl"));
    assert_close("predictions", &numbers(lines(&found)), &numbers(lines(&wanted)), 1e-5);
    assert!(numbers(lines(&found)).len() >= 100);
    assert_eq!(
        engine(&sandbox, &["predict", "model", "table.csv", &format!("--{}", device()), "--jsonl"], &[])
            .succeeds()
            .stdout,
        found
    );
}

#[test]
fn generated_text_agrees() {
    for model in [small("gpt", json!({})), small("llama", json!({"key_heads": 1}))] {
        let sandbox = Sandbox::new();
        // Hardly trained and far from smooth, so that each token depends on all those before it.
        let wild = json!({"train_steps": 1, "optimizer": {"type": "adamw", "learning_rate": 0.5}});
        let mut steps = fixtures::steps(&prose(&sandbox), model, wild);
        on_both(&mut steps, "text", json!({"type": "generate", "prompt": "a bad film", "tokens": 20}));
        let call = run(&sandbox, &steps, &[]).succeeds();
        assert_eq!(call.metrics("text_gpu")["tokens"], 20);
        assert_eq!(call.text("text_gpu", "generated.txt"), call.text("text_cpu", "generated.txt"));
    }
}
