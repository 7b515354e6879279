//! Values that hold a field's place until the result that it refers to exists.
//!
//! Serde buffers a flattened field without saying what type it wants, so only the schema can tell.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// For each field of a config that can take a value from another result, some value of its type.
pub(super) fn by_field(schema: fn(&mut SchemaGenerator) -> Schema) -> Map<String, Value> {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let schema = schema(&mut settings.into_generator());
    let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    fields.filter_map(|(name, field)| Some((name.clone(), example(field)?))).collect()
}

fn example(schema: &Value) -> Option<Value> {
    // A path from another result's content would count in no ID.
    if schema["title"] == "input" {
        return None;
    }
    if let Some(alternatives) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return alternatives.iter().filter_map(example).min_by_key(|example| !example.is_number());
    }
    let types = &schema["type"];
    let allows = |name: &str| types == name || types.as_array().is_some_and(|all| all.contains(&name.into()));
    let plain =
        [("integer", json!(1)), ("number", json!(1)), ("string", json!("1")), ("boolean", json!(false))];
    let plain = plain.into_iter().find(|(name, _)| allows(name)).map(|(_, example)| example);
    let list = || {
        Some(vec![example(schema.get("items")?)?; schema["minItems"].as_u64().unwrap_or(1) as usize].into())
    };
    schema.get("const").or(schema["enum"].get(0)).cloned().or(plain).or_else(list)
}
