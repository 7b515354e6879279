//! What gets passed on holds no value of `env` and no token of a URL: reports, TensorBoard files and model cards.

use super::*;
use crate::scripts::{gated, sh};
use crate::web::{response, serve};

/// Every secret here has this in it.
const MARK: &str = "s3cr3t";

/// The names and the contents of the files under `path`.
fn all_in(path: &Path) -> String {
    let inner = match path.read_dir() {
        Ok(entries) => entries.map(|entry| all_in(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned(),
    };
    format!("{}\n{inner}", path.display())
}

/// Calls `engine ARGUMENTS`, and returns what it wrote to `output`.
#[track_caller]
fn without_secrets(sandbox: &Sandbox, arguments: &[&str], output: &str) -> String {
    sandbox.engine(arguments).succeeds();
    let text = all_in(&sandbox.path(output));
    let leaks = Vec::from_iter(text.split(['"', '\n']).filter(|piece| piece.contains(MARK)));
    assert!(leaks.is_empty(), "{output} has {leaks:?}");
    text
}

/// The data of a report that has no secrets.
#[track_caller]
fn clean_report(sandbox: &Sandbox) -> Value {
    without_secrets(sandbox, &["report"], "report.html");
    report(sandbox, &[]).1
}

fn named<'a>(data: &'a Value, start: &str) -> Vec<&'a Value> {
    let steps = data["runs"][0]["steps"].as_array().unwrap().iter();
    steps.filter(|step| step["name"].as_str().unwrap().starts_with(start)).collect()
}

/// Trains on what `data` reads, and keeps the best point.
fn search(data: Value) -> Value {
    json!({
        "data": data,
        "model": train(json!({"train_steps": 2})),
        "trial": eval("model", json!({"split": "validation"})),
        "best": {"type": "select_best", "from": {"ref": "trial"}, "metric": "loss", "keep": {"ref": "model"}},
    })
}

/// Checks all that is made of a [`search`] with two points.
#[track_caller]
fn assert_search_is_clean(sandbox: &Sandbox) {
    sandbox.run(&[]).succeeds();
    let data = clean_report(sandbox);
    let (models, trials) = (named(&data, "model["), named(&data, "trial["));
    assert_ne!(models[0]["name"], models[1]["name"]);
    assert!(trials[1]["needs"].as_array().unwrap().contains(&models[1]["name"]));
    let ranking = &data["pieces"][named(&data, "best")[0]["ranking"].as_str().unwrap()];
    assert_eq!(ranking["candidates"][0]["steps"], json!([trials[0]["id"]]));
    assert!(without_secrets(sandbox, &["tensorboard"], "tensorboard").contains("hidden-"));
    assert!(without_secrets(sandbox, &["export", "best", "out"], "out").contains("hidden-"));
}

#[test]
fn a_swept_variable_is_in_no_name_setting_or_ranking() {
    let (first, second) = ("host=h,password=\"s3cr3t\"]\nmore-s3cr3t", "s3cr3t");
    for sweep in [json!({"env.DB": [first, second]}), json!({"env": [{"DB": first}, {"DB": second}]})] {
        let sandbox = with_table();
        let mut steps = search(with(table("kind"), json!({"path": {"ref": "fetch", "key": "table.csv"}})));
        let fields = json!({"inputs": {"table": "table.csv"}, "env": {"DB": ""}, "sweep": sweep});
        steps["fetch"] = sh(r#"cp "$ENGINE_INPUT_TABLE" ."#, fields);
        assert_search_is_clean(sandbox.pipeline(steps));
    }
}

#[test]
fn a_swept_url_is_shown_without_its_tokens() {
    let sandbox = with_table();
    let rows = std::fs::read(sandbox.path("table.csv")).unwrap();
    let host = serve(move |_| response("200 OK", rows.clone()));
    let urls = [format!("http://me:s3cr3t@{host}/t.csv"), format!("http://{host}/t.csv?v=2&code=a-s3cr3t")];
    assert_search_is_clean(sandbox.pipeline(search(with(table("kind"), json!({"sweep": {"path": urls}})))));
}

#[test]
fn what_a_program_repeats_of_its_variables_is_hidden() {
    let (sandbox, long) = (Sandbox::new(), "s3cr3t-".repeat(60));
    let notes = r#"echo "{\"loss\": 1, \"key\": \"$KEY\", \"on $KEY\": 2}" > metrics.json
        echo "{\"step\": 1, \"on $KEY\": 2}" > history.jsonl; echo "I used $KEY" > generated.txt; : > "$KEY.png""#;
    sandbox.pipeline(json!({
        "notes": sh(notes, json!({"env": {"KEY": "s3cr3t", "RATE": "0.5"}, "params": {"again": "--key=s3cr3t"}})),
        "cut": sh(r#"echo "refused $KEY"; exit 1"#, json!({"env": {"KEY": long}})),
        "lines": sh(r#"echo "$KEY"; exit 1"#, json!({"env": {"KEY": "BEGIN\nits-s3cr3t-line"}})),
        "url": sh(r#"exit 1"#, json!({"params": {"from": "postgres://me:other-s3cr3t@db/x"}})),
    }));
    sandbox.run(&[]).fails(1, &["refused"]);
    let data = clean_report(&sandbox);
    assert!(named(&data, "cut")[0]["error"].as_str().unwrap().contains("status 1: refused hidden-"));
    assert_eq!(named(&data, "notes")[0]["settings"]["env.RATE"], "0.5");
    without_secrets(&sandbox, &["tensorboard"], "tensorboard");
}

#[test]
fn a_run_that_has_no_record_of_the_swept_step_yet_hides_its_point_too() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({
        "fetch": sh(":", json!({"env": {"DB": ""}, "sweep": {"env.DB": ["user=u,password=s3cr3t"]}})),
        "wait": gated(&sandbox.path(""), ":", json!({"inputs": {"from": {"ref": "fetch"}}})),
    }));
    sandbox.run(&["-s", "fetch"]).succeeds();
    let run = sandbox.start(&[]);
    wait_until("the step has started", || sandbox.path("started").exists());
    let (page, during) = report(&sandbox, &[]);
    sandbox.write("go", "");
    crate::sandbox::Call::wait(run).succeeds();
    assert!(!page.contains(MARK));
    assert_eq!(named(&during, "wait")[0]["name"], named(&clean_report(&sandbox), "wait")[0]["name"]);
}
