//! Workspaces of other versions.

use std::fs;

use super::*;
use crate::sandbox::repository;

/// `format-1.tar.gz` is a project as engine 0.1.0 left it: the run `paper` of `pipeline.json`, a remembered
/// failure, a killed training run, and what `engine predict` printed. It must never be written again.
fn first_format() -> Sandbox {
    unpack("format-1.tar.gz")
}

fn unpack(name: &str) -> Sandbox {
    let (sandbox, archive) =
        (Sandbox::new(), fs::File::open(repository().join("tests/faults").join(name)).unwrap());
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(sandbox.path("")).unwrap();
    sandbox
}

/// `format-1-0.2.0.tar.gz` is a project as engine 0.2.0 left it: the run `paper`, with a model and a score for each
/// kind of data, and what `engine predict` printed. It must never be written again.
#[test]
fn models_of_the_second_release_predict_and_score_as_they_did() {
    let sandbox = unpack("format-1-0.2.0.tar.gz");
    let json = |arguments: &[&str]| sandbox.engine(&[arguments, &["--json"]].concat()).succeeds().json();
    assert_eq!(json(&["verify"]), json!({"ok": true, "checked": 17, "problems": []}));
    for (model, input) in
        [("regressor", "table.csv"), ("reader", "table.csv"), ("painter", "images --masks masks-then")]
    {
        let call = format!("predict paper/{model} {input}");
        let now = sandbox.engine(&Vec::from_iter(call.split(' '))).succeeds().stdout;
        assert_eq!(now, fs::read_to_string(sandbox.path(&format!("{model}.csv"))).unwrap(), "{model}");
    }

    let pipeline = fs::read(sandbox.path("pipeline.json")).unwrap();
    let mut steps = serde_json::from_slice::<serde_json::Value>(&pipeline).unwrap()["steps"].take();
    let users = steps.as_object_mut().unwrap();
    users.retain(|_, step| step["type"] == "eval" || step["type"] == "generate");
    let fields = users.values_mut().flat_map(|step| step.as_object_mut().unwrap().values_mut());
    fields.filter(|field| field.get("ref").is_some()).for_each(|reference| reference["run"] = "paper".into());
    let again = sandbox.pipeline(steps).run(&[]).succeeds();
    for score in ["regressor", "reader", "writer", "tagger", "painter"].map(|model| format!("{model}-score"))
    {
        for (metric, then) in json(&["show", &format!("paper/{score}")])["metrics"].as_object().unwrap() {
            let ratio = again.metrics(&score)[metric].as_f64().unwrap() / then.as_f64().unwrap();
            assert!((ratio - 1.0).abs() < 1e-5, "{score}: {metric} is {ratio} times what it was");
        }
    }
    let sample = std::path::PathBuf::from(json(&["show", "paper/sample"])["path"].as_str().unwrap());
    assert_eq!(
        again.text("sample", "generated.txt"),
        fs::read_to_string(sample.join("generated.txt")).unwrap()
    );
    assert_eq!(json(&["gc"])["results"], 0);
    sandbox.engine(&["report", "paper"]).succeeds();
}

#[test]
fn a_workspace_of_the_first_format_opens_whole() {
    let sandbox = first_format();
    let json = |arguments: &[&str]| sandbox.engine(&[arguments, &["--json"]].concat()).succeeds().json();
    assert_eq!(json(&["verify"]), json!({"ok": true, "checked": 5, "problems": []}));
    let runs = json(&["runs"])["runs"].take();
    let states: Vec<_> = runs.as_array().unwrap().iter().map(|run| run["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["finished", "killed", "finished"]);
    let steps = |run: usize| json(&["info", runs[run]["id"].as_str().unwrap()])["steps"].take();
    assert_eq!(steps(1)["killed"]["status"], "pending");
    assert!(steps(2)["diverged"]["error"].as_str().unwrap().contains("diverged"));
    assert_eq!(json(&["show", "paper/score"])["metrics"]["accuracy"], 0.9);
    assert_eq!(json(&["logs", "paper/tree"])["log"], "planted\n");
    sandbox.engine(&["export", "paper/model", "exported"]).succeeds();

    let cells = |table: &str| table.split([',', '\n']).map(str::to_owned).collect::<Vec<_>>();
    let then = cells(&fs::read_to_string(sandbox.path("predictions.csv")).unwrap());
    let now = cells(&sandbox.engine(&["predict", "paper/model", "table.csv"]).succeeds().stdout);
    let is_close =
        |a: &str, b: &str| a.parse::<f64>().is_ok_and(|a| b.parse().is_ok_and(|b: f64| (a - b).abs() < 1e-5));
    assert!(
        then.len() == now.len() && then.iter().zip(&now).all(|(a, b)| a == b || is_close(a, b)),
        "{now:?}"
    );

    // A step whose version has risen has another ID. The others must still be hits.
    let (paper, run) = (steps(0), sandbox.run(&[]).succeeds());
    for (name, old) in paper.as_object().unwrap() {
        assert_eq!(
            run.step(name)["id"] == old["id"],
            run.step(name)["path"] == old["path"] && run.step(name)["status"] == "cached",
            "{name}"
        );
    }
    let old = |step| json!({"ref": step, "run": "paper"});
    let score = json!({"type": "eval", "model": old("model"), "dataset": old("data"), "split": "test", "metrics": "accuracy"});
    assert_eq!(
        sandbox.pipeline(json!({"again": score})).run(&[]).succeeds().metrics("again")["accuracy"],
        0.9
    );
    assert_eq!(json(&["gc"])["results"], 0);
    sandbox.engine(&["verify"]).succeeds();
}

#[test]
fn a_workspace_of_a_newer_format_is_refused_untouched() {
    let sandbox = first_format();
    let stamp = || {
        let listing = Listing::of(&sandbox.path(".engine"), None).unwrap();
        (listing.stamp(), listing.empty_folders)
    };
    sandbox.write(".engine/format", "2\n");
    let before = stamp();
    for call in ["run", "status", "gc --older-than 0s", "rm paper", "verify", "runs", "pull --remote cache"] {
        sandbox.engine(&call.split(' ').collect::<Vec<_>>()).fails(2, &["has format 2", "upgrade"]);
    }
    assert_eq!(stamp(), before);
}
