//! Fields that are filled from other results in more ways than a path.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::link::{Link, Target, Use};
use super::{by_shape, parse, scope};
use crate::{Any, Error, Kind, Ref, Result};

/// Any JSON. Each reference inside is replaced by the value that it names before the step runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Json(pub Value);

impl Deref for Json {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            Ok(Json(match value {
                _ if await_value(value)? => Value::Null,
                Value::Array(_) => parse::<Vec<Json>>(value)?.into_iter().map(|item| item.0).collect(),
                Value::Object(_) => parse::<BTreeMap<String, Json>>(value)?
                    .into_iter()
                    .map(|(name, item)| (name, item.0))
                    .collect(),
                _ => value.clone(),
            }))
        })
    }
}

/// If `value` is a reference, notes that the field being read waits for the value that it names.
pub(super) fn await_value(value: &Value) -> Result<bool> {
    if !value.get("ref").is_some_and(Value::is_string) {
        return Ok(false);
    }
    let link = Link::declare(Target::Step(parse(value)?), value, Any::NAME, Use::Value);
    scope::with(|scope| scope.awaited.push(link));
    Ok(true)
}

/// A reference that gathers all the points of a swept step, instead of fanning out with them.
///
/// The step runs even if some points failed.
#[derive(Clone)]
pub struct Sweep(Arc<Link>);

/// One point of a [`Sweep`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    /// Its value on each axis.
    pub settings: BTreeMap<String, Value>,
    /// The folder of its result, or why it has none.
    pub result: Result<PathBuf, String>,
}

impl Sweep {
    /// The names of the axes. They are known before anything runs.
    pub fn axes(&self) -> Vec<&String> {
        self.0.axes.get().into_iter().flatten().collect()
    }

    /// What the config of the first point [tells](crate::Step::facts), if its result is of kind `K`.
    pub fn facts<K: crate::Kind>(&self) -> Option<&K::Facts> {
        self.0.facts.get()?.downcast_ref()
    }

    /// The points, in the order of the grid. It is empty until the step runs.
    pub fn points(&self) -> &[Point] {
        self.0.points.get().map_or(&[], Vec::as_slice)
    }
}

impl Serialize for Sweep {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.identity().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Sweep {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| match Target::read(value)? {
            Target::Step(reference) if reference.key.is_none() && reference.run.is_none() => {
                Ok(Sweep(Link::declare(Target::Step(reference), value, Any::NAME, Use::AllPoints)))
            }
            _ => Err(Error::new(format!("expected a plain reference to a swept step, found {value}"))
                .hint(r#"write {"ref": "STEP"}"#)),
        })
    }
}

impl JsonSchema for Sweep {
    fn schema_name() -> Cow<'static, str> {
        Ref::<Any>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Ref::<Any>::json_schema(generator)
    }
}
