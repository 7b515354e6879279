//! Logs, profiles, dry runs and planned memory.

use super::*;
use crate::sandbox::Call;

#[test]
fn the_log_has_counts_running_means_speed_and_parameter_statistics() {
    let sandbox = with_table();
    let model = train(json!({
        "train_steps": 9,
        "log_every": 4,
        "lr_scheduler": "linear",
        "validation_split": "test",
        "callbacks": "parameter_statistics",
    }));
    let model =
        sandbox.pipeline(json!({"data": table("kind"), "model": model})).run(&[]).succeeds().result("model");
    let (losses, rates) = (column(&model, "loss"), column(&model, "learning_rate"));
    let log = sandbox.engine(&["logs", "model"]).succeeds().stdout;
    for words in [
        "45 parameters, 45 of them trained",
        "examples/s, ETA",
        "validation after update 9: loss",
        "layers.1.bias: grad_norm",
    ] {
        assert!(log.contains(words), "no {words:?} in:\n{log}");
    }
    let line = log.split_once("\nupdate 8:").unwrap().1;
    let logged =
        |name: &str| -> f64 { line.split_once(name).unwrap().1.split_once(',').unwrap().0.parse().unwrap() };
    assert_close("the running mean", &[logged(" loss ")], &[losses[4..8].iter().sum::<f64>() / 4.0], 1e-4);
    assert_close("the update's own rate", &[logged(" learning_rate ")], &[rates[7]], 1e-6);
}

#[test]
fn a_profile_lists_operations_writes_a_trace_and_changes_nothing() {
    let sandbox = with_table();
    let plain =
        sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({}))})).run(&[]).succeeds();
    let profiled = sandbox
        .run(&["--profile", "--force", "model"])
        .fails(0, &["forward cross-entropy", "backward ", "optimizer"]);
    assert_eq!(profiled.result("model"), plain.result("model"));
    let path = profiled.stderr.split_once("Perfetto, is in ").unwrap().1.lines().next().unwrap();
    let trace = read_json(sandbox.path(path));
    assert_eq!(
        trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["name"] == "optimizer" && event["ph"] == "X")
            .count(),
        4
    );
}

#[test]
fn a_dry_run_shows_shapes_parameters_and_memory_once_the_data_is_ready() {
    let sandbox = with_table();
    sandbox
        .pipeline(json!({"data": table("kind"), "model": train(json!({"freeze": {"parameters": "head"}}))}));
    let shown = || sandbox.engine(&["run", "pipeline.json", "--dry-run"]).succeeds().stdout;
    assert!(!shown().contains("parameters"));
    sandbox.run(&["-s", "data"]).succeeds();
    let text = shown().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        ["45 parameters, 24 of them trained", "of memory", "layers.0 [32, 6] 24"]
            .iter()
            .all(|words| text.contains(words)),
        "{text}"
    );
}

#[test]
fn a_batch_that_stalls_is_reported() {
    let sandbox = with_table();
    let model = train(json!({
        "model": {"type": "mlp", "hidden": [1500, 1500]},
        "train_steps": 20,
        "lr_scheduler": "linear",
        "stall_timeout": 1e-5,
    }));
    sandbox
        .pipeline(json!({"data": table("kind"), "model": model}))
        .run(&[])
        .fails(0, &["has stalled for over"]);
}

#[test]
fn scarce_memory_runs_fewer_shards_at_once_or_names_a_grad_accum_that_fits() {
    let model = json!({
        "model": {"type": "mlp", "hidden": [20_000]},
        "train_dataloader": {"batch_size": 100},
        "shards": 2,
        "device_count": 2,
    });
    let run = |memory: &str, changes: Value| {
        let sandbox = with_table();
        sandbox.pipeline(json!({"data": table("kind"), "model": train(with(model.clone(), changes))}));
        Call::of(sandbox.command(&["run", "pipeline.json", "--json"]).env("ENGINE_MEMORY", memory))
    };
    let (ample, scarce) =
        (run("1GB", json!({})).succeeds(), run("24MB", json!({})).fails(0, &["only 1 shard(s) at once"]));
    assert_eq!(scarce.digest("model"), ample.digest("model"));

    let refused = run("17MB", json!({})).fails(1, &["training needs", "it would fit with `grad_accum`"]);
    let advice = refused.stderr.split_once("`grad_accum` ").unwrap().1.split(|c: char| !c.is_ascii_digit());
    let advice: Vec<u64> = advice.filter_map(|digits| digits.parse().ok()).take(2).collect();
    assert_eq!(advice[0] * advice[1], 100);
    run("17MB", json!({"grad_accum": advice[0], "train_dataloader": {"batch_size": advice[1]}})).succeeds();
}
