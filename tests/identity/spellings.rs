//! Configs that mean the same have the same ID.

use serde_json::{Value, json};

use crate::fuzzing::Draws;
use crate::planner::{Planner, varied_pipeline};

/// JSON text for `value`, with a random choice wherever there is one. Steps get `suffix` after their names.
fn respell(value: &Value, suffix: &str, draws: &mut Draws) -> String {
    let gap = *draws.pick(&["", " ", "\r\n\t", " /* a note */ ", " // a note\n"]);
    match value {
        Value::Number(number) => {
            let float = number.as_f64().unwrap();
            draws.pick(&[number.to_string(), format!("{float:.4}"), format!("{float:e}")]).clone()
        }
        Value::String(text) if text == "table.csv" => {
            draws.pick(&["\"./table.csv\"", "\"moved/copy.CSV\""]).to_string()
        }
        Value::String(text) if draws.below(4) == 0 => {
            format!("\"{}\"", String::from_iter(text.chars().map(|c| format!("\\u{:04x}", u32::from(c)))))
        }
        Value::Array(items) if items.len() == 1 && draws.below(2) == 0 => respell(&items[0], suffix, draws),
        Value::Array(items) => {
            format!(
                "[{}{gap}]",
                Vec::from_iter(items.iter().map(|item| respell(item, suffix, draws))).join(",")
            )
        }
        Value::Object(fields) if fields.len() == 1 && fields.contains_key("type") && draws.below(2) == 0 => {
            fields["type"].to_string()
        }
        Value::Object(fields) => {
            let mut fields = fields.clone();
            if let Some(Value::String(step)) = fields.get_mut("ref") {
                *step += suffix;
                fields.extend((draws.below(2) == 0).then(|| ("type".into(), "ref".into())));
            }
            let mut entries = Vec::new();
            for (name, value) in &fields {
                let entry = format!("{gap}\"{name}\": {}", respell(value, suffix, draws));
                entries.insert(draws.below(entries.len() + 1), entry);
            }
            format!("{{{}{}}}", entries.join(","), draws.pick(&["", ","]))
        }
        _ => value.to_string(),
    }
}

#[test]
fn the_last_id_is_the_same_however_the_pipeline_is_written() {
    let (planner, plain) = (Planner::new(), varied_pipeline());
    planner.sandbox.write("moved/copy.CSV", std::fs::read(planner.sandbox.path("table.csv")).unwrap());
    let expected =
        planner.plan(plain.to_string().as_bytes(), &[], &[]).unwrap().id("say").unwrap().to_owned();
    for case in 0..60 {
        let (mut draws, mut steps) = (Draws::new("spellings", case), plain["steps"].clone());
        let (suffix, mut overrides) = (*draws.pick(&["", " 2", "-é"]), Vec::new());
        for field in ["seed", "train_steps", "train_dataloader", "clip_grad_norm"] {
            if draws.below(3) == 0 {
                let value = steps["model"].as_object_mut().unwrap().remove(field).unwrap();
                overrides.push(format!("steps.model{suffix}.{field}={value}"));
            }
        }
        for (field, value) in
            [("log_every", json!(case + 1)), ("step_metadata", json!([case, 0])), ("grad_accum", json!(1))]
        {
            steps["model"]
                .as_object_mut()
                .unwrap()
                .extend((draws.below(2) == 0).then(|| (field.into(), value)));
        }
        let renamed: Value = steps
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, step)| (format!("{name}{suffix}"), step.clone()))
            .collect();
        let text = respell(&json!({"steps": renamed}), suffix, &mut draws);
        let plan = planner.plan(text.as_bytes(), &overrides, &[]).unwrap();
        assert_eq!(plan.id(&format!("say{suffix}")), Some(expected.as_str()), "{text} {overrides:?}");
    }
}
