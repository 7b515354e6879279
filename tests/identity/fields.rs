//! Every field counts in the ID, and spelling out its default does not. The fields come from the schemas.

use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::planner::Planner;

/// The types and fields that cannot change a byte of a result. Nothing else may stay out of the ID.
const OUTSIDE_THE_ID: [&str; 11] = [
    "parameter_statistics",
    "predict.trust_code",
    "shell_step.deterministic",
    "shell_step.inherit_env",
    "shell_step.resumes",
    "train.checkpoint_every",
    "train.device_count",
    "train.keep_checkpoints",
    "train.log_every",
    "train.stall_timeout",
    "wandb",
];

/// Pairs of values that a schema may allow, each of two different meanings.
fn pairs(schema: &Value) -> Vec<[Value; 2]> {
    let options = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let constants = options
        .clone()
        .filter_map(|option| option.get("const"))
        .chain(schema["enum"].as_array().into_iter().flatten());
    let constants = Vec::from_iter(constants.filter(|constant| !constant.is_null()).cloned());
    let mut all = Vec::from_iter(constants.windows(2).map(|pair| [pair[0].clone(), pair[1].clone()]));
    all.extend(options.flat_map(pairs));
    let is = |name: &str| {
        schema["type"] == name || schema["type"].as_array().is_some_and(|all| all.contains(&name.into()))
    };
    let plain = match schema["family"].as_str() {
        Some("model") => json!([[{"type": "mlp", "hidden": [2]}, {"type": "mlp", "hidden": [3]}]]),
        Some("layer") => json!([["relu", "tanh"]]),
        Some("optimizer") => json!([["adamw", "sgd"]]),
        Some("schedule") => json!([["cosine", "linear"]]),
        Some("loss") => json!([["mse", "l1"]]),
        Some("metric") => json!([["accuracy", "f1"]]),
        Some("callback") => json!([["ema", "snapshots"]]),
        Some("augmentation") => json!([["flip", "mixup"]]),
        Some("dataloader") => json!([[{"batch_size": 2}, {"batch_size": 3}]]),
        _ if is("boolean") => json!([[false, true]]),
        _ if is("integer") => json!([[2, 4], [0, 1], [8, 16]]),
        _ if is("number") => json!([[0.25, 0.5], [2, 4]]),
        _ if is("string") => {
            json!([["table.csv", "other.csv"], ["train", "test"], [",", "."], ["loss", "accuracy"]])
        }
        _ => json!([]),
    };
    all.extend(serde_json::from_value::<Vec<[Value; 2]>>(plain).unwrap());
    if is("array") {
        let length = schema["minItems"].as_u64().unwrap_or(1) as usize;
        all.extend(
            pairs(&schema["items"]).into_iter().map(|pair| pair.map(|item| vec![item; length].into())),
        );
    }
    if schema["additionalProperties"].is_object() {
        all.push([json!({"train": 0.5, "test": 0.5}), json!({"train": 0.75, "test": 0.25})]);
        all.extend(
            pairs(&schema["additionalProperties"])
                .into_iter()
                .map(|pair| pair.map(|value| json!({"x": value}))),
        );
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let values = if name == "ref" { vec![[json!("data"), json!("more")]] } else { pairs(field) };
        all.extend(values.into_iter().map(|pair| pair.map(|value| with(&required(schema), name, value))));
    }
    all
}

fn with(object: &Value, field: &str, value: Value) -> Value {
    let mut object = object.clone();
    object[field] = value;
    object
}

/// An object with the fields that have no default.
fn required(schema: &Value) -> Value {
    let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let first =
        |name: &str| pairs(&schema["properties"][name]).first().map_or(json!(1), |pair| pair[0].clone());
    names.map(|name| (name, first(name))).collect()
}

/// A step that holds a part, or the step itself.
fn host(family: &str, part: Value) -> Value {
    let train = json!({
        "type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [2]}, "optimizer": "sgd",
        "validation_split": "test", "train_steps": 100,
    });
    match family {
        "step" => part,
        "layer" => with(&train, "model", json!({"type": "graph", "layers": [part]})),
        "augmentation" => with(&train, "train_dataloader", json!({"augment": [part]})),
        "dataloader" => with(&train, "train_dataloader", part),
        "schedule" => with(&train, "lr_scheduler", part),
        "metric" | "callback" => with(&train, &format!("{family}s"), part),
        _ => with(&train, family, part),
    }
}

#[test]
fn each_field_changes_the_id_and_its_default_does_not() {
    let planner = Planner::new();
    let table = |path| json!({"type": "data::table", "path": {"train": path, "test": path}});
    let mut generator =
        SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let (mut tried, mut untried, mut wrong) = (0, Vec::new(), BTreeSet::new());
    for family in planner.engine.registry.catalog(&mut generator) {
        let id = |part: &Value| {
            let steps = json!({"data": table("table.csv"), "more": table("other.csv"), "it": host(family.name, part.clone())});
            let plan = planner.plan(json!({"steps": steps}).to_string().as_bytes(), &[], &["it".into()]);
            plan.ok().map(|plan| plan.id("it").unwrap().to_owned())
        };
        for (name, schema) in &family.members {
            let mut base = with(&required(schema.as_value()), "type", json!(name));
            let beside = json!({
                "bert": {"width": 16},
                "gpt": {"width": 16},
                "llama": {"width": 16},
                "vit": {"width": 16},
                "step": {"every": 5},
                "data::table": {"target": "y", "folds": 5, "fold": 0},
                "predict": {"input": "table.csv"},
                "select_best": {"metric": "accuracy"},
                "shell_step": {"shell_command": "true"},
                "train": {"validation_split": "test"},
            });
            base.as_object_mut().unwrap().extend(beside[name].as_object().cloned().unwrap_or_default());
            let plain = id(&base);
            for (field, schema) in schema.as_value()["properties"].as_object().into_iter().flatten() {
                let full_name = format!("{name}.{field}");
                if let Some(default) = schema.get("default").filter(|_| base.get(field).is_none())
                    && id(&with(&base, field, default.clone())) != plain
                {
                    wrong.insert(format!("spelling out the default of {full_name} changes the ID"));
                }
                let ids = |pair: [Value; 2]| pair.map(|value| id(&with(&base, field, value)));
                let Some([one, other]) = pairs(schema).into_iter().map(ids).find(|ids| !ids.contains(&None))
                else {
                    untried.push(full_name);
                    continue;
                };
                tried += 1;
                let is_outside = OUTSIDE_THE_ID.iter().any(|outside| [*name, &full_name].contains(outside));
                if (one == other) != is_outside {
                    wrong.insert(format!("{full_name} disagrees with OUTSIDE_THE_ID"));
                }
            }
        }
    }
    println!("{tried} fields were tried, and not {untried:?}");
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(tried > 4 * untried.len(), "too many fields took none of the values: {untried:?}");
}
