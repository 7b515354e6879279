use std::collections::BTreeSet;

use engine_core::{OneOrMany, Part, RunOptions};
use serde_json::json;

use crate::lab::{Lab, statuses};
use crate::toys::{self, Rule, Sgd};

fn model_id(fields: &str) -> String {
    let steps = format!(
        r#"{{"data": {{"type": "data"}}, "model": {{{fields} "type": "fit", "dataset": {{"ref": "data"}}}}}}"#
    );
    Lab::new().plan(steps).unwrap().id("model").unwrap().to_owned()
}

#[test]
fn configs_have_the_same_id_exactly_when_they_mean_the_same() {
    let meanings: [&[&str]; 9] = [
        &[
            "",
            r#""seed": 0, "shards": "auto","#,
            r#""device_count": 8,"#,
            r#""rule": {"type": "logger", "every": 3},"#,
            r#""step_metadata": {"a": 1}, "step_resources": {"cpu_count": 2}, "cache_results": false, /* note */"#,
        ],
        &[
            r#""rule": "sgd","#,
            r#""rule": {},"#,
            r#""rule": [{"type": "sgd", "learning_rate": 0.0}, "logger"],"#,
        ],
        &[
            r#""rule": {"learning_rate": 1, "betas": [0.9, 1]},"#,
            r#""rule": {"betas": [9e-1, 1.0], "learning_rate": 10e-1},"#,
        ],
        &[
            r#""rule": {"type": "chain", "rules": ["sgd"]},"#,
            r#""rule": {"type": "chain", "rules": ["logger", {}]},"#,
        ],
        &[r#""seed": 1000,"#, r#""seed": 1e3,"#],
        &[r#""seed": 9007199254740992,"#],
        &[r#""seed": 9007199254740993,"#],
        &[r#""shards": 1,"#],
        &[r#""step_extra_dependencies": [{"type": "ref", "ref": "data"}],"#],
    ];
    let mut seen = BTreeSet::new();
    for spellings in meanings {
        let ids: BTreeSet<_> = spellings.iter().map(|fields| model_id(fields)).collect();
        assert_eq!(ids.len(), 1, "{spellings:?}");
        assert!(seen.insert(ids), "{spellings:?}");
    }
}

#[test]
fn an_id_is_the_same_on_every_machine() {
    assert_eq!(model_id(r#""rule": {"learning_rate": 0.1},"#), "fit-001-000690e0c4b92066d083546cbd433b3c");
}

#[test]
fn a_part_without_a_version_counts_the_binary() {
    let steps = json!({"data": {"type": "data"}, "model": {"type": "fit", "dataset": {"ref": "data"}, "rule": "unversioned"}});
    let binary = engine_core::Digest::of_file(&std::env::current_exe().unwrap()).unwrap();
    assert_eq!(
        Lab::new().run(steps, &RunOptions::default())[1].config["rule"][0]["$version"],
        binary.to_string()
    );
}

#[test]
fn an_input_counts_by_content_and_extension() {
    let lab = Lab::new();
    let id = |name: &str, content: &str| {
        lab.write(&format!("project/{name}"), content);
        lab.plan(json!({"data": {"type": "data", "path": name}})).unwrap().id("data").unwrap().to_owned()
    };
    assert_eq!(id("a.csv", "1"), id("elsewhere/b.CSV", "1"));
    assert_ne!(id("a.csv", "1"), id("a.csv", "2"));
    assert_ne!(id("a.csv", "1"), id("a.tsv", "1"));
    assert_ne!(id("a.csv.gz", "1"), id("a.tsv.gz", "1"));
}

#[test]
fn a_path_in_an_override_is_relative_to_the_current_folder() {
    let mut lab = Lab::new();
    lab.write("here.csv", "1");
    lab.write("project/there.csv", "1");
    let steps = json!({"data": {"type": "data", "path": "there.csv", "groups": "there.csv"}});
    let plain = lab.plan(&steps).unwrap().id("data").unwrap().to_owned();
    for text in ["steps.data.path=here.csv", r#"{"steps.data.groups": "here.csv"}"#] {
        lab.overrides = vec![text.to_owned()];
        assert_eq!(lab.plan(&steps).unwrap().id("data").unwrap(), plain);
    }
}

#[test]
fn a_value_from_another_result_fills_a_typed_field_and_a_stored_part_reads_back() {
    let lab = Lab::new();
    let pipeline = |other: f64, rate: f64| {
        let rule = json!({"learning_rate": {"ref": "tuned", "key": "rate"}});
        json!({
            "data": {"type": "data"},
            "tuned": {"type": "data", "splits": {"rate": rate, "other": other}},
            "model": {"type": "fit", "dataset": {"ref": "data"}, "rule": rule},
        })
    };
    let steps = lab.run(pipeline(1.0, 0.25), &RunOptions::default());
    let stored =
        std::fs::read(lab.workspace().result_path(steps[2].result.unwrap()).join("rule.json")).unwrap();
    let rules: OneOrMany<Part<dyn Rule>> =
        toys::registry().parse(&serde_json::from_slice(&stored).unwrap()).unwrap();
    assert_eq!(rules[0].downcast::<Sgd>().unwrap().learning_rate, 0.25);
    assert_eq!(statuses(&lab.run(pipeline(2.0, 0.25), &RunOptions::default())), "cached ran cached");
    let steps = lab.run(pipeline(1.0, -1.0), &RunOptions::default());
    assert_eq!(steps[2].error.as_deref(), Some("rule.learning_rate: must not be negative"));
}
