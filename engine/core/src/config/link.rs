//! A place in a config that points outside it. The planner and the scheduler fill in what it points at.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::Value;

use super::{Implied, Point, parse, scope};
use crate::identity::{self, View};
use crate::step::Facts;
use crate::{Error, Result};

pub(crate) struct Link {
    pub field: Vec<String>,
    pub written: Value,
    pub target: Target,
    /// The name of the [`Kind`](crate::Kind) that is wanted.
    pub kind: &'static str,
    pub usage: Use,
    /// What it counts as in the ID.
    pub id: OnceLock<Value>,
    /// What it counts as in the key.
    pub key: OnceLock<Value>,
    pub facts: OnceLock<Facts>,
    pub path: OnceLock<PathBuf>,
    pub axes: OnceLock<BTreeSet<String>>,
    pub points: OnceLock<Vec<Point>>,
}

/// What the step wants from a link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    /// A file or folder.
    Path,
    /// A file, if the word happens to name one.
    FileIfAny,
    /// A value, which takes the link's place in the config.
    Value,
    /// Every point of a sweep.
    AllPoints,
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
    /// The [role](crate::Kind::ROLE) of the input that it is written in.
    #[serde(skip)]
    pub role: &'static str,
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
    /// Is there if `step` is only a label, for a step that the pipeline does not name.
    #[serde(skip)]
    pub implied: Option<Box<Implied>>,
}

#[derive(Deserialize)]
enum Tag {
    #[serde(rename = "ref")]
    Ref,
}

impl Remote {
    pub fn scheme(&self) -> &str {
        self.url.split("://").next().unwrap_or_default()
    }
}

impl Reference {
    pub fn to(label: &str, implied: Implied) -> Self {
        Self { step: label.into(), key: None, run: None, _tag: None, implied: Some(implied.into()) }
    }

    /// Tango writes a position in a list as a number.
    pub fn key_text(&self) -> Option<String> {
        self.key.as_ref().map(|key| key.as_str().map_or_else(|| key.to_string(), str::to_owned))
    }
}

impl Target {
    /// Whether an object is one target, and not a map of them.
    pub fn is_object_form(value: &Value) -> bool {
        ["ref", "url", "$content"].iter().any(|name| value.get(name).is_some_and(Value::is_string))
    }

    pub fn read(value: &Value) -> Result<Self> {
        match value {
            Value::String(text) if text.is_empty() => Err(Error::new("the path is empty")),
            Value::String(url) if url.contains("://") => Ok(Target::Remote(Remote {
                url: url.clone(),
                sha256: None,
                unpack: false,
                key: None,
                role: "",
            })),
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
    pub fn declare(target: Target, written: &Value, kind: &'static str, usage: Use) -> Arc<Self> {
        let link = Arc::new(Link {
            // A word may be only a part of what its field holds.
            field: if usage == Use::FileIfAny { scope::field() } else { scope::field_of(written) },
            written: written.clone(),
            key: if matches!(target, Target::Detached) { written.clone().into() } else { OnceLock::new() },
            target,
            kind,
            usage,
            axes: OnceLock::new(),
            points: OnceLock::new(),
            id: OnceLock::new(),
            facts: OnceLock::new(),
            path: OnceLock::new(),
        });
        scope::with(|scope| scope.links.push(Arc::downgrade(&link)));
        link
    }

    /// The label and the config of the step that it implies, if it does.
    pub fn implied(&self) -> Option<(&str, &Implied)> {
        let Target::Step(reference) = &self.target else { return None };
        Some((&reference.step, reference.implied.as_ref()?))
    }

    /// Its field as a JSON pointer.
    pub fn pointer(&self) -> String {
        self.field.iter().map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1"))).collect()
    }

    /// Takes over what the same link in another parse of the config knows.
    pub fn learn_from(&self, known: &Link) {
        fn copy<T: Clone>(to: &OnceLock<T>, from: &OnceLock<T>) {
            from.get().map(|value| to.set(value.clone()));
        }
        copy(&self.id, &known.id);
        copy(&self.key, &known.key);
        copy(&self.facts, &known.facts);
        copy(&self.path, &known.path);
        copy(&self.axes, &known.axes);
        copy(&self.points, &known.points);
    }

    /// What to serialise. Never the place, which would make a result depend on more than its key.
    pub fn identity(&self) -> &Value {
        let identity = if identity::view() == View::Id { self.id.get() } else { self.key.get() };
        identity.unwrap_or(&self.written)
    }
}
