//! What is in a trained model's folder, and which weights they are.

use engine_data::Dataset;

use super::*;

#[test]
fn the_digits_example_reaches_its_accuracy() {
    let (sandbox, pipeline) = (Sandbox::new(), repository().join("examples/digits.json"));
    let call = sandbox.engine(&["run", pipeline.to_str().unwrap(), "--json"]).succeeds();
    assert!(call.metrics("score")["accuracy"].as_f64().unwrap() >= 0.96, "{}", call.metrics("score"));
}

#[test]
fn the_folder_has_weights_in_pytorchs_layout_a_description_and_a_history() {
    let sandbox = with_table();
    let model = train(json!({"train_steps": 10, "validation_split": "validation"}));
    let call = sandbox
        .pipeline(json!({
            "data": table("kind"),
            "model": model,
            "score": eval("model", json!({"split": "validation"})),
        }))
        .run(&[])
        .succeeds();
    let folder = call.result("model");
    let file = Reader::open(&folder.join("model.safetensors")).unwrap();
    assert_eq!(file.names(), ["layers.0.bias", "layers.0.weight", "layers.1.bias", "layers.1.weight"]);
    assert_eq!(file.shape("layers.0.weight").unwrap(), [6, 3]);

    let description = read_json(folder.join("model.json"));
    assert_eq!(
        (&description["architecture"]["type"], &description["labels"]),
        (&json!("mlp"), &json!(["high", "low", "middle"]))
    );
    let first = &read_lines(folder.join("history.jsonl"))[0];
    assert_eq!(
        Vec::from_iter(first.as_object().unwrap().keys()),
        ["step", "loss", "learning_rate", "grad_norm", "accuracy"]
    );
    assert_eq!((&first["step"], call.step("model")["updates_run"].as_u64()), (&json!(1), Some(10)));

    // An epoch has 4 updates, and the last update is validated too.
    let (steps, reports): (Vec<_>, Vec<_>) = validations(&folder).into_iter().unzip();
    assert_eq!(steps, [4, 8, 10]);
    assert_eq!(reports[2], call.metrics("score"));
    assert_eq!(call.metrics("model")["val_accuracy"], reports[2]["accuracy"]);
}

#[test]
fn regression_is_scored_in_the_datas_units() {
    let sandbox = with_table();
    let steps = json!({
        "data": table("price"),
        "model": train(json!({"train_epochs": 40})),
        "score": eval("model", json!({})),
    });
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    let [loss, rmse, r2] = ["loss", "rmse", "r2"].map(|name| call.metrics("score")[name].as_f64().unwrap());
    let prices =
        Dataset::open(&call.result("data")).unwrap().split("train").unwrap().numbers("price").unwrap();
    assert_close("the error", &[rmse], &[loss.sqrt() * prices.std(0.0)], 0.01);
    assert!(r2 > 0.95);
}

#[test]
fn early_stopping_keeps_the_weights_of_the_best_validation() {
    for (metric, minimize) in [("loss", None), ("f1", None), ("accuracy", Some(true))] {
        let model = train(json!({
            "model": {"type": "mlp", "hidden": [64]},
            "train_epochs": 300,
            "validation_split": "validation",
            "val_metric_name": metric,
            "minimize_val_metric": minimize,
            "callbacks": [{"type": "early_stopping", "patience": 3}, {"type": "ema", "decay": 0.5}],
        }));
        let sandbox = with_table();
        let steps = json!({
            "data": table("kind"),
            "model": model,
            "score": eval("model", json!({"split": "validation"})),
        });
        let call = sandbox.pipeline(steps).run(&[]).fails(0, &["has not improved in 3"]);
        let (reports, sign) = (validations(&call.result("model")), if metric == "f1" { -1.0 } else { 1.0 });
        let cost = |index: &usize| sign * reports[*index].1[metric].as_f64().unwrap();
        let best = (0..reports.len()).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap();
        assert_eq!(reports.len(), best + 4);
        assert_eq!(call.metrics("model")["best_step"], reports[best].0);
        assert_eq!(call.metrics("score"), reports[best].1);
    }
}

#[test]
fn limited_validation_scores_one_fixed_sample() {
    let still = json!({"type": "sgd", "learning_rate": 0});
    let model = train(json!({
        "optimizer": still,
        "train_dataloader": {"batch_size": 10},
        "validation_split": "test",
        "validation_steps": 2,
        "validate_every": 3,
    }));
    let sandbox = with_table();
    let reports = validations(
        &sandbox.pipeline(json!({"data": table("kind"), "model": model})).run(&[]).succeeds().result("model"),
    );
    assert_eq!(reports.len(), 4);
    assert!(reports.iter().all(|(_, report)| report["count"] == 20 && *report == reports[0].1));
}

#[test]
fn snapshots_are_averaged_and_scored() {
    let average = |fields| with(json!({"type": "average_snapshots", "model": {"ref": "model"}}), fields);
    let sandbox = with_table();
    sandbox.pipeline(json!({
        "data": table("kind"),
        "model": train(json!({
            "train_steps": 14,
            "callbacks": {"type": "snapshots", "keep": 3},
            "validation_split": "test",
        })),
        "plain": average(json!({})),
        "moving": average(json!({"last": 2, "decay": 0.25})),
        "score": eval("plain", json!({})),
        "each": eval("model", json!({"type": "eval_snapshots"})),
    }));
    let call = sandbox.run(&[]).succeeds();
    let snapshots =
        [8, 12, 14].map(|step| tensors(&call.result("model").join(format!("snapshots/{step}.safetensors"))));
    for (step, shares) in [("plain", [1.0 / 3.0; 3]), ("moving", [0.0, 0.25, 0.75])] {
        for (name, values) in tensors(&call.result(step)) {
            let expected = (0..values.len()).map(|index| {
                snapshots.iter().zip(shares).map(|(snapshot, share)| snapshot[&name][index] * share).sum()
            });
            assert_close(step, &values, &expected.collect::<Vec<_>>(), 1e-6);
        }
    }
    let validated = validations(&call.result("model"))
        .into_iter()
        .skip(1)
        .map(|(step, report)| with(json!({"step": step}), report));
    assert_eq!(read_lines(call.result("each").join("snapshots.jsonl")), validated.collect::<Vec<_>>());
    sandbox.run(&["-o", "steps.moving.last=4"]).fails(1, &["only 3 snapshots"]);
}

#[test]
fn half_precision_follows_single_and_skips_updates_that_overflow() {
    let step = |changes| {
        train(with(json!({"train_steps": 30, "optimizer": {"type": "sgd", "learning_rate": 0.1}}), changes))
    };
    let scaled = |scale| step(json!({"precision": "fp16", "loss_scale": scale}));
    let sandbox = with_table();
    sandbox.pipeline(json!({
        "data": table("kind"),
        "single": step(json!({})),
        "bf16": step(json!({"precision": "bf16"})),
        "stepped": scaled(json!({"type": "stepped", "initial": 16, "every": 10, "max": 32})),
        "dynamic": scaled(json!({"initial": 16_777_216, "every": 8})),
        "too_large": scaled(json!({"type": "fixed", "initial": 1e12})),
    }));
    let call = sandbox.run(&[]).fails(1, &["30 of 30 updates overflowed"]);
    let history = |step, name| column(&call.result(step), name);
    for (step, tolerance) in [("bf16", 2e-2), ("stepped", 5e-3)] {
        assert_ne!(history(step, "loss"), history("single", "loss"));
        assert_close(step, &history(step, "loss"), &history("single", "loss"), tolerance);
    }
    assert_eq!(history("stepped", "loss_scale"), [vec![16.0; 10], vec![32.0; 20]].concat());
    assert_eq!(call.step("too_large")["status"], "failed");

    let (scales, overflows) = (history("dynamic", "loss_scale"), history("dynamic", "overflows"));
    assert_eq!((scales[1], overflows[0]), (8_388_608.0, 1.0));
    assert!(scales.windows(2).any(|pair| pair[1] == 2.0 * pair[0]), "{scales:?}");
    assert_eq!(call.metrics("dynamic")["overflows"].as_f64(), overflows.last().copied());
}

#[test]
fn early_stopping_picks_the_best_by_its_own_metric_and_direction() {
    let stopping = json!({"type": "early_stopping", "metric": "accuracy", "minimize": true});
    let (sandbox, model) = (with_table(), train(json!({"validation_split": "train", "callbacks": stopping})));
    sandbox.pipeline(json!({"data": table("kind"), "model": model})).run(&[]).succeeds();
    let with_metric = |name| sandbox.run(&["-o", &format!("steps.model.val_metric_name={name}")]).statuses();
    assert_eq!(["accuracy", "loss"].map(with_metric), ["data:cached model:cached", "data:cached model:ran"]);
}

#[test]
fn a_metric_that_is_never_defined_cannot_pick_the_best_unnoticed() {
    let sandbox = with_table();
    sandbox.write("alike.csv", "a,b,c,kind,price\n1,2,3,low,1\n3,2,1,low,1\n");
    let data =
        with(table("kind"), json!({"path": {"train": "table.csv", "test": "alike.csv"}, "splits": {}}));
    let best = json!({"validation_split": "test", "metrics": "roc_auc", "val_metric_name": "roc_auc", "select": "best"});
    sandbox.pipeline(json!({"data": data, "model": train(best)}));
    sandbox.run(&[]).fails(0, &["`roc_auc` was undefined in every validation"]);
}

#[test]
fn a_model_whose_validation_is_not_finite_is_not_kept() {
    let settings = json!({"optimizer": {"type": "sgd", "learning_rate": 1e30}, "train_steps": 1, "validation_split": "train"});
    with_table()
        .pipeline(json!({"data": table("kind"), "model": train(settings)}))
        .run(&[])
        .fails(1, &["after update 1"]);
}

#[test]
fn a_learning_rate_can_come_from_another_step() {
    let sandbox = with_table();
    let model = |rate| train(json!({"optimizer": {"type": "sgd", "learning_rate": rate}}));
    sandbox.pipeline(json!({
        "data": table("kind"),
        "search": crate::scripts::sh(r#"echo '{"rate": 0.25}' > metrics.json"#, json!({})),
        "model": model(json!({"ref": "search", "key": "rate"})),
    }));
    assert_eq!(column(&sandbox.run(&[]).succeeds().result("model"), "learning_rate")[0], 0.25);
}

#[test]
fn moments_are_not_handed_to_another_kind_of_optimizer() {
    let next = json!({"optimizer": "rmsprop_tf", "init": {"ref": "first"}, "init_optimizer": true});
    let first = json!({"optimizer": "adamw", "save_optimizer": true});
    let steps = json!({"data": table("kind"), "first": train(first), "next": train(next)});
    with_table().pipeline(steps).run(&[]).fails(1, &["with `adam`", "the same kind of optimizer"]);
}
