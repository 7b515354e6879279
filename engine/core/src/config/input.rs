use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::by_shape;
use super::link::{Link, Target, Use};
use crate::{Any, Error, Kind, Result};

/// A file or folder that a step reads. It counts by its content, and a file also by its extension.
///
/// It is written as a path, a URL, an address such as `hf://ORG/NAME`, or a reference. A reference
/// gives the folder of a result of kind `K`, or with `key` one file of any result.
///
/// It serialises as the digest of its content, so a result that stores it holds no path.
pub struct Input<K = Any>(pub(crate) Arc<Link>, PhantomData<fn() -> K>);

impl<K: Kind> Input<K> {
    /// Where the content is on this machine. That of a reference is known once its step has a result.
    pub fn path(&self) -> Result<&Path> {
        let path = self.0.path.get().map(AsRef::as_ref);
        path.ok_or_else(|| self.blame(Error::new(format!("`{self}` is not available yet"))))
    }

    /// What the config of the step that is referred to [tells](crate::Step::facts), if anything.
    pub fn facts(&self) -> Option<&K::Facts> {
        self.0.facts.get()?.downcast_ref()
    }

    /// Whether this is the result of a step.
    pub fn is_reference(&self) -> bool {
        matches!(self.0.target, Target::Step(_))
    }

    /// Points an error at this field, wherever in the step it stands.
    pub fn blame(&self, error: impl Into<Error>) -> Error {
        error.into().under(&self.0.field)
    }
}

impl Input {
    pub(super) fn of(link: Arc<Link>) -> Self {
        Input(link, PhantomData)
    }

    /// An input only if `word` names a file, such as a script in a command. Call it while parsing.
    ///
    /// Otherwise it has no [`path`](Self::path), and counts as the word itself.
    pub fn if_file(word: &str) -> Self {
        let written = word.into();
        Input(Link::declare(Target::Path(word.to_owned()), &written, Any::NAME, Use::FileIfAny), PhantomData)
    }
}

/// The path, address or step name as the user wrote it, without passwords and tokens. For messages, never for results.
impl<K> fmt::Display for Input<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0.target {
            Target::Path(path) => f.write_str(path),
            Target::Remote(remote) => f.write_str(&crate::remote::shown(&remote.url)),
            Target::Step(reference) => f.write_str(&reference.step),
            Target::Detached => f.write_str("an input of an earlier step"),
        }
    }
}

impl<K> fmt::Debug for Input<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.written.fmt(f)
    }
}

impl<K> Clone for Input<K> {
    fn clone(&self) -> Self {
        Input(self.0.clone(), PhantomData)
    }
}

impl<K> Serialize for Input<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.identity().serialize(serializer)
    }
}

impl<'de, K: Kind> Deserialize<'de> for Input<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            let mut target = Target::read(value)?;
            if let Target::Remote(remote) = &mut target {
                remote.role = K::ROLE;
            }
            Ok(Input(Link::declare(target, value, K::NAME, Use::Path), PhantomData))
        })
    }
}

impl<K> JsonSchema for Input<K> {
    fn schema_name() -> Cow<'static, str> {
        "input".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let url = json_schema!({
            "type": "object",
            "properties": {
                "url": {"type": "string"},
                "sha256": {"type": "string", "description": "What the download must hash to."},
                "unpack": {"type": "boolean", "description": "Whether to take the content of an archive."},
                "key": {"type": "string", "description": "A file or folder inside what was fetched."},
            },
            "required": ["url"],
            "additionalProperties": false,
        });
        json_schema!({"title": "input", "anyOf": [{"type": "string"}, url, generator.subschema_for::<Ref<K>>()]})
    }
}

/// An [`Input`] that must be the result of another step, of kind `K`: `{"ref": "data"}`.
pub struct Ref<K = Any>(Input<K>);

impl<K> Deref for Ref<K> {
    type Target = Input<K>;

    fn deref(&self) -> &Input<K> {
        &self.0
    }
}

impl<K> fmt::Display for Ref<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<K> fmt::Debug for Ref<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<K> Clone for Ref<K> {
    fn clone(&self) -> Self {
        Ref(self.0.clone())
    }
}

impl<K> Serialize for Ref<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, K: Kind> Deserialize<'de> for Ref<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            if !value.is_object() || value.get("url").is_some() {
                let example = value.as_str().unwrap_or("STEP");
                let error = Error::new(format!("expected a reference to a {}, found {value}", K::NAME));
                return Err(error.hint(format!("write {{\"ref\": {example:?}}}")));
            }
            super::parse(value).map(Ref)
        })
    }
}

impl<K> JsonSchema for Ref<K> {
    fn schema_name() -> Cow<'static, str> {
        "reference".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "title": "reference",
            "type": "object",
            "properties": {
                "type": {"const": "ref"},
                "ref": {"type": "string", "description": "The step whose result this stands for."},
                "key": {"type": ["string", "integer"], "description": "One file or value of the result."},
                "run": {"type": "string", "description": "An earlier run to take the result from."},
            },
            "required": ["ref"],
            "additionalProperties": false,
        })
    }
}
