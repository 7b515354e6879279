//! A config's schema as a list of fields that people can read.

use serde::Serialize;
use serde_json::Value;

/// One field of a type. One inside an object has a dotted name.
#[derive(Serialize)]
pub(crate) struct Field {
    pub name: String,
    /// What it takes, such as `number` or `[string]`.
    pub takes: String,
    /// `required`, its default as JSON, or nothing.
    pub default: String,
    pub description: String,
}

pub(super) fn of(schema: &Value) -> Vec<Field> {
    let mut fields = Vec::new();
    add_fields(schema, "", &mut fields);
    fields
}

/// The doc comment, on one line.
pub(super) fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The forms that a value may have.
pub(super) fn alternatives(schema: &Value) -> Vec<&Value> {
    match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        Some(each) if !is_link(schema) => each.iter().flat_map(alternatives).collect(),
        _ => vec![schema],
    }
}

/// Whether it stands for a path or a reference, whose forms are the same everywhere.
pub(super) fn is_link(schema: &Value) -> bool {
    schema["title"] == "input" || schema["title"] == "reference"
}

/// The names under `type`, without `null`.
pub(super) fn types(schema: &Value) -> impl Iterator<Item = &str> {
    let listed = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    listed.iter().filter_map(Value::as_str).filter(|name| *name != "null")
}

fn add_fields(schema: &Value, prefix: &str, fields: &mut Vec<Field>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
        let choices = alternatives(field).into_iter().filter(|choice| *choice != field);
        let choices = choices.filter_map(|choice| {
            choice.get("description")?;
            Some(format!(" `{}`: {}", choice["const"].as_str()?, description(choice)))
        });
        let name = format!("{prefix}{name}");
        fields.push(Field {
            name: name.clone(),
            takes: takes(field),
            default: if is_required { "required".into() } else { default(&field["default"]) },
            description: description(field) + &choices.collect::<String>(),
        });
        if let Some((place, inner)) = inner_object(field) {
            add_fields(inner, &format!("{name}.{place}"), fields);
        }
    }
}

/// The struct that a field holds, alone, in a list, or under names of the user's choice.
fn inner_object(schema: &Value) -> Option<(&'static str, &Value)> {
    alternatives(schema).into_iter().filter(|form| !is_link(form)).find_map(|form| {
        if form["properties"].as_object().is_some_and(|fields| fields.len() > 1) {
            return Some(("", form));
        }
        let named = || Some(("NAME.", inner_object(form.get("additionalProperties")?)?.1));
        form.get("items").and_then(inner_object).or_else(named)
    })
}

fn takes(schema: &Value) -> String {
    let mut forms: Vec<String> = Vec::new();
    for form in alternatives(schema).into_iter().flat_map(forms_of) {
        if !forms.contains(&form) {
            forms.push(form);
        }
    }
    if forms.is_empty() { "any JSON".into() } else { forms.join(" or ") }
}

fn forms_of(schema: &Value) -> Vec<String> {
    if let Some(name) = schema["family"].as_str().or(schema["title"].as_str().filter(|_| is_link(schema))) {
        return vec![name.into()];
    }
    if let Some(values) =
        schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice))
    {
        return values.iter().filter(|value| !value.is_null()).map(Value::to_string).collect();
    }
    let single =
        schema["properties"].as_object().filter(|fields| fields.len() == 1).and_then(|it| it.iter().next());
    let form = |name: &str| match (name, single) {
        ("array", _) => {
            match schema["minItems"].as_u64().filter(|_| schema["minItems"] == schema["maxItems"]) {
                Some(length) => format!("[{length} x {}]", takes(&schema["items"])),
                None => format!("[{}]", takes(&schema["items"])),
            }
        }
        ("object", Some((name, field))) => format!("{{\"{name}\": {}}}", takes(field)),
        ("object", _) if schema["additionalProperties"].is_object() => {
            format!("{{NAME: {}}}", takes(&schema["additionalProperties"]))
        }
        _ => name.to_owned(),
    };
    types(schema).map(form).collect()
}

fn default(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) if items.is_empty() => String::new(),
        Value::Array(items) => format!("[{}]", items.iter().map(default).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) if fields.is_empty() => String::new(),
        Value::Object(fields) if fields.contains_key("type") => default(&fields["type"]),
        // A default of type `f32` arrives with the digits of its `f64`.
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(wide) if f64::from(wide as f32) == wide => format!("{:?}", wide as f32),
            _ => number.to_string(),
        },
        _ => value.to_string(),
    }
}
