//! The names and forms of what a shared cache holds.

use engine_workspace::durable::{trailer, without_trailer};
use engine_workspace::{Digest, Entry};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Another layout would get another folder, so engines of all ages can share a bucket.
const VERSION: &str = "v1";
/// The length of each part of a file but the last. It belongs to the layout.
pub(crate) const PART: u64 = 8 << 20;
/// How many parts of one result are under way together.
const PARTS_AT_ONCE: usize = 16;

pub(crate) fn key(key: Digest) -> String {
    format!("{VERSION}/keys/{key}")
}

pub(crate) fn depfiles(config_key: Digest) -> String {
    format!("{VERSION}/depfiles/{config_key}")
}

pub(crate) fn manifest(result: Digest) -> String {
    format!("{VERSION}/manifests/{result}")
}

pub(crate) fn states(hash: Digest) -> String {
    format!("{VERSION}/states/{hash}")
}

pub(crate) fn state(hash: Digest, name: &str) -> String {
    format!("{}/{name}", states(hash))
}

/// A piece of a file that is one object.
pub(crate) struct Part<'a> {
    pub file: &'a Entry,
    pub object: String,
    pub start: u64,
    pub length: u64,
}

/// An empty file has none.
pub(crate) fn parts(file: &Entry) -> impl Iterator<Item = Part<'_>> {
    (0..file.size.div_ceil(PART)).map(move |number| Part {
        file,
        object: format!("{VERSION}/objects/{}.{number}", file.blake3),
        start: number * PART,
        length: PART.min(file.size - number * PART),
    })
}

/// A small record. It holds its own `name` and digest, so that neither a mix-up nor damage goes unnoticed.
pub(crate) fn encode(name: &str, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(&(name, value)).expect("a record is plain data");
    bytes.extend(trailer(&bytes).into_bytes());
    bytes
}

pub(crate) fn decode<T: DeserializeOwned>(name: &str, bytes: Vec<u8>) -> Option<T> {
    let (own, value): (String, T) = serde_json::from_slice(&without_trailer(bytes)?).ok()?;
    (own == name).then_some(value)
}

/// How many threads to give to the parts of `files`.
pub(crate) fn threads_for(files: &[&Entry]) -> usize {
    files.iter().flat_map(|file| parts(file)).take(PARTS_AT_ONCE).count()
}
