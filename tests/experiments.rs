//! The workflow side with real data and training in it.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

fn table(first_cell: u32) -> String {
    let rows = (1..60).map(|row| format!("{row},{},{}.5\n", row * 7 % 11, row + row * 7 % 11));
    format!("a,b,y\n{first_cell},0,0.5\n{}", rows.collect::<String>())
}

fn steps(data: &str, model: &str) -> Value {
    json!({
        data: {"type": "data::table", "path": "table.csv", "target": "y", "splits": {"train": 0.8, "test": 0.2}},
        model: {
            "type": "train", "dataset": {"ref": data}, "model": {"type": "mlp", "hidden": [8]},
            "optimizer": {"type": "sgd", "learning_rate": 0.05}, "train_steps": 30,
        },
        "score": {"type": "eval", "model": {"ref": model}, "dataset": {"ref": data}, "split": "test"},
    })
}

#[test]
fn only_what_depends_on_a_change_runs() {
    let sandbox = Sandbox::new();
    let first = sandbox.write("table.csv", table(0)).pipeline(steps("data", "model")).run(&[]).succeeds();
    assert_eq!(first.step("model")["updates_run"], 30);
    let faster = ["-o", "steps.model.optimizer.learning_rate=0.1"];
    let status = sandbox.engine(&["status", "pipeline.json", faster[0], faster[1]]).stdout;
    assert!(status.contains("optimizer.learning_rate: 0.05 -> 0.1\n"), "{status}");
    assert_eq!(sandbox.run(&faster).statuses(), "data:cached model:ran score:ran");

    sandbox.write("moved/rows.csv", table(0)).pipeline(steps("rows", "net"));
    let same = sandbox.run(&["-o", "steps.rows.path=moved/rows.csv", "-o", "steps.net.device_count=3"]);
    assert_eq!(same.statuses(), "rows:cached net:cached score:cached");
    assert_eq!(
        (&same.step("net")["id"], &same.step("net")["updates_run"]),
        (&first.step("model")["id"], &json!(0))
    );
    sandbox.engine(&["verify", "--rerun", "net"]).succeeds();

    assert_eq!(sandbox.write("table.csv", table(9)).run(&[]).statuses(), "rows:ran net:ran score:ran");
}

#[test]
fn a_point_that_diverged_is_listed_and_not_trained_again() {
    let mut steps = steps("data", "model");
    steps["model"]["sweep"] = json!({"optimizer.learning_rate": [0.0001, 0.05, 1e9]});
    steps["best"] =
        json!({"type": "select_best", "from": {"ref": "score"}, "metric": "rmse", "keep": {"ref": "model"}});
    steps["again"] =
        json!({"type": "eval", "model": {"ref": "best"}, "dataset": {"ref": "data"}, "split": "test"});
    let sandbox = Sandbox::new();
    let first = sandbox
        .write("table.csv", table(0))
        .pipeline(steps)
        .run(&[])
        .fails(1, &["at optimizer.learning_rate=0.05"]);
    assert_eq!(first.metrics("again"), first.metrics("score[optimizer.learning_rate=0.05]"));

    let (second, diverged) = (sandbox.run(&[]), "model[optimizer.learning_rate=1000000000]");
    assert!(!second.statuses().contains(":ran") && second.step(diverged)["updates_run"] == 0);
    assert!(
        !second.text(diverged, "history.jsonl").is_empty()
            && !second.result(diverged).join("model.safetensors").exists()
    );
    let ranking: Value = serde_json::from_str(&second.text("best", "ranking.json")).unwrap();
    assert!(ranking["failed"][0]["failure"].as_str().unwrap().contains("update"), "{ranking}");
}

#[test]
fn cross_validation_is_a_sweep_over_the_fold() {
    let mut steps = steps("data", "model");
    steps["data"] = json!({"type": "data::table", "path": "table.csv", "target": "y", "folds": 3, "sweep": {"fold": [0, 1, 2]}});
    steps["score"]["split"] = json!("validation");
    steps["mean"] = json!({"type": "select_best", "from": {"ref": "score"}, "metric": "rmse"});
    let sandbox = Sandbox::new();
    let call = sandbox.write("table.csv", table(0)).pipeline(steps).run(&[]).succeeds();
    let total: f64 =
        (0..3).map(|fold| call.metrics(&format!("score[fold={fold}]"))["rmse"].as_f64().unwrap()).sum();
    let summary = call.metrics("mean");
    assert!(
        summary["rmse"] == total / 3.0
            && summary["rmse_std"].as_f64().unwrap() > 0.0
            && summary["count"] == 20.0
    );
}

#[test]
fn results_fill_options_of_any_type_that_steps_share() {
    let mut steps = steps("data", "model");
    let sandbox = Sandbox::new();
    let plain = sandbox.write("table.csv", table(0)).pipeline(steps.clone()).run(&[]).succeeds();
    let chosen = json!({"target": ["y"], "delimiter": [","], "stratify": [true], "task": ["regression"]});
    steps["tried"] = steps["data"].clone();
    steps["tried"]["sweep"] = chosen.clone();
    steps["trial"] = steps["score"].clone();
    steps["trial"]["dataset"] = json!({"ref": "tried"});
    steps["best"] = json!({"type": "select_best", "from": {"ref": "trial"}, "metric": "rmse"});
    steps["again"] = steps["data"].clone();
    for field in chosen.as_object().unwrap().keys() {
        steps["again"][field] = json!({"ref": "best", "key": field});
    }
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    let columns = |folder: std::path::PathBuf| std::fs::read(folder.join("columns.bin")).unwrap();
    assert_eq!(columns(call.result("again")), columns(plain.result("data")));
}

#[cfg(unix)]
#[test]
fn a_table_that_a_program_wrote_is_trained_on() {
    let mut steps = steps("data", "model");
    steps["clean"] = crate::scripts::sh(
        r#"grep -v '^#' "$ENGINE_INPUT_RAW" > rows.csv"#,
        json!({"inputs": {"raw": "raw.txt"}}),
    );
    steps["data"]["path"] = json!({"ref": "clean", "key": "rows.csv"});
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.write("raw.txt", table(0)).pipeline(steps).run(&[]).succeeds().metrics("score")["count"],
        12
    );
    let commented = sandbox.write("raw.txt", table(0) + "# a note\n").run(&[]);
    assert_eq!(commented.statuses(), "clean:ran data:cached model:cached score:cached");
}
