//! References that stand for a value, such as `{"ref": "score", "key": "accuracy"}`.

use engine_workspace::{Entry, OrCannot, Stored};
use serde_json::Value;

use crate::config::Reference;
use crate::source::get_field;
use crate::{Error, Result};

const LARGEST_FILE: u64 = 1 << 20;

/// The value that a reference names.
///
/// A `key` is a file's name, or a dotted path in one of the JSON files. Without one it is the metrics,
/// or the only file, or the names of all files.
pub(super) fn pick(stored: &Stored, reference: &Reference) -> Result<Value> {
    let manifest = &stored.manifest;
    let names = || manifest.files.iter().map(|file| file.name.clone());
    let Some(key) = reference.key_text() else {
        let only = manifest.files.first().filter(|_| manifest.files.len() == 1);
        let otherwise =
            || Ok(only.and_then(|file| read(stored, file).ok()).unwrap_or_else(|| names().collect()));
        return manifest.file("metrics.json").map_or_else(otherwise, |metrics| read(stored, metrics));
    };
    if let Some(file) = manifest.file(&key) {
        return read(stored, file);
    }
    let others =
        manifest.files.iter().filter(|file| file.name.ends_with(".json") && file.name != "metrics.json");
    let mut known = Vec::new();
    for file in
        manifest.file("metrics.json").into_iter().chain(others).filter(|file| file.size <= LARGEST_FILE)
    {
        let document = read(stored, file)?;
        if let Some(value) = document.get(&key).or(get_field(&document, &key.split('.').collect::<Vec<_>>()))
        {
            return Ok(value.clone());
        }
        known.extend(document.as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
    }
    Err(Error::unknown("key", &key, known.into_iter().chain(names())).at("key"))
}

fn read(stored: &Stored, file: &Entry) -> Result<Value> {
    if file.size > LARGEST_FILE {
        return Err(Error::new(format!("`{}` is over 1 MiB, which is too large for a value", file.name)));
    }
    let path = stored.path.join(&file.name);
    let text = std::fs::read_to_string(&path).or_cannot("read", &path)?;
    if file.name.ends_with(".json") {
        return crate::parse_result_json(&text)
            .map_err(|error| Error::from(error).context(format!("in `{}`", file.name)));
    }
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

/// Replaces the reference at `field` by its value.
pub(super) fn put(written: &mut Value, field: &[String], value: Value) {
    let pointer: String =
        field.iter().map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1"))).collect();
    *written.pointer_mut(&pointer).expect("the reference was read from this field") = value;
}
