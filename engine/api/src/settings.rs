//! A step's config as flat, dotted settings.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use engine_workspace::StepRecord;
use serde_json::Value;

use crate::address::split_point;

/// How many references away a setting still tells two results apart.
const FARTHEST: usize = 16;

/// The step's own settings, with defaults filled in. An input or a reference is one setting.
pub fn own(step: &StepRecord) -> Vec<(String, &Value)> {
    let mut settings = Vec::new();
    flatten("", &step.config, &mut settings);
    settings
}

/// Its own settings and, under the field that refers to each, those of the steps that it stands on.
pub fn inherited(step: &StepRecord, by_id: &HashMap<&str, &StepRecord>) -> BTreeMap<String, Value> {
    let (mut settings, mut seen) = (BTreeMap::new(), HashSet::new());
    let mut pending = VecDeque::from([(String::new(), step, 0)]);
    while let Some((prefix, step, distance)) = pending.pop_front() {
        for (name, value) in own(step) {
            let name = join(&prefix, &name);
            match value["$ref"].as_str().and_then(|id| by_id.get(id)).filter(|_| distance < FARTHEST) {
                // An implied step, such as `model.trace`, repeats the settings of its part.
                Some(need) if split_point(&need.name).0.contains('.') => {
                    settings.extend(need.result.map(|result| (name, format!("{result:.8}").into())));
                }
                Some(need) => pending.extend(seen.insert(&need.id).then_some((name, *need, distance + 1))),
                None => drop(settings.insert(name, value.clone())),
            }
        }
        // A value that it took from another step is a setting above, and that step's own come under it.
        let origins = step.counted.as_ref().and_then(|counted| counted["$values"].as_object());
        for (name, origin) in origins.into_iter().flatten().filter(|_| distance < FARTHEST) {
            let need =
                origin["$ref"].as_str().and_then(|id| by_id.get(id)).filter(|need| seen.insert(&need.id));
            pending.extend(need.map(|need| (join(&prefix, name), *need, distance + 1)));
        }
    }
    settings
}

fn flatten<'a>(field: &str, value: &'a Value, settings: &mut Vec<(String, &'a Value)>) {
    match value {
        Value::Object(fields) if !fields.contains_key("$ref") && !fields.contains_key("$content") => {
            for (name, inner) in
                fields.iter().filter(|(name, _)| !["$version", "$spelling"].contains(&name.as_str()))
            {
                flatten(
                    &if name == "$values" { field.to_owned() } else { join(field, name) },
                    inner,
                    settings,
                );
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| flatten(&join(field, &index.to_string()), item, settings));
        }
        Value::Null => {}
        _ => settings.push((field.to_owned(), value)),
    }
}

fn join(outer: &str, name: &str) -> String {
    if outer.is_empty() { name.to_owned() } else { format!("{outer}.{name}") }
}
