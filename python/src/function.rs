//! What a worker tells of a module's functions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A function's full name where it was defined, and whether that is the module at hand.
pub(crate) type Origin = (String, bool);

#[derive(Serialize, Deserialize)]
pub(crate) struct Module {
    /// Its file from the pipeline's folder, or else its dotted name.
    pub place: String,
    pub functions: BTreeMap<String, Function>,
    pub submodules: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Function {
    /// A digest of all the user's statements that it depends on.
    pub code: String,
    /// The strings in those that could be paths.
    pub strings: Vec<String>,
    pub origin: Origin,
    pub parameters: BTreeMap<String, Parameter>,
    /// Whether it has `**kwargs`.
    pub takes_any: bool,
    pub options: Options,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Parameter {
    pub is_required: bool,
    /// It has one item if the default is JSON.
    pub default: Vec<Value>,
    /// The kinds of JSON that its annotation allows, if that is known.
    pub accepts: Option<Vec<String>>,
}

/// Those of `engine.step`. A plain function has none.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub name: Option<String>,
    pub version: Option<String>,
    pub deterministic: Option<bool>,
    pub cacheable: Option<bool>,
    pub format: Option<crate::step::Format>,
    pub bind: bool,
    pub keep: Option<String>,
    pub skip_id_arguments: Vec<String>,
    pub inherit_env: Vec<String>,
    pub untracked: Vec<String>,
}
