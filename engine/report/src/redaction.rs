//! Steps' records as they may be passed on: without the values of `env`, or the tokens in URLs.

use std::collections::BTreeSet;
use std::ops::Range;

use engine_core::config::Secrets;
use engine_workspace::StepRecord;
use serde_json::{Map, Value};

/// The field that holds a program's variables.
const ENV: &str = "env";

/// Knows the secrets of some steps, and takes them out of whatever tells of those steps.
pub struct Redactor {
    /// Every value of a variable, and every token.
    values: BTreeSet<String>,
    secrets: Secrets,
}

/// What an axis of a sweep sets.
enum Axis {
    Variable,
    AllVariables,
    Other,
}

impl Redactor {
    /// Learns the secrets in the configs and the names of `steps`.
    pub fn new<'a>(steps: impl IntoIterator<Item = &'a StepRecord> + Clone) -> Self {
        let mut values = BTreeSet::new();
        for step in steps.clone() {
            each_text(&mut step.config.clone(), &mut |text, is_variable| {
                values
                    .extend(Secrets::in_urls(text).chain(is_variable.then_some(&**text)).map(str::to_owned));
            });
        }
        // A run that is not over has no record of its cached steps, yet the names of later ones have their points.
        for name in steps.into_iter().flat_map(|step| step.needs.iter().chain([&step.name])) {
            for (_, mut value) in variables_in(name, &values) {
                each_variable(&mut value, &mut |text, _| _ = values.insert(text.clone()));
            }
            values.extend(Secrets::in_urls(name).map(str::to_owned));
        }
        Self { secrets: Secrets::new(values.iter().map(String::as_str)), values }
    }

    /// Redacts all that a record tells. Its name stays the one by which other redacted records know it.
    pub fn record(&self, step: &mut StepRecord) {
        step.needs.iter_mut().chain([&mut step.name]).for_each(|name| *name = self.name(name));
        step.error = step.error.as_deref().map(|error| self.message(error));
        let config = self.json(step.config.clone());
        if config != *step.config {
            step.config =
                serde_json::value::to_raw_value(&config).expect("a JSON value can be written").into();
        }
    }

    /// A step's name, with its point redacted.
    pub fn name(&self, name: &str) -> String {
        let mut name = name.to_owned();
        for (range, mut value) in variables_in(&name, &self.values).into_iter().rev() {
            each_variable(&mut value, &mut |text, _| *text = Secrets::stand_in(text));
            name.replace_range(range, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        let (step, point) = name.split_at(name.find('[').unwrap_or(name.len()));
        step.to_owned() + &self.text(point)
    }

    /// A config, the settings of a point by their axes, or a file of a result.
    pub fn json(&self, mut json: Value) -> Value {
        each_text(&mut json, &mut |text, is_variable| {
            *text = if is_variable { Secrets::stand_in(text) } else { self.text(text) };
        });
        json
    }

    /// The name of a metric or a file.
    pub fn text(&self, text: &str) -> String {
        self.secrets.hide(text)
    }

    /// What a program wrote.
    pub(crate) fn message(&self, text: &str) -> String {
        self.secrets.hide_traces(text)
    }
}

impl Axis {
    /// Where two steps sweep one field, the axis starts with the step's name.
    fn of(axis: &str) -> Self {
        match axis.split('.').take_while(|field| *field != "params").position(|field| field == ENV) {
            Some(depth) if depth + 1 == axis.split('.').count() => Axis::AllVariables,
            Some(_) => Axis::Variable,
            None => Axis::Other,
        }
    }
}

type Visit<'a> = dyn FnMut(&mut String, bool) + 'a;

/// Visits each text in a config or a point, and tells whether it is the value of a variable.
fn each_text(json: &mut Value, visit: &mut Visit) {
    match json {
        Value::Object(fields) => each_field(fields, visit),
        other => each_inner_text(other, visit),
    }
}

fn each_field(fields: &mut Map<String, Value>, visit: &mut Visit) {
    for (name, value) in fields {
        match Axis::of(name) {
            Axis::Variable => each_variable(value, visit),
            Axis::AllVariables if value.is_object() => each_variable(value, visit),
            _ => each_inner_text(value, visit),
        }
    }
}

fn each_inner_text(json: &mut Value, visit: &mut Visit) {
    match json {
        Value::String(text) => visit(text, false),
        Value::Array(items) => items.iter_mut().for_each(|item| each_inner_text(item, visit)),
        // A reference to a whole sweep has the point of each step.
        Value::Object(fields) if fields.contains_key("$ref") => {
            fields.get_mut("point").into_iter().for_each(|point| each_text(point, visit));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| each_inner_text(field, visit)),
        _ => {}
    }
}

fn each_variable(json: &mut Value, visit: &mut Visit) {
    match json {
        Value::String(text) => visit(text, true),
        Value::Object(variables) => variables.values_mut().for_each(|value| each_variable(value, visit)),
        _ => {}
    }
}

/// Where a name such as `fetch[env.KEY=abc,seed=1]` has variables, each with its value or its map of values.
fn variables_in(name: &str, known: &BTreeSet<String>) -> Vec<(Range<usize>, Value)> {
    let mut found: Vec<(Range<usize>, Value)> = Vec::new();
    for (at, _) in name.match_indices('=') {
        let done = found.last().map_or(0, |(range, _)| range.end);
        let Some((_, axis)) = name.get(done..at).and_then(|before| before.rsplit_once(['[', ','])) else {
            continue;
        };
        let (start, rest) = (at + 1, &name[at + 1..]);
        match Axis::of(axis) {
            Axis::Variable => {
                let value = leading_value(rest, known);
                found.push((start..start + value.len(), value.into()));
            }
            Axis::AllVariables => {
                let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
                if let Some(Ok(variables @ Value::Object(_))) = stream.next() {
                    found.push((start..start + stream.byte_offset(), variables));
                }
            }
            Axis::Other => {}
        }
    }
    found
}

/// The value with which the `rest` of a point starts. It may have commas and brackets of its own, so unless it
/// is `known`, it reaches as far as it could.
fn leading_value<'a>(rest: &'a str, known: &BTreeSet<String>) -> &'a str {
    let mut candidates = rest.rmatch_indices([',', ']']).map(|(end, _)| &rest[..end]);
    candidates.find(|value| known.contains(*value)).unwrap_or_else(|| {
        let is_number = |setting: &str| setting.split_once('=').is_some_and(|it| it.1.parse::<f64>().is_ok());
        let mut value = rest.strip_suffix(']').unwrap_or(rest);
        while let Some((before, _)) = value.rsplit_once(',').filter(|(_, last)| is_number(last)) {
            value = before;
        }
        value
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_variable_is_found_in_a_name_whatever_it_holds() {
        let known = BTreeSet::from(["a", "a,b=c]", ""].map(String::from));
        for (name, expected) in [
            ("x[env.A=a,mode=fast]", json!(["a"])),
            ("x[env.A=a,b=c],x.env.B=,seed=1]", json!(["a,b=c]", ""])),
            ("x[env.A=host=h,password=p,seed=1]", json!(["host=h,password=p"])),
            (r#"x[env={"A":"\",env.B=]"},seed=1]"#, json!([{"A": "\",env.B=]"}])),
            ("x[inputs.from=old/y[env.A=a]]", json!(["a"])),
            ("env.A=x[env=pong,params.env.name=pong]", json!([])),
        ] {
            let found = variables_in(name, &known).into_iter().map(|(_, value)| value);
            assert_eq!(Value::from_iter(found), expected, "{name}");
        }
    }
}
