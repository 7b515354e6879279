//! A pipeline as it was written: its file, the overrides on top, and the place of each field.

mod imports;
mod json;
mod jsonnet;
mod overrides;
mod render;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use engine_workspace::{Invocation, OrCannot};
use serde_json::{Map, Value};

use crate::config::refuse_unknown_fields;
use crate::identity::normalize;
use crate::{Error, Registry, Result};
use overrides::Override;

const MOST_BYTES: usize = 128 << 20;

/// A pipeline's text and overrides. It can show where any [`Error`] about the pipeline points.
pub struct Source {
    invocation: Invocation,
    /// For Jsonnet, the JSON that it gave.
    text: String,
    is_jsonnet: bool,
    overrides: Vec<Override>,
}

impl Source {
    /// Reads the file, and evaluates it if it is Jsonnet.
    pub fn open(invocation: &Invocation) -> Result<Self> {
        let path = invocation.folder.join(invocation.text.as_ref().unwrap_or(&invocation.pipeline));
        let (name, mut bytes) = (invocation.pipeline.display(), Vec::new());
        let read =
            File::open(&path).and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
        if read.or_cannot("read the pipeline", &invocation.pipeline)? > MOST_BYTES {
            let error =
                Error::new(format!("`{name}` is over {} MiB, the limit for a pipeline", MOST_BYTES >> 20));
            return Err(error.hint("if it is data, `engine init` writes a pipeline for it"));
        }
        let Some(written) = decode(&bytes) else {
            return Err(Error::new(format!("`{name}` is not UTF-8 text")).hint("save it as UTF-8"));
        };
        let text = if is_jsonnet(&path) {
            jsonnet::evaluate(&path, &written, &invocation.variables)?
        } else if let Some(variable) = invocation.variables.first() {
            let error = Error::new(format!("`-D {variable}` has no effect on a JSON pipeline"));
            return Err(error.hint("-D sets a variable of a .jsonnet file; -o sets a field of any pipeline"));
        } else {
            written
        };
        Self::with_text(invocation, &text)
    }

    /// The pipeline as it was when it had this [`text`](Self::text), whatever its file holds now.
    pub fn with_text(invocation: &Invocation, text: &str) -> Result<Self> {
        let overrides =
            invocation.overrides.iter().map(|text| Override::parse(text)).collect::<Result<Vec<_>>>()?;
        Ok(Source {
            invocation: invocation.clone(),
            text: text.to_owned(),
            is_jsonnet: is_jsonnet(&invocation.pipeline),
            overrides: overrides.concat(),
        })
    }

    /// Its JSON, before any override.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// How the pipeline was called.
    pub fn invocation(&self) -> &Invocation {
        &self.invocation
    }

    /// The folder of the pipeline's file.
    pub fn folder(&self) -> PathBuf {
        self.invocation.project()
    }

    /// The pipeline's file.
    pub(crate) fn path(&self) -> PathBuf {
        self.invocation.folder.join(&self.invocation.pipeline)
    }

    /// Each step's config with the overrides applied, in the order of the file.
    pub(crate) fn steps(&mut self, registry: &Registry) -> Result<Map<String, Value>> {
        let mut root = json::parse(&self.text)?;
        refuse_unknown_fields(&root, &["steps", "$schema"])?;
        self.overrides.iter_mut().try_for_each(|each| each.apply(&mut root))?;
        let Some(Value::Object(mut steps)) = root.get_mut("steps").map(Value::take) else {
            let error = Error::new("a pipeline is an object with an object of `steps`");
            return Err(error.at("steps").hint(r#"write {"steps": {"NAME": {"type": ...}}}"#));
        };
        // A step must not see a difference that its ID does not.
        let is_verbatim = |step: &Value| step["type"].as_str().is_some_and(|name| registry.is_verbatim(name));
        steps.values_mut().filter(|step| !is_verbatim(step)).for_each(normalize);
        Ok(steps)
    }

    /// The folder that a path written in `field` is relative to.
    pub(crate) fn base(&self, field: &[String]) -> PathBuf {
        if self.override_of(field).is_some() {
            return self.invocation.folder.clone();
        }
        self.path().parent().map(Path::to_owned).unwrap_or_default()
    }

    fn override_of(&self, field: &[String]) -> Option<&Override> {
        self.overrides.iter().rev().find(|each| field.starts_with(&each.field))
    }
}

/// UTF-8, unless a byte-order mark says otherwise, as in the UTF-16 that Windows PowerShell writes.
fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}

fn is_jsonnet(path: &Path) -> bool {
    crate::extension(path) == "jsonnet"
}

/// Sets the field at the dotted `path` under `root`, making objects on the way. Returns its full name.
pub(crate) fn set_field(root: &mut Value, path: &str, value: Value) -> Result<Vec<String>> {
    let (mut place, mut rest, mut field) = (root, Some(path), Vec::<String>::new());
    while let Some(path) = rest {
        if field.len() >= json::DEEPEST {
            return Err(json::too_deep());
        }
        // A key may hold dots itself, as a sweep's do.
        let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
        let existing = ends.rev().find(|&end| place.get(&path[..end]).is_some());
        let is_axis = path.split('.').next() != Some("grid")
            && field.last().is_some_and(|last| last == "sweep" || last == "grid");
        let end = existing.or(path.find('.').filter(|_| !is_axis)).unwrap_or(path.len());
        let name = &path[..end];
        match place {
            Value::Null => *place = Map::new().into(),
            Value::String(shorthand) => *place = serde_json::json!({"type": shorthand}),
            _ => {}
        }
        let refuse = |why: String| Err(Error::new(format!("`{}` {why}", field.join("."))));
        place = match place {
            Value::Object(fields) => fields.entry(name).or_insert(Value::Null),
            Value::Array(items) => match name.parse::<usize>() {
                Ok(index) if index < items.len() => &mut items[index],
                _ => return refuse(format!("is a list of {}, and has no item `{name}`", items.len())),
            },
            other => return refuse(format!("is {other}, and has no field `{name}`")),
        };
        field.push(name.to_owned());
        rest = path.get(end + 1..);
    }
    *place = value;
    Ok(field)
}

/// The value at `field` under `root`.
pub(crate) fn get_field<'a>(root: &'a Value, field: &[impl AsRef<str>]) -> Option<&'a Value> {
    field.iter().try_fold(root, |value, name| match value {
        Value::Array(items) => items.get(name.as_ref().parse::<usize>().ok()?),
        _ => value.get(name.as_ref()),
    })
}
