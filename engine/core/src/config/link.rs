//! A place in a config that points outside it. The planner and the scheduler fill in what it points at.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::Value;

use super::{parse, scope};
use crate::identity::{self, View};
use crate::step::Facts;
use crate::{Error, Result};

pub(crate) struct Link {
    pub field: Vec<String>,
    pub written: Value,
    pub target: Target,
    /// The name of the [`Kind`](crate::Kind) that is wanted.
    pub kind: &'static str,
    /// What it counts as in the ID.
    pub id: OnceLock<Value>,
    /// What it counts as in the key.
    pub key: OnceLock<Value>,
    pub facts: OnceLock<Facts>,
    pub path: OnceLock<PathBuf>,
}

pub(crate) enum Target {
    Path(String),
    Remote(Remote),
    Step(Reference),
    /// Read back from a result, which keeps the content's digest and not its place.
    Detached,
}

/// `{"url": ...}`, or a string that starts with a scheme.
#[derive(Deserialize)]
pub(crate) struct Remote {
    pub url: String,
    pub sha256: Option<String>,
    #[serde(default)]
    pub unpack: bool,
    /// A file or folder inside what was fetched.
    pub key: Option<String>,
}

/// `{"ref": ...}`, which Tango also writes with `"type": "ref"`.
#[derive(Deserialize)]
pub(crate) struct Reference {
    #[serde(rename = "ref")]
    pub step: String,
    pub key: Option<Value>,
    pub run: Option<String>,
    #[serde(rename = "type")]
    _tag: Option<Tag>,
}

#[derive(Deserialize)]
enum Tag {
    #[serde(rename = "ref")]
    Ref,
}

impl Target {
    /// Whether an object is one target, and not a map of them.
    pub fn is_object_form(value: &Value) -> bool {
        ["ref", "url", "$content"].iter().any(|name| value.get(name).is_some_and(Value::is_string))
    }

    pub fn read(value: &Value) -> Result<Self> {
        match value {
            Value::String(text) if text.is_empty() => Err(Error::new("the path is empty")),
            Value::String(url) if url.contains("://") => {
                Ok(Target::Remote(Remote { url: url.clone(), sha256: None, unpack: false, key: None }))
            }
            Value::String(path) => Ok(Target::Path(path.clone())),
            Value::Object(fields) if fields.contains_key("$content") => Ok(Target::Detached),
            Value::Object(fields) if fields.contains_key("url") => parse(value).map(Target::Remote),
            Value::Object(_) => parse(value).map(Target::Step),
            other => Err(Error::new(format!("expected a path, a URL or {{\"ref\": STEP}}, found {other}"))),
        }
    }
}

impl Link {
    /// Makes a link at the field being read, and tells the parse about it.
    pub fn declare(target: Target, written: &Value, kind: &'static str) -> Arc<Self> {
        let link = Arc::new(Link {
            field: scope::field(),
            written: written.clone(),
            key: if matches!(target, Target::Detached) { written.clone().into() } else { OnceLock::new() },
            target,
            kind,
            id: OnceLock::new(),
            facts: OnceLock::new(),
            path: OnceLock::new(),
        });
        scope::with(|scope| scope.links.push(Arc::downgrade(&link)));
        link
    }

    /// What to serialise. Never the place, which would make a result depend on more than its key.
    pub fn identity(&self) -> &Value {
        let identity = if identity::view() == View::Id { self.id.get() } else { self.key.get() };
        identity.unwrap_or(&self.written)
    }
}
