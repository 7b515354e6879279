use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::{Map, Value};

use super::{by_shape, scope};
use crate::identity::{self, View};
use crate::{Error, Result, ResultExt};

/// A struct that a pipeline can name with `"type"`: a step or a part.
///
/// Whatever it serialises counts in the ID, so it must serialise every field that it reads.
pub trait Config: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The value of `"type"`.
    const NAME: &'static str;

    /// Raise it when the same config gives other bytes. Without one, each new binary is a new version.
    const VERSION: Option<u32> = None;

    /// Whether the part cannot change the result, like a callback that logs. It then stays out of the ID.
    const WATCH_ONLY: bool = false;

    /// Whether only the engine writes it. It is then left out of help, schemas and suggestions.
    const HIDDEN: bool = false;

    /// Checks what types cannot, right after parsing. Errors point at this struct's own fields.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

/// A trait whose implementations can be chosen in a pipeline: `impl Family for dyn Optimizer`.
pub trait Family: Send + Sync + 'static {
    /// A noun for messages, such as `optimizer`.
    const NAME: &'static str;

    /// The type that an object without `"type"` has.
    const DEFAULT_TYPE: Option<&'static str> = None;

    /// The schema of any fields that stand beside each member's own, and that someone else reads.
    fn shared_fields(_generator: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}

/// A field that holds any registered member of the family `F`, and dereferences to it.
///
/// It is written `{"type": "sgd", "momentum": 0.9}`, or `"sgd"` if all fields keep their defaults.
pub struct Part<F: ?Sized> {
    member: Arc<F>,
    config: Arc<dyn AnyConfig>,
    field: Vec<String>,
}

impl<F: Family + ?Sized> Part<F> {
    /// A part made in code, such as a default: `Part::new(Constant::default(), |part| part)`.
    pub fn new<P: Config>(config: P, upcast: fn(Arc<P>) -> Arc<F>) -> Self {
        let config = Arc::new(config);
        Part { member: upcast(config.clone()), config, field: Vec::new() }
    }

    /// The value of `"type"`.
    pub fn type_name(&self) -> &'static str {
        self.config.name()
    }

    /// Whether the part is [`Config::WATCH_ONLY`].
    pub fn is_watch_only(&self) -> bool {
        self.config.watch_only()
    }

    /// The config as its own type, if that is `P`.
    pub fn downcast<P: Config>(&self) -> Option<&P> {
        (&*self.config as &dyn Any).downcast_ref()
    }

    /// Turns an error about this part's own fields into one about the step's, wherever the part stands.
    pub fn blame(&self, error: impl Into<Error>) -> Error {
        error.into().under(&self.field)
    }

    /// A hash of all that counts in a key: its type, its version and its fields.
    pub fn digest(&self) -> Result<crate::Digest> {
        identity::tree(self, View::Key).map(|tree| identity::digest(&tree))
    }

    pub(crate) fn version(&self) -> Option<u32> {
        self.config.version()
    }

    fn read(value: &Value) -> Result<Self> {
        Self::read_without(value, &[])
    }

    /// Reads a part from an object in which the `foreign` fields are someone else's.
    pub(crate) fn read_without(value: &Value, foreign: &[&str]) -> Result<Self> {
        let registry = scope::with(|scope| scope.registry.clone());
        let registry = registry.ok_or_else(|| Error::new("parts can only be read with `Registry::parse`"))?;
        let names = || registry.names::<F>().collect::<Vec<_>>().join("`, `");
        let own = value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| *name != "type" && !foreign.contains(&name.as_str()));
        let fields: Map<_, _> = own.map(|(name, value)| (name.clone(), value.clone())).collect();
        let written = if value.is_object() { value.get("type") } else { Some(value) };
        let at_type = |error: Error| if value.is_object() { error.at("type") } else { error };
        let name = match (written, F::DEFAULT_TYPE) {
            (Some(Value::String(name)), _) => name,
            (None, Some(name)) => name,
            (Some(other), _) => {
                let error = Error::new(format!("expected the type of {}, found {other}", F::NAME));
                return Err(at_type(error.hint(format!("one of `{}`", names()))));
            }
            (None, None) => {
                let error = Error::new(format!("this {} has no `type`", F::NAME));
                return Err(error.hint(format!("add \"type\" with one of `{}`", names())));
            }
        };
        let Some(part_type) = registry.part_type::<F>(name) else {
            return Err(at_type(Error::unknown(
                &format!("{} type", F::NAME),
                name,
                registry.all_names::<F>(),
            )));
        };
        Ok(Part { field: scope::field(), ..part_type.read(Value::Object(fields))? })
    }

    pub(crate) fn written(&self, view: View) -> Result<Value> {
        if view != View::Plain && self.is_watch_only() {
            return Ok(identity::WATCH_ONLY.into());
        }
        let mut fields = Map::from_iter([("type".to_owned(), self.type_name().into())]);
        if view != View::Plain {
            let version = match self.version() {
                Some(version) => Value::from(version),
                None => identity::binary_digest().context("cannot identify this program")?.to_string().into(),
            };
            fields.insert("$version".to_owned(), version);
        }
        match self.config.fields()? {
            Value::Object(own) => fields.extend(own),
            _ => {
                return Err(Error::new(format!("`{}` must be a struct with named fields", self.type_name())));
            }
        }
        Ok(Value::Object(fields))
    }
}

impl<F: ?Sized> Deref for Part<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.member
    }
}

impl<F: ?Sized> Clone for Part<F> {
    fn clone(&self) -> Self {
        Part { member: self.member.clone(), config: self.config.clone(), field: self.field.clone() }
    }
}

impl<F: ?Sized> fmt::Debug for Part<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.config.name(), self.config.fields().unwrap_or_default())
    }
}

impl<F: Family + ?Sized> Serialize for Part<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.written(identity::view()).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de, F: Family + ?Sized> Deserialize<'de> for Part<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, Self::read)
    }
}

impl<F: Family + ?Sized> JsonSchema for Part<F> {
    fn schema_name() -> Cow<'static, str> {
        F::NAME.into()
    }

    /// Only a registry knows the members, so this names the family in its [catalog](crate::Registry::catalog).
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["object", "string"], "family": F::NAME})
    }
}

/// [`Config`] without its type.
trait AnyConfig: Any + Send + Sync {
    fn name(&self) -> &'static str;
    fn version(&self) -> Option<u32>;
    fn watch_only(&self) -> bool;
    fn fields(&self) -> serde_json::Result<Value>;
}

impl<P: Config> AnyConfig for P {
    fn name(&self) -> &'static str {
        P::NAME
    }
    fn version(&self) -> Option<u32> {
        P::VERSION
    }
    fn watch_only(&self) -> bool {
        P::WATCH_ONLY
    }
    fn fields(&self) -> serde_json::Result<Value> {
        // A unit struct has no fields, and serde writes it as null.
        serde_json::to_value(self).map(|fields| if fields.is_null() { Map::new().into() } else { fields })
    }
}
