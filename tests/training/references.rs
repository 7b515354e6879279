//! Agreement with PyTorch, timm, optax and scikit-learn. The scripts are in `tests/reference`.

use super::*;

#[test]
fn fifty_updates_agree_with_pytorch_for_each_optimizer_and_loss() {
    let cases = read_json(reference("training.json"));
    let mut steps = json!({});
    for (name, case) in cases.as_object().unwrap() {
        let data = case["data"].as_str().unwrap();
        let fixed = json!({
            "dataset": {"ref": format!("data-{data}")},
            "init": reference(case["settings"]["init"].as_str().unwrap()),
            "train_dataloader": {"batch_size": 16, "shuffle": false},
            "train_steps": 50,
            "shards": 3,
        });
        steps[format!("data-{data}")] = arrays(data);
        steps[name] = with(train(case["settings"].clone()), fixed);
    }
    let sandbox = Sandbox::new();
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    for (name, case) in cases.as_object().unwrap() {
        let model = call.result(name);
        for measure in ["loss", "grad_norm"] {
            assert_close(
                &format!("{name}: {measure}"),
                &column(&model, measure),
                &numbers(&case[measure]),
                1e-4,
            );
        }
        for (tensor, values) in tensors(&model) {
            assert_close(&format!("{name}: {tensor}"), &values, &numbers(&case["weights"][&tensor]), 1e-4);
        }
    }
    assert!(
        column(&call.result("plateau"), "learning_rate")[49] < 0.02,
        "the plateau must drop to be tested"
    );
}

#[test]
fn each_schedule_agrees_with_optax_or_pytorch() {
    let cases = read_json(reference("schedules.json"));
    let mut steps = json!({"data": arrays("classes")});
    for (index, case) in cases.as_array().unwrap().iter().enumerate() {
        let settings = json!({
            "lr_scheduler": case["schedule"],
            "train_steps": 50,
            "train_dataloader": {"batch_size": 16},
        });
        steps[format!("case{index}")] = train(settings);
    }
    let sandbox = Sandbox::new();
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    for (index, case) in cases.as_array().unwrap().iter().enumerate() {
        let factors: Vec<f64> = column(&call.result(&format!("case{index}")), "learning_rate")
            .iter()
            .map(|rate| rate / 0.02)
            .collect();
        assert_close(&case["schedule"].to_string(), &factors, &numbers(&case["factors"]), 1e-6);
    }
}

#[test]
fn metrics_agree_with_scikit_learn_for_any_batch_size() {
    let by_class = json!([
        "accuracy",
        "precision",
        "recall",
        {"type": "f1", "per_class": true},
        "dice",
        "mean_iou",
        "roc_auc",
    ]);
    let of_classes = json!(["perplexity", "bits_per_token", {"type": "top_k", "k": 2}, "confusion_matrix"]);
    let all =
        [&by_class, &of_classes].into_iter().flat_map(|list| list.as_array().unwrap().clone()).collect();
    let expected = read_json(reference("metrics.json"));
    for (data, metrics) in [("classes", all), ("labels", by_class), ("values", json!("auto"))] {
        let linear = json!({
            "model": {"type": "mlp", "hidden": []},
            "init": reference("identity.safetensors"),
            "train_steps": 0,
        });
        let score = |size: usize| {
            eval("model", json!({"split": "train", "metrics": metrics, "dataloader": {"batch_size": size}}))
        };
        let steps = json!({
            "data": arrays(&format!("predicted-{data}")),
            "model": train(linear),
            "whole": score(512),
            "pieces": score(7),
        });
        let sandbox = Sandbox::new();
        let call = sandbox.pipeline(steps).run(&[]).succeeds();
        for ours in [call.metrics("whole"), call.metrics("pieces")] {
            assert_eq!(ours["count"], 199);
            assert_has(&ours, &expected[data], data);
        }
    }
}

#[track_caller]
fn assert_has(ours: &Value, expected: &Value, place: &str) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| assert_has(&ours[name], field, &format!("{place}.{name}")))
        }
        Value::Number(number) => {
            assert_close(place, &[ours.as_f64().unwrap_or(f64::NAN)], &[number.as_f64().unwrap()], 1e-5)
        }
        _ => assert_eq!(ours, expected, "{place}"),
    }
}
