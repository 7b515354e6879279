//! Bad settings, and runs that go wrong.

use super::*;

fn refused(code: i32, cases: Value) {
    let sandbox = with_table();
    for case in cases.as_array().unwrap() {
        let words: Vec<&str> =
            case.as_array().unwrap()[1..].iter().map(|word| word.as_str().unwrap()).collect();
        let call = sandbox
            .pipeline(json!({"data": table("kind"), "model": train(case[0].clone())}))
            .run(&[])
            .fails(code, &words);
        assert!(
            code == 2 || call.step("model")["path"].is_null() && call.step("model")["updates_run"] == 0,
            "{call:?}"
        );
    }
}

#[test]
fn what_the_pipeline_shows_is_refused_before_any_step_runs() {
    refused(
        2,
        json!([
            [{"metrics": ["f1", {"type": "f1", "per_class": true}]}, "`f1` is listed twice"],
            [
                {"optimizer": {"type": "adamw", "learning_rat": 1}},
                "did you mean `learning_rate`?",
                "pipeline.json:",
            ],
            [{"optimizer": "adamv"}, "did you mean `adam"],
            [{"optimizer": {"type": "adam", "betas": [0.9, 1]}}, "below 1, not 1"],
            [{"optimizer": {"type": "sgd", "learning_rate": -1}}, "0 or more"],
            [{"optimizer": {"type": "sgd", "nesterov": true}}, "needs a `momentum`"],
            [
                {"parameter_groups": [{"parameters": "head", "optimizer": {"momentum": 0.9}}]},
                "unknown field `momentum`",
            ],
            [{"model": {"type": "mlp", "hidden": [0]}}, "pipeline.json:"],
            [{"model": {"type": "mlp", "hidden": [4], "dropout": 1}}, "below 1"],
            [{"train_step": 5}, "did you mean `train_steps`?"],
            [{"train_steps": 5, "train_epochs": 2}, "contradict"],
            [{"train_epochs": 0}, "above 0"],
            [{"train_split": "trian"}, "did you mean `train`?"],
            [{"validation_split": ["test", "valdation"]}, "did you mean `validation`?"],
            [{"validation_split": ["test", "test"]}, "listed twice"],
            [{"validation_split": "test", "val_metric_name": "acuracy"}, "did you mean `accuracy`?"],
            [{"validation_split": "test", "val_metric_name": "roc_auc"}, "list it in `metrics`"],
            [
                {"validation_split": "test", "callbacks": {"type": "early_stopping", "metric": "los"}},
                "did you mean `loss`?",
            ],
            [{"metrics": ["f2"]}, "did you mean `f1`?"],
            [{"train_metrics": "confusion_matrix"}, "one number"],
            [{"validate_every": 5}, "`validate_every` needs validation"],
            [{"select": "best"}, "needs validation"],
            [{"callbacks": ["early_stopping"]}, "`early_stopping` needs validation"],
            [{"lr_scheduler": "plateau"}, "`plateau` needs validation"],
            [{"lr_scheduler": {"type": "cosine", "warmup_steps": 1, "warmup_epochs": 1}}, "contradict"],
            [{"lr_scheduler": "step"}, "`every` or `milestones`"],
            [{"callbacks": ["ema", "ema"]}, "only one callback"],
            [{"loss": []}, "at least one loss"],
            [{"loss_scale": {"type": "fixed"}}, "only for", "fp16"],
            [{"clip_grad_norm": 0}, "above 0"],
            [{"grad_accum": 0}, "pipeline.json:"],
            [{"checkpoint_every": {"epoch": 1}}, "did you mean `epochs`?"],
            [{"init_optimizer": true}, "no `init`"],
            [{"init": {"ref": "data"}}, "trained model"],
            [{"dataset": {}}, "at least one dataset"],
            [{"dataset": {"first": {"ref": "data"}}, "tasks": {"frist": {}}}, "did you mean `first`?"],
            [{"dataset": {"a": {"ref": "data"}}, "tasks": {"a": {"weight": 2}}}, "only for", "mix"],
        ]),
    );
}

#[test]
fn what_only_the_data_shows_is_refused_before_training() {
    refused(
        1,
        json!([
            [{"freeze": {"parameters": "layer.0"}}, "did you mean `layers.0`?"],
            [{"freeze": {"parameters": "*"}}, "no parameter is left to train"],
            [
                {"parameter_groups": [{"parameters": "*", "optimizer": "sgd"}, {"parameters": "head", "optimizer": "sgd"}]},
                "earlier one",
            ],
            [{"loss": "mse"}, "needs a target of numbers", "one of 3 classes"],
            [{"metrics": "rmse"}, "metric `rmse`"],
            [{"validation_split": "test", "val_metric_name": "rmse"}, "unknown metric `rmse`"],
            [{"loss": {"type": "cross_entropy", "class_weights": {"hihg": 2}}}, "did you mean `high`?"],
            [{"loss": {"type": "cross_entropy", "class_weights": [1, 2]}}, "2 weights for 3 classes"],
            [{"lr_scheduler": {"type": "wsd", "decay_steps": 9}}, "the run has 4"],
            [{"init": "table.csv"}, "not a whole safetensors file"],
            [{"init": reference("classes.safetensors")}, "`init` does not fit the model"],
            [{"model": {"type": "mlp", "hidden": [4_000_000_000_000u64]}}, "takes the model past"],
            [
                {"model": {"type": "mlp", "hidden": [250_000, 250_000]}},
                "of memory",
                "no `grad_accum` would do",
            ],
        ]),
    );
}

#[test]
fn divergence_names_the_update_and_the_operation_and_is_not_trained_again() {
    let sandbox = with_table();
    let model = train(json!({"optimizer": {"type": "sgd", "learning_rate": 1e15}, "train_steps": 50}));
    sandbox.pipeline(json!({"data": table("price"), "model": model, "score": eval("model", json!({}))}));
    let words =
        ["training diverged", "the loss of update 2 is", "was the first operation whose output was infinite"];
    let first = sandbox.run(&[]).fails(1, &words);
    assert_eq!(
        (first.statuses().as_str(), &first.step("model")["updates_run"]),
        ("data:ran model:failed score:skipped", &json!(2))
    );

    let again = sandbox.run(&[]).fails(1, &words);
    assert_eq!(again.step("model")["updates_run"], 0);
    assert!(!again.result("model").join("model.safetensors").exists());
    assert!(read_lines(again.result("model").join("history.jsonl"))[1]["loss"].is_null());
}

#[test]
fn outputs_that_are_not_finite_are_never_scored_or_best() {
    let sandbox = with_table();
    sandbox.write("extreme.csv", "a,b,c,kind,price\n3e38,-3e38,3e38,low,1\n0,0,0,high,1\n");
    let data =
        with(table("kind"), json!({"path": {"train": "table.csv", "test": "extreme.csv"}, "splits": {}}));
    let unclipped =
        json!({"model": {"type": "mlp", "hidden": [200]}, "preprocessing": {"scaling": "standard"}});
    let best = with(
        unclipped.clone(),
        json!({"validation_split": "test", "val_metric_name": "accuracy", "select": "best"}),
    );
    let model = train(unclipped);
    sandbox.pipeline(
        json!({"data": data, "best": train(best), "model": model, "score": eval("model", json!({}))}),
    );
    let call =
        sandbox.run(&[]).fails(1, &["cannot score `test`", "the validation loss after update", "not finite"]);
    assert_eq!(call.statuses(), "data:ran best:failed model:ran score:failed");
}

#[test]
fn a_last_update_that_ruins_the_weights_fails_too() {
    let sandbox = with_table();
    let model = train(json!({"optimizer": {"type": "sgd", "learning_rate": 1e39}, "train_steps": 1}));
    sandbox
        .pipeline(json!({"data": table("kind"), "model": model}))
        .run(&[])
        .fails(1, &["is not finite after update 1"]);
}

#[test]
#[cfg(not(feature = "gpu"))]
fn a_binary_without_gpus_says_how_to_get_one() {
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({"device": "gpu"}))}));
    sandbox.run(&[]).fails(1, &["without support for GPUs", "--features gpu"]);
    assert!(sandbox.engine(&["devices"]).fails(0, &["--features gpu"]).stdout.contains("cpu"));
}
