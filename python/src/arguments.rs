//! The arguments of a function: JSON, with other steps' results and Python's own values inside.

use std::fmt;
use std::path::{Path, PathBuf};

use engine_core::config::{by_shape, parse};
use engine_core::{Error, Input, Result};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::function::{Function, Parameter};

pub(crate) enum Argument {
    Plain(Value),
    List(Vec<Argument>),
    Dict(Arguments),
    /// A result, or the item of its value that has this key.
    Result(Input, Value),
    /// What `repr` gives for a tuple, a set or the like.
    Literal(String),
    Object(Object),
}

/// Any value from Python, in a file that `engine.run` wrote.
#[derive(Deserialize)]
pub(crate) struct Object {
    file: PathBuf,
    digest: String,
    /// Those in it that could be paths.
    strings: Vec<String>,
}

/// By name, in the order in which they are written.
#[derive(Default)]
pub(crate) struct Arguments(pub Vec<(String, Argument)>);

impl<'de> Deserialize<'de> for Argument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| match value {
            Value::Array(_) => parse(value).map(Self::List),
            Value::Object(fields) if value["ref"].is_string() => {
                let mut whole = fields.clone();
                let key = whole.shift_remove("key").unwrap_or_default();
                Ok(Self::Result(parse(&whole.into())?, key))
            }
            Value::Object(fields) => match Vec::from_iter(fields)[..] {
                [(tag, inner)] if tag == "$literal" => parse(inner).map(Self::Literal),
                [(tag, inner)] if tag == "$object" => Ok(Self::Object(Object::deserialize(inner)?)),
                _ => parse(value).map(Self::Dict),
            },
            _ => Ok(Self::Plain(value.clone())),
        })
    }
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Arguments {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

impl Serialize for Argument {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Plain(value) => value.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Dict(fields) => serializer.collect_map(fields.0.iter().map(|(name, it)| (name, it))),
            Self::Result(input, Value::Null) => input.serialize(serializer),
            Self::Result(input, key) => (input, key).serialize(serializer),
            Self::Literal(text) => text.serialize(serializer),
            Self::Object(object) => json!({"$content": object.digest}).serialize(serializer),
        }
    }
}

impl Argument {
    /// As the worker takes it.
    pub fn tree(&self) -> Result<Value> {
        Ok(match self {
            Self::Plain(value) => json!(["json", value]),
            Self::List(items) => json!(["list", items.iter().map(Self::tree).collect::<Result<Vec<_>>>()?]),
            Self::Dict(fields) => {
                let items = fields.0.iter().map(|(name, it)| Ok(json!([name, it.tree()?])));
                json!(["dict", items.collect::<Result<Vec<_>>>()?])
            }
            Self::Result(input, key) => json!(["result", input.path()?, key]),
            Self::Literal(text) => json!(["literal", text]),
            Self::Object(object) => json!(["object", object.file]),
        })
    }

    /// What Python can tell apart and an ID does not: `1.0` from `1`, the order of a dict, and a tuple from its text.
    pub fn spell(&self, place: &str, spellings: &mut Vec<String>) {
        match self {
            Self::Plain(value) if value.is_f64() && value.as_f64().is_some_and(|it| it.fract() == 0.0) => {
                spellings.push(format!("{place} is {value}"));
            }
            Self::List(items) => {
                items.iter().zip(0..).for_each(|(it, at)| it.spell(&format!("{place}[{at}]"), spellings))
            }
            Self::Dict(Arguments(fields)) => {
                let names = Vec::from_iter(fields.iter().map(|(name, _)| name));
                if !names.is_sorted() || names.iter().any(|name| name.starts_with('$')) {
                    spellings.push(format!("{place} has {}", json!(names)));
                }
                fields
                    .iter()
                    .for_each(|(name, it)| it.spell(&format!("{place}[{}]", json!(name)), spellings));
            }
            Self::Result(_, key) if !key.is_null() => spellings.push(format!("{place} is an item")),
            Self::Literal(_) => spellings.push(format!("{place} is a literal")),
            _ => {}
        }
    }

    /// Adds the strings in it, and the folders of the results.
    pub fn gather<'a>(&'a self, strings: &mut Vec<&'a str>, results: &mut Vec<&'a Path>) {
        match self {
            Self::Plain(value) => strings.extend(value.as_str()),
            Self::List(items) => items.iter().for_each(|it| it.gather(strings, results)),
            Self::Dict(fields) => fields.0.iter().for_each(|(_, it)| it.gather(strings, results)),
            Self::Result(input, _) => results.extend(input.path()),
            Self::Literal(text) => strings.extend(text.split('\'').skip(1).step_by(2)),
            Self::Object(object) => strings.extend(object.strings.iter().map(String::as_str)),
        }
    }

    /// Refuses JSON of a kind that the parameter's annotation rules out, and writes a number as that says.
    fn fit(&mut self, parameter: &Parameter) -> Result<()> {
        let Some(accepts) = &parameter.accepts else { return Ok(()) };
        let takes = |kind: &str| accepts.iter().any(|it| it == kind);
        let kind = match self {
            Self::Plain(Value::Null) => "None",
            Self::Plain(Value::Bool(_)) => "bool",
            Self::Plain(Value::Number(number)) => {
                let whole = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < (1u64 << 53) as f64);
                // The worker makes a float of it again, if the parameter is one.
                if let Some(whole) =
                    whole.filter(|it| takes("int") != takes("float") && it.is_sign_positive())
                {
                    *number = (whole as i64).into();
                }
                if number.is_f64() { "float" } else { "int" }
            }
            Self::Plain(_) => "str",
            Self::List(_) => "list",
            Self::Dict(_) => "dict",
            _ => return Ok(()),
        };
        let is_fine = takes(kind)
            || matches!((kind, takes("float"), takes("path")), ("int", true, _) | ("str", _, true));
        let error =
            || Error::new(format!("the function takes `{}` here, and this is `{kind}`", accepts.join(" | ")));
        if is_fine { Ok(()) } else { Err(error()) }
    }
}

impl Arguments {
    /// Checks them against a function's signature, and adds its defaults.
    pub fn fit(&mut self, function: &Function) -> Result<()> {
        for (name, parameter) in &function.parameters {
            let is_given = self.0.iter().any(|(given, _)| given == name);
            if !is_given && parameter.is_required {
                return Err(Error::new(format!("missing argument `{name}`")));
            } else if !is_given
                && let [default @ (Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_))] =
                    &parameter.default[..]
            {
                // Written or not, it is then the same in the ID. One that its own annotation rules out stays Python's affair.
                let mut default = Argument::Plain(default.clone());
                self.0.extend(default.fit(parameter).ok().map(|()| (name.clone(), default)));
            }
        }
        for (name, argument) in &mut self.0 {
            function
                .parameters
                .get(name)
                .map_or(Ok(()), |it| argument.fit(it))
                .map_err(|error| error.at_key(name))?;
        }
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(())
    }
}
