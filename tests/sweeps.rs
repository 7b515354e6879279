//! Sweeps, the steps that fan out with them, and `select_best`.

use std::collections::BTreeSet;

use engine_core::Part;
use engine_train::metric::{Direction, Metric};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::scripts::{scored, sh};

fn names(sandbox: &Sandbox, steps: Value) -> Vec<String> {
    let json = sandbox.pipeline(steps).run(&["--dry-run"]).succeeds().json();
    json["steps"].as_object().unwrap().keys().cloned().collect()
}

fn read(call: &crate::sandbox::Call, file: &str) -> Value {
    serde_json::from_str(&call.text("best", file)).unwrap()
}

#[test]
fn followers_fan_out_and_agree_on_the_sweeps_that_they_share() {
    let steps = json!({
        "data": scored(json!({"sweep": {"params.fold": [0, 1]}})),
        "model": scored(json!({"params": {"data": {"ref": "data"}}, "sweep": {"params.rate": [0.1, 0.2]}})),
        "score": scored(json!({"params": {"model": {"ref": "model"}, "data": {"ref": "data"}}})),
    });
    let sandbox = Sandbox::new();
    assert_eq!(names(&sandbox, steps).len(), 2 + 4 + 4);
    let call = sandbox.run(&["-s", "score[params.fold=1,params.rate=0.1]"]).succeeds();
    let expected = json!({"data": {"fold": 1}, "model": {"data": {"fold": 1}, "rate": 0.1}});
    assert_eq!(call.metrics("score[params.fold=1,params.rate=0.1]"), expected);
    assert_eq!(sandbox.run(&["-o", "steps.model.params.rate=0.1"]).statuses().matches("cached").count(), 3);
}

#[test]
fn two_sweeps_over_one_field_are_told_apart_and_references_can_be_swept() {
    let steps = json!({
        "a": scored(json!({"sweep": {"params.n": [1, 2]}})),
        "b": scored(json!({})),
        "c": scored(json!({"params": {"a": {"ref": "a"}}, "sweep": {"params.n": [3]}})),
        "d": scored(json!({"sweep": {"inputs.x": [{"ref": "a"}, {"ref": "b"}]}})),
    });
    let expected = [
        "c[a.params.n=1,c.params.n=3]",
        "c[a.params.n=2,c.params.n=3]",
        "d[inputs.x=a,params.n=1]",
        "d[inputs.x=a,params.n=2]",
        "d[inputs.x=b]",
    ];
    assert_eq!(names(&Sandbox::new(), steps)[3..], expected);
}

#[test]
fn a_sample_is_seeded_and_grows_without_losing_points() {
    let sample = |size: usize, seed: u64| {
        let axis: Vec<u32> = (0..1000).collect();
        let sweep = json!({"grid": {"params.a": axis, "params.b": axis, "params.c": axis}, "sample": size, "seed": seed});
        BTreeSet::from_iter(names(&Sandbox::new(), json!({"s": scored(json!({"sweep": sweep}))})))
    };
    let (few, more) = (sample(5, 1), sample(9, 1));
    assert!(few.len() == 5 && more.len() == 9 && few.is_subset(&more) && few.is_disjoint(&sample(5, 2)));
}

#[test]
fn select_best_ranks_what_succeeded_and_lists_the_rest() {
    let model =
        r#"case $ENGINE_PARAMS in *0.1*) exit 1;; esac; echo "$ENGINE_PARAMS" | tee weights > metrics.json"#;
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({
        "model": sh(model, json!({"sweep": {"params.loss": [0.5, 0.1, 0.3]}})),
        "score": scored(json!({"params": {"loss": {"ref": "model", "key": "loss"}}})),
        "best": {"type": "select_best", "from": {"ref": "score"}, "metric": "loss", "keep": {"ref": "model"}},
        "final": scored(json!({"params": {"chosen": {"ref": "best", "key": "params.loss"}}})),
    }));
    let call = sandbox.run(&[]).fails(1, &["left out params.loss=0.1", "loss is 0.3000 at params.loss=0.3"]);
    assert_eq!(
        (call.metrics("final"), read(&call, "weights")),
        (json!({"chosen": 0.3}), json!({"loss": 0.3}))
    );
    assert_eq!(
        read(&call, "ranking.json")["failed"],
        json!([{"settings": {"params.loss": 0.1}, "failure": "it failed"}])
    );
    assert_eq!(sandbox.run(&["-o", "steps.best.minimize=false"]).metrics("best"), json!({"loss": 0.5}));
    sandbox.run(&["-o", "steps.best.metric=los"]).fails(2, &["did you mean `loss`?"]);
    sandbox.run(&["-o", "steps.best.metric=val_loss"]).fails(1, &["unknown metric `val_loss`"]);
    sandbox.run(&["-o", r#"steps.best.average_over=["loss"]"#]).fails(2, &["did you mean `params.loss`?"]);
}

#[test]
fn folds_are_averaged_with_their_spread() {
    let script = r#"set -- $(echo "$ENGINE_PARAMS" | tr -c 0-9 ' '); echo "{\"accuracy\": $(($1 * $2))}" > metrics.json"#;
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({
        "score": sh(script, json!({"sweep": {"params.fold": [1, 2, 6], "params.width": [1, 2]}})),
        "best": {"type": "select_best", "from": {"ref": "score"}, "metric": "accuracy"},
    }));
    let call = sandbox.run(&[]).fails(0, &["accuracy is 6 ± 5.2915 at params.width=2"]);
    // statistics.stdev([2, 4, 12]) in Python.
    assert_eq!(call.metrics("best"), json!({"accuracy": 6.0, "accuracy_std": 5.291502622129181}));
    assert_eq!(read(&call, "best.json"), json!({"params.width": 2}));
}

#[test]
fn overrides_and_slips_are_not_lost_in_a_sweep() {
    let sandbox = Sandbox::new();
    let job = |sweep| json!({"job": crate::scripts::sh(":", json!({"params": {"rate": 1, "sizes": [1]}, "sweep": sweep}))});
    sandbox.pipeline(job(json!({"params.rate": [1, 2]})));
    assert_eq!(sandbox.run(&["-o", r#"steps.job.params={"rate": 5}"#]).statuses(), "job:ran");
    sandbox.pipeline(job(json!({"params.sizes": [[1], [2]]})));
    sandbox.run(&["-o", "steps.job.params.sizes.0=9"]).fails(2, &["the sweep sets all of `params.sizes`"]);
    sandbox.pipeline(job(json!({"params.ratte": [1, 2]}))).run(&[]).fails(2, &["did you mean `rate`"]);
}

#[test]
fn every_metric_is_ranked_in_its_own_direction() {
    let registry = engine_cli::registry();
    let metrics = Vec::from_iter(registry.names::<dyn Metric>().filter_map(|kind| {
        let metric: Part<dyn Metric> = registry.parse(&json!({"type": kind})).unwrap();
        Some((metric.name().unwrap_or(kind.into()), metric.direction()?))
    }));
    let point = |value: u8| Value::from_iter(metrics.iter().map(|(name, _)| (name, value)));
    let mut steps = json!({"score": scored(json!({"sweep": {"params": [point(2), point(1), point(3)]}}))});
    for (name, _) in &metrics {
        steps[name] = json!({"type": "select_best", "from": {"ref": "score"}, "metric": name});
    }
    let sandbox = Sandbox::new();
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    assert!(metrics.len() > 10);
    for (name, direction) in &metrics {
        assert_eq!(
            call.metrics(name)[name],
            if *direction == Direction::Lower { 1.0 } else { 3.0 },
            "{name}"
        );
    }
}
