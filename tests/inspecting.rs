//! `status`, `runs`, `info`, `show`, `logs`, `path` and `compare`.

use serde_json::json;

use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::{gated, scored, sh};
use crate::training::{table, train, with_table};

fn experiment() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", "1").pipeline(json!({
        "data": sh(r#"echo reading; cp "$ENGINE_INPUT_TABLE" out"#, json!({"inputs": {"table": "table.csv"}})),
        "model": scored(json!({"inputs": {"data": {"ref": "data"}}, "params": {"rate": 0.001}, "step_metadata": {"by": "me"}})),
        "score": scored(json!({"inputs": {"model": {"ref": "model"}}, "params": {"loss": {"ref": "model", "key": "rate"}}})),
    }));
    sandbox
}

#[test]
fn status_names_the_field_or_input_that_changed() {
    let sandbox = experiment();
    let status =
        |arguments: &[&str]| sandbox.engine(&[&["status", "pipeline.json"], arguments].concat()).succeeds();
    assert_eq!(status(&["--json"]).step("data")["reasons"], json!(["new step"]));
    sandbox.run(&[]).succeeds();
    sandbox.run(&["-s", "data"]).succeeds();
    let expected = "\
step   status   why
data   cached
model  pending  params.rate: 0.001 -> 0.003
score  pending  follows `model`, and runs only if that gives new bytes
";
    assert_eq!(status(&["-o", "steps.model.params.rate=0.003"]).stdout, expected);
    sandbox.engine(&["rm", "data"]).succeeds();
    assert_eq!(status(&["--json"]).step("data")["reasons"], json!(["its result was removed"]));
    sandbox.write("table.csv", "2");
    assert_eq!(status(&["--json"]).step("data")["reasons"], json!(["inputs.table: its content changed"]));
}

#[test]
fn a_result_has_three_addresses() {
    let sandbox = experiment();
    let old = sandbox.run(&["-n", "old"]).succeeds();
    let new = sandbox.run(&["-o", "steps.model.params.rate=0.5"]).succeeds();
    let id = old.step("model")["id"].as_str().unwrap().to_owned();
    let by_run_id = format!("{}/model", new.json()["run"].as_str().unwrap());
    for (address, call) in
        [("old/model", &old), ("model", &new), (&by_run_id, &new), (&id[..24], &old), (&id[15..23], &old)]
    {
        assert_eq!(
            sandbox.engine(&["path", address]).succeeds().stdout.trim_end(),
            call.result("model").to_str().unwrap()
        );
    }
    sandbox.engine(&["path", "modle"]).fails(2, &["did you mean `model`?"]);
    sandbox.engine(&["path", "odl/model"]).fails(2, &["did you mean `old`?"]);
    sandbox.engine(&["path", "../model"]).fails(2, &["cannot be a name"]);
    sandbox.engine(&["path", "shell_step-002"]).fails(2, &["starts several IDs"]);
}

#[test]
fn runs_and_results_are_described() {
    let sandbox = experiment();
    sandbox.run(&["-n", "first"]).succeeds();
    let latest = sandbox.run(&["-o", "steps.model.params.rate=0.5"]).succeeds();
    let ask = |arguments: &[&str]| sandbox.engine(&[arguments, &["--json"]].concat()).succeeds().json();
    let runs = ask(&["runs"])["runs"].clone();
    assert_eq!((&runs[0]["counts"], &runs[1]["run"]), (&json!({"ran": 2, "cached": 1}), &json!("first")));
    assert_eq!(ask(&["runs", "--named"])["total"], 1);
    assert_eq!(ask(&["info"])["steps"], latest.json()["steps"]);
    assert!(sandbox.engine(&["info"]).stdout.contains("steps.model.params.rate=0.5"));
    let link = format!(".engine/runs/{}/results/score", runs[0]["id"].as_str().unwrap());
    assert_eq!(sandbox.path(&link).canonicalize().unwrap(), latest.result("score").canonicalize().unwrap());

    let shown = ask(&["show", "first/model"]);
    assert_eq!(
        (&shown["config"]["params"], &shown["metadata"]),
        (&json!({"rate": 0.001}), &json!({"by": "me"}))
    );
    assert_eq!(
        (&shown["files"][0]["name"], &shown["lineage"][0]["name"]),
        (&json!("metrics.json"), &json!("data"))
    );
    assert!(sandbox.engine(&["show", "score"]).stdout.contains("\nmetrics\n  loss  0.5\n"));
    assert_eq!(ask(&["logs", "data"])["log"], "reading\n");
}

#[test]
fn the_log_of_a_running_step_can_be_read() {
    let sandbox = Sandbox::new();
    let mut step = gated(&sandbox.path(""), ":", json!({}));
    step["shell_command"][2] = format!("echo so far; {}", step["shell_command"][2].as_str().unwrap()).into();
    let run = sandbox.pipeline(json!({"slow": step})).start(&[]);
    wait_until("it is logged", || sandbox.engine(&["logs", "slow"]).stdout == "so far\n");
    assert!(sandbox.engine(&["runs"]).stdout.contains("running"));
    sandbox.engine(&["rm", "slow", "--force"]).fails(2, &["wait until it ends"]);
    sandbox.write("go", "");
    Call::wait(run).succeeds();
}

#[test]
fn compare_shows_what_differs_beside_the_metrics() {
    let sandbox = experiment();
    sandbox.run(&["-n", "base"]).succeeds();
    sandbox
        .run(&[
            "-n",
            "grid",
            "-o",
            "steps.model.sweep.params.rate=[0.5,-2]",
            "-o",
            "steps.model.env.NOTE==SUM(1,2)",
        ])
        .succeeds();
    let expected = "\
run   step   status  inputs.model.env.NOTE  inputs.model.params.rate  params.loss  loss
grid  score  ran     =SUM(1,2)              0.5                       0.5          0.5000
base  score  ran                            0.001                     0.001        0.0010
grid  score  ran     =SUM(1,2)              -2                        -2           -2
";
    assert_eq!(
        sandbox.engine(&["compare", "base", "grid", "--sort", "loss", "-d"]).succeeds().stdout,
        expected
    );
    let csv = sandbox.engine(&["compare", "base/score", "score[params.rate=-2]", "--csv"]).succeeds().stdout;
    assert!(csv.ends_with("grid,score[params.rate=-2],ran,\"'=SUM(1,2)\",-2,-2,-2\n"), "{csv}");
    assert_eq!(
        sandbox.engine(&["compare", "--json"]).json()["rows"][1]["settings"],
        json!({"inputs.model.params.rate": -2, "params.loss": -2})
    );
    sandbox.engine(&["compare", "--sort", "los"]).fails(2, &["did you mean `loss`?"]);
    sandbox.engine(&["show", "score"]).fails(2, &["a sweep of 2 points"]);
}

#[test]
fn a_folder_named_like_a_step_does_not_hide_its_model() {
    let sandbox = with_table();
    sandbox
        .pipeline(json!({"data": table("kind"), "model": train(json!({"train_steps": 1}))}))
        .run(&[])
        .succeeds();
    sandbox.engine(&["export", "model", "model"]).succeeds();
    sandbox.engine(&["predict", "model", "table.csv"]).fails(2, &["both a folder and a step", "./model"]);
    sandbox.engine(&["predict", "./model", "table.csv"]).succeeds();
}

#[test]
fn a_programs_variables_reach_neither_a_report_nor_a_model_card() {
    let sandbox = with_table();
    let fields = json!({"inputs": {"table": "table.csv"}, "env": {"API_TOKEN": "s3cr3t"}});
    let mut data = table("kind");
    data["path"] = json!({"ref": "fetch", "key": "table.csv"});
    let (fetch, model) = (sh(r#"cp "$ENGINE_INPUT_TABLE" ."#, fields), train(json!({"train_steps": 1})));
    sandbox.pipeline(json!({"fetch": fetch, "data": data, "model": model}));
    sandbox.run(&["-o", "steps.fetch.env.OTHER=s3cr3t too"]).succeeds();
    for (arguments, page) in
        [(&["report"][..], "report.html"), (&["export", "model", "out"], "out/README.md")]
    {
        sandbox.engine(arguments).succeeds();
        let text = std::fs::read_to_string(sandbox.path(page)).unwrap();
        assert!(text.contains("API_TOKEN") && !text.contains("s3cr3t"), "{page}");
    }
}

#[test]
fn steps_whose_names_make_the_same_file_name_each_have_a_link() {
    let sandbox = Sandbox::new();
    let run =
        sandbox.pipeline(json!({"a/b": scored(json!({})), "a_b": sh(":", json!({}))})).run(&[]).succeeds();
    let links = sandbox.path(".engine/runs").join(run.json()["run"].as_str().unwrap()).join("results");
    assert!(links.read_dir().unwrap().count() == 2 && !links.join("a_b/metrics.json").exists());
}
