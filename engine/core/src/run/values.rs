//! References that stand for a value, such as `{"ref": "score", "key": "accuracy"}`.

use engine_workspace::{Digest, Entry, OrCannot, Stored, Workspace};
use serde_json::Value;

use crate::config::{Link, Reference};
use crate::source::get_field;
use crate::{Error, Result};

const LARGEST_FILE: u64 = 1 << 20;

/// The value that a reference names.
///
/// A `key` is a file's name, or a dotted path in one of the JSON files. Without one it is the metrics,
/// or the only file, or the names of all files.
pub(super) fn pick(workspace: &Workspace, stored: &Stored, reference: &Reference) -> Result<Value> {
    let manifest = &stored.manifest;
    let read = |file: &Entry| parse(file, bytes(workspace, stored, file)?);
    let names = || manifest.files.iter().map(|file| file.name.clone());
    let Some(key) = reference.key_text() else {
        // A Python step's value may have the files that it wrote beside it.
        let value = manifest.file("value.json").filter(|_| manifest.file(".value").is_some());
        let only = value.or(manifest.files.first().filter(|_| manifest.files.len() == 1));
        let otherwise = || {
            let small = only.filter(|file| file.size <= LARGEST_FILE);
            let value = small
                .map(|file| bytes(workspace, stored, file).map(|bytes| parse(file, bytes)))
                .transpose()?;
            Ok(value.and_then(Result::ok).unwrap_or_else(|| names().collect()))
        };
        return manifest.file("metrics.json").map_or_else(otherwise, read);
    };
    if let Some(file) = manifest.file(&key) {
        return read(file);
    }
    let others =
        manifest.files.iter().filter(|file| file.name.ends_with(".json") && file.name != "metrics.json");
    let mut known = Vec::new();
    for file in
        manifest.file("metrics.json").into_iter().chain(others).filter(|file| file.size <= LARGEST_FILE)
    {
        let document = read(file)?;
        if let Some(value) = document.get(&key).or(get_field(&document, &key.split('.').collect::<Vec<_>>()))
        {
            return Ok(value.clone());
        }
        known.extend(document.as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
    }
    Err(Error::unknown("key", &key, known.into_iter().chain(names())).at("key"))
}

/// A file's checked content, from the shared cache if its result was left there.
fn bytes(workspace: &Workspace, stored: &Stored, file: &Entry) -> Result<Vec<u8>> {
    if file.size > LARGEST_FILE {
        return Err(Error::new(format!("`{}` is over 1 MiB, which is too large for a value", file.name)));
    }
    let path = stored.path.join(&file.name);
    let bytes = std::fs::read(&path)
        .or_else(|error| workspace.shared().and_then(|cache| cache.read(file)).ok_or(error));
    let bytes = bytes.or_cannot("read", &path)?;
    if Digest::of(&bytes) == file.blake3 {
        Ok(bytes)
    } else {
        Err(engine_workspace::Error::Damaged(path).into())
    }
}

fn parse(file: &Entry, bytes: Vec<u8>) -> Result<Value> {
    let text =
        String::from_utf8(bytes).map_err(|_| Error::new(format!("`{}` is not UTF-8 text", file.name)))?;
    if file.name.ends_with(".json") {
        return crate::parse_result_json(&text)
            .map_err(|error| Error::from(error).context(format!("in `{}`", file.name)));
    }
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

/// Replaces the reference of `link` by its value.
pub(super) fn put(written: &mut Value, link: &Link, value: Value) {
    *written.pointer_mut(&link.pointer()).expect("the reference was read from this field") = value;
}
