//! Lengths of time in a run.

use std::borrow::Cow;
use std::num::NonZeroU64;

use engine_core::config::{by_shape, parse};
use engine_core::{Error, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use crate::range;

/// A number of updates, written `100`, or of epochs, written `{"epochs": 2}`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Span {
    /// This many updates.
    Updates(NonZeroU64),
    /// This many passes over the data.
    Epochs {
        /// It may have a fraction.
        epochs: f64,
    },
}

impl Span {
    /// One update.
    pub const UPDATE: Self = Self::Updates(NonZeroU64::MIN);
    /// One epoch.
    pub const EPOCH: Self = Self::Epochs { epochs: 1.0 };

    /// Its length in updates, which is 1 at least. `per_epoch` is `None` for an endless stream.
    pub fn updates(self, per_epoch: Option<u64>) -> Result<u64> {
        match (self, per_epoch) {
            (Self::Updates(updates), _) => Ok(updates.get()),
            (Self::Epochs { epochs }, Some(per_epoch)) => {
                Ok(((epochs * per_epoch as f64).round() as u64).max(1))
            }
            (Self::Epochs { .. }, None) => {
                Err(Error::new("the training data is an endless stream, which has no epochs")
                    .hint("count in updates"))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Epochs {
            epochs: f64,
        }
        by_shape(deserializer, |value| {
            if !value.is_object() {
                return parse(value).map(Span::Updates);
            }
            let Epochs { epochs } = parse(value)?;
            range::positive("epochs", epochs).map(|()| Span::Epochs { epochs })
        })
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "updates or epochs".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let epochs = json_schema!({
            "type": "object",
            "properties": {"epochs": {"type": "number", "exclusiveMinimum": 0}},
            "required": ["epochs"],
            "additionalProperties": false,
        });
        json_schema!({"anyOf": [{"type": "integer", "minimum": 1}, epochs]})
    }
}

/// The time between checkpoints.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Period {
    Work(Span),
    Time { seconds: f64 },
}

impl Default for Period {
    fn default() -> Self {
        Self::Time { seconds: 60.0 }
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Time {
            seconds: f64,
        }
        by_shape(deserializer, |value| {
            if value.get("seconds").is_none() {
                return parse(value).map(Period::Work);
            }
            let Time { seconds } = parse(value)?;
            range::positive("seconds", seconds).map(|()| Period::Time { seconds })
        })
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "updates, epochs or seconds".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let seconds = json_schema!({
            "type": "object",
            "properties": {"seconds": {"type": "number"}},
            "required": ["seconds"],
        });
        json_schema!({"anyOf": [generator.subschema_for::<Span>(), seconds]})
    }
}
