//! What does not fit in memory is refused before it is allocated, with the name of what takes it.

use engine_train::nn::Key;
use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox};
use crate::training::{table, train, with_table};

fn within(sandbox: &Sandbox, memory: &str, arguments: &[&str]) -> Call {
    Call::of(sandbox.command(arguments).env("ENGINE_MEMORY", memory))
}

/// `engine run` after `ulimit LIMIT`.
#[cfg(target_os = "linux")]
fn under(sandbox: &Sandbox, limit: &str) -> Call {
    let script = format!(r#"ulimit -c 0 && ulimit {limit} && exec "$0" run --json -j 2"#);
    Call::of(&mut sandbox.program("sh", &["-c", &script, env!("CARGO_BIN_EXE_engine")]))
}

fn mlp(hidden: Value) -> Value {
    train(json!({"model": {"type": "mlp", "hidden": hidden}, "optimizer": "adamw", "train_steps": 1}))
}

#[test]
#[cfg(target_os = "linux")]
fn training_plans_within_ulimit() {
    for flag in ["-v", "-d"] {
        let sandbox = with_table();
        sandbox.pipeline(
            json!({"data": table("kind"), "large": mlp(json!([12_000, 12_000])), "small": mlp(json!([8]))}),
        );
        let call = under(&sandbox, &format!("{flag} 1500000"))
            .fails(1, &[&format!("within `ulimit {flag}`"), "is for the weights", "use a smaller model"]);
        assert_eq!(call.statuses(), "data:ran large:failed small:ran");
    }
}

#[test]
fn steps_that_fit_only_one_at_a_time_take_turns() {
    let sandbox = with_table();
    let mut model = mlp(json!([600, 600]));
    (model["train_steps"], model["sweep"]) = (json!(100), json!({"seed": [1, 2]}));
    sandbox.pipeline(json!({"data": table("kind"), "model": model}));
    within(&sandbox, "16MB", &["run", "-j", "2"])
        .fails(0, &["waiting for the memory that other steps are using"]);
}

#[test]
fn the_callback_that_takes_the_memory_is_named() {
    let sandbox = with_table();
    let snapshots = json!({"train_steps": 1_000_000, "callbacks": {"type": "snapshots", "every": 1}});
    sandbox.pipeline(json!({"data": table("kind"), "model": train(snapshots)}));
    within(&sandbox, "50MB", &["run"])
        .fails(1, &["within ENGINE_MEMORY", "1000000 copies of the weights that `snapshots` keeps"]);
}

#[test]
fn what_a_metric_gathers_is_planned_in_eval_and_in_validation() {
    let sandbox = Sandbox::new();
    let rows = (0..3000).map(|row| format!("{},{},c{}\n", Key::new(row).normal(0), row % 7, row % 500));
    sandbox.write("table.csv", "a,b,y\n".to_owned() + &rows.collect::<String>());
    let data = json!({"type": "data::table", "path": "table.csv", "target": "y", "splits": {"train": 0.5, "test": 0.5}});
    let score = json!({"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}, "dataloader": {"batch_size": 10}});
    let validated = train(
        json!({"validation_split": "test", "validation_dataloader": {"batch_size": 10}, "train_steps": 1}),
    );
    sandbox.pipeline(json!({"data": data, "model": mlp(json!([4])), "score": score, "validated": validated}));
    within(&sandbox, "8MB", &["run"]).succeeds();
    for step in ["score", "validated"] {
        let metric = format!("steps.{step}.metrics=roc_auc");
        within(&sandbox, "8MB", &["run", "-o", &metric])
            .fails(1, &["is for the metric `roc_auc`, on 1500 predictions of 500"]);
    }
}

#[test]
fn a_model_that_is_too_large_to_load_is_refused_wherever_it_is_used() {
    let sandbox = with_table();
    let mut model = mlp(json!([600, 600]));
    model["callbacks"] = json!({"type": "snapshots", "every": 1});
    sandbox.pipeline(json!({
        "data": table("kind"),
        "model": model,
        "average": {"type": "average_snapshots", "model": {"ref": "model"}},
        "answers": {"type": "predict", "model": {"ref": "model"}, "input": "table.csv"},
        "score": {"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}},
    }));
    sandbox.run(&["-s", "model"]).succeeds();
    within(&sandbox, "1MB", &["predict", "model", "table.csv"]).fails(2, &["is for the model's weights"]);
    for step in ["average", "answers", "score"] {
        within(&sandbox, "1MB", &["run", "-s", step]).fails(1, &["of memory, and there is"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_graph_is_refused_before_its_tables_are_built() {
    let sandbox = Sandbox::new();
    for (index, class) in ["a", "b"].into_iter().enumerate() {
        std::fs::create_dir_all(sandbox.path("images").join(class)).unwrap();
        let pixels = ndarray::Array3::from_elem((16, 16, 3), index as u8 * 200);
        engine_formats::image::write_png(&sandbox.path("images").join(class).join("0.png"), pixels.view())
            .unwrap();
    }
    let layers = json!([{"type": "upsample", "factor": 1000, "name": "grow"}, "mean", "linear"]);
    let model = train(json!({"model": {"type": "graph", "layers": layers}}));
    sandbox.pipeline(json!({"data": {"type": "data::images", "path": "images", "size": 16}, "model": model}));
    under(&sandbox, "-d 1000000").fails(1, &["16000, 16000, 3] in layer `grow`"]);
}
