use serde_json::{Value, json};

use crate::lab::Lab;

fn error(steps: Value) -> String {
    let lab = Lab::new();
    lab.write("project/table.csv", "a,b");
    let error = lab.plan(steps).err().expect("the pipeline is wrong").to_string();
    assert!(!lab.workspace().root().exists());
    error
}

#[test]
fn each_mistake_in_a_config_is_named_with_its_field() {
    let deep = |rule: Value| json!({"rule": {"type": "chain", "rules": ["sgd", {"type": "chain", "rules": [rule]}]}});
    let cases = [
        (json!({"sed": 1}), "sed: unknown field `sed` (did you mean `seed`?)"),
        (
            json!({"cache_result": false}),
            "cache_result: unknown field `cache_result` (did you mean `cache_results`?)",
        ),
        (json!({"type": "fitt"}), "type: unknown step type `fitt` (did you mean `fit`?)"),
        (json!({"seed": -1}), "seed: expected a whole number, 0 or more, found -1"),
        (json!({"seed": 1.5}), "seed: expected a whole number, 0 or more, found 1.5"),
        (json!({"shards": 0}), "shards: expected a whole number, 1 or more, found 0"),
        (json!({"split": "tset"}), "split: unknown split `tset` (did you mean `test`?)"),
        (
            json!({"dataset": "data"}),
            r#"dataset: expected a reference to a dataset, found "data" (write {"ref": "data"})"#,
        ),
        (json!({"dataset": {"ref": "dta"}}), "dataset.ref: unknown step `dta` (did you mean `data`?)"),
        (json!({"dataset": {"reff": "data"}}), "dataset.reff: unknown field `reff` (did you mean `ref`?)"),
        (
            json!({"dataset": {"ref": "other"}}),
            "dataset: expected a dataset, but the step `other` gives a folder of files",
        ),
        (json!({"dataset": {"ref": "data", "key": "../x"}}), "dataset.key: `../x` points outside its folder"),
        (json!({"dataset": {"ref": "data", "run": "old"}}), "dataset.run: unknown run `old`"),
        (
            json!({"step_resources": {"memory": "lots"}}),
            r#"step_resources.memory: expected a size such as "2.5GiB", found "lots""#,
        ),
        (json!({"rule": ["sgd", "sdg"]}), "rule.1: unknown rule type `sdg` (did you mean `sgd`?)"),
        (json!({"rule": "chain"}), "rule: missing field `rules`"),
        (
            deep(json!({"learning_rat": 1})),
            "rule.rules.1.rules.0.learning_rat: unknown field `learning_rat` (did you mean `learning_rate`?)",
        ),
        (deep(json!({"learning_rate": -1})), "rule.rules.1.rules.0.learning_rate: must not be negative"),
        (
            deep(json!({"betas": [1, 2, 3]})),
            "rule.rules.1.rules.0.betas: expected a list of 2, found a list of 3",
        ),
        (deep(json!({"betas": [1, 1e39]})), "rule.rules.1.rules.0.betas.1: this number is too large"),
        (
            json!({"sweep": {"rule.learning_rat": [1]}}),
            "sweep.rule.learning_rat: unknown field `learning_rat` (did you mean `learning_rate`?)",
        ),
        (
            json!({"sweep": {"seed": [1, "x"]}}),
            r#"sweep.seed.1: expected a whole number, 0 or more, found the string "x""#,
        ),
        (json!({"sweep": {"seed": [1, 1.0]}}), "sweep.seed.1: the sweep has this value twice"),
        (json!({"sweep": {"seed": []}}), "sweep.seed: the sweep has no values for `seed`"),
        (json!({"seed": 1, "sweep": {"seed.x": [1]}}), "sweep.seed.x: `seed` is 1, and has no field `x`"),
    ];
    for (fields, expected) in cases {
        let mut model = json!({"type": "fit", "dataset": {"ref": "data"}});
        model.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let data = json!({"type": "data", "splits": {"train": 0.5, "test": 0.5}});
        assert_eq!(
            error(json!({"data": data, "other": {"type": "task"}, "model": model})),
            format!("steps.model.{expected}")
        );
    }
}

#[test]
fn flattened_and_either_or_fields_keep_their_place() {
    let cases = [
        (json!({"type": "data", "split": {}}), "split: unknown field `split` (did you mean `splits`?)"),
        (json!({"type": "data", "splits": 3}), "splits: expected an object, found 3"),
        (
            json!({"type": "data", "groups": "tabel.csv"}),
            "groups: `tabel.csv` does not exist (did you mean `table.csv`?)",
        ),
        (
            json!({"type": "data", "path": {"a": "table.csv", "b": 7}}),
            r#"path.b: expected a path, a URL or {"ref": STEP}, found 7"#,
        ),
        (
            json!({"type": "data", "path": "htps://host/a"}),
            "path.url: unknown kind of address `htps` (did you mean `https`?)",
        ),
    ];
    for (step, expected) in cases {
        assert_eq!(error(json!({"data": step})), format!("steps.data.{expected}"));
    }
}

#[test]
fn a_cycle_is_named() {
    let task = |after: &str| json!({"type": "task", "after": [{"ref": after}]});
    let found = error(json!({"start": task("a"), "a": task("b"), "b": task("c"), "c": task("a")}));
    assert!(found.starts_with("steps.c.after.0.ref: the steps form a cycle: a -> b -> c -> a"), "{found}");
}

#[test]
fn input_past_a_limit_is_refused() {
    let axis: Vec<u32> = (0..1000).collect();
    let found = error(json!({"a": {"type": "task", "sweep": {"size": axis, "b": axis, "c": axis}}}));
    assert!(found.contains("more than 200000 points"), "{found}");
    let nested = format!("{}{}", "[".repeat(100), "]".repeat(100));
    assert!(Lab::new().plan(nested).err().unwrap().message().contains("nested at most 64 deep"));
}

#[test]
fn mangled_pipelines_and_overrides_never_panic() {
    let text = json!({
        "dätä": {"type": "data", "path": {"a": "x"}, "sweep": {"grid": {"splits.a": [0.5, 1]}, "sample": 1}},
        "b": {"type": "fit", "dataset": {"ref": "dätä"}, "rule": [{"betas": [1, 2]}], "seed": {"ref": "dätä", "key": "a"}},
    });
    let mangle = |text: &str, seed: u32| {
        let (mut chars, random) =
            (text.chars().collect::<Vec<_>>(), *engine_core::Digest::of(&seed.to_le_bytes()).as_bytes());
        for [from, to] in random.as_chunks().0.iter().take(1 + seed as usize % 2) {
            let length = chars.len();
            chars[*to as usize % length] = chars[*from as usize % length];
        }
        String::from_iter(chars)
    };
    let mut lab = Lab::new();
    lab.write("project/x", "");
    assert!(lab.plan(&text).is_ok());
    let mut refused = 0;
    for seed in 0..600 {
        lab.overrides =
            if seed % 3 == 0 { vec![mangle("steps.b.rule.0.betas=[1,2]", seed)] } else { Vec::new() };
        refused += u32::from(
            lab.plan(if seed % 3 == 0 { text.to_string() } else { mangle(&text.to_string(), seed) }).is_err(),
        );
    }
    assert!(refused > 400);
}
