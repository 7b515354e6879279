//! One line's object, and its values as cells.

use crate::table::LIST_SEPARATOR;
use crate::table::chunks::Chunk;
use crate::table::rows::Cell;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;

/// Python writes a missing number as `NaN`, which is not JSON. It becomes an empty string of the same length.
pub(super) fn blank_out_nans(mut chunk: Chunk) -> Chunk {
    let bytes = &mut chunk.bytes;
    let (mut at, mut in_string) =
        (if memchr::memmem::find(bytes, b"NaN").is_some() { 0 } else { bytes.len() }, false);
    while at < bytes.len() {
        match bytes[at..] {
            [b'\\', ..] => at += 1,
            [b'"', ..] => in_string = !in_string,
            // A comment may leave a quote open.
            [b'\n' | b'\r', ..] => in_string = false,
            [b'N', b'a', b'N', ..] if !in_string => {
                bytes[at..at + 3].copy_from_slice(b" \"\"");
                at += 2;
            }
            _ => {}
        }
        at += 1;
    }
    chunk
}

pub(super) fn cell(json: &str) -> Cell<'_> {
    match json.as_bytes()[0] {
        b'"' => {
            serde_json::from_str(json).map_or(Cell::Unsupported("broken text"), |Text(text)| Cell::Raw(text))
        }
        b'n' => Cell::MISSING,
        b'{' => Cell::Unsupported("an object"),
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
            if items.iter().any(|item| item.get().starts_with(['[', '{'])) {
                return Cell::Unsupported("nested lists");
            }
            Cell::List(
                items
                    .iter()
                    .map(|item| cell(item.get()).text().into_owned())
                    .collect::<Vec<_>>()
                    .join(LIST_SEPARATOR)
                    .into(),
            )
        }
        // Whole numbers stay as they are written, as an ID may have more digits than an `f64`.
        _ => json.parse().ok().filter(|_| json.contains('.')).map_or(Cell::Raw(json.into()), Cell::Number),
    }
}

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's entries, with their values unparsed.
#[derive(Default)]
pub(super) struct Object<'a>(pub Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        self.0.reserve(32);
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
