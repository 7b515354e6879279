//! JSON Lines: an object on each line. The columns are all the keys, and a key left out is a missing value.

use super::block::Converter;
use super::rows::{Cell, Emit, Rows, Visit};
use super::{LIST_SEPARATOR, Options};
use crate::source::{Chunk, Chunks};
use crate::{Error, Result, map_in_order};
use indexmap::IndexSet;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

const CHUNK_BYTES: usize = 1 << 19;
/// Beyond this, keys are data and not the names of columns.
const MAX_KEYS: usize = 100_000;

pub(super) struct JsonLines {
    path: PathBuf,
    encoding: Option<String>,
    names: Vec<String>,
    keys: IndexSet<String>,
}

impl JsonLines {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let mut file = Self {
            path: path.into(),
            encoding: options.encoding.clone(),
            names: Vec::new(),
            keys: IndexSet::new(),
        };
        let keys_of = |chunk: Result<Chunk>| {
            let (chunk, mut keys) = (chunk?, IndexSet::<String>::new());
            for object in file.objects(&chunk)? {
                for (key, _) in object?.1.0 {
                    if !keys.contains(&*key.0) {
                        keys.insert(key.0.into());
                    }
                }
            }
            Ok(keys)
        };
        let mut keys = IndexSet::new();
        map_in_order(file.chunks()?, 8, keys_of, |found: Result<_>| {
            keys.extend(found?);
            if keys.len() > MAX_KEYS {
                Err(Error::new(path, format!("it has over {MAX_KEYS} different keys")))
            } else {
                Ok(())
            }
        })?;
        (file.names, file.keys) = (keys.iter().cloned().collect(), keys);
        Ok(file)
    }

    fn chunks(&self) -> Result<impl Iterator<Item = Result<Chunk>> + Send> {
        Ok(Chunks::open(&self.path, self.encoding.as_deref(), CHUNK_BYTES)?
            .map(|chunk| chunk.map(blank_out_nans)))
    }

    fn objects<'a>(&self, chunk: &'a Chunk) -> Result<impl Iterator<Item = Result<(u64, Object<'a>)>>> {
        let lines = chunk.text(&self.path)?.lines().flat_map(|line| line.split('\r'));
        Ok((chunk.first_line..).zip(lines).filter(|(_, text)| !text.trim_start().is_empty()).map(
            |(line, text)| {
                let fault = |error: serde_json::Error| {
                    let cause = error.to_string().replace("line 1 ", "");
                    self.fault(line, format!("each line must be one JSON object: {cause}"))
                };
                Ok((line, serde_json::from_str(text).map_err(fault)?))
            },
        ))
    }

    /// Shows `visit` each row of a chunk until it breaks or fails.
    fn walk(
        &self,
        chunk: &Chunk,
        mut visit: impl FnMut(u64, &[Cell]) -> std::result::Result<ControlFlow<()>, String>,
    ) -> Result<ControlFlow<()>> {
        let mut cells = vec![Cell::MISSING; self.names.len()];
        for object in self.objects(chunk)? {
            let (line, Object(entries)) = object?;
            cells.fill(Cell::MISSING);
            for (index, (Text(key), value)) in entries.into_iter().enumerate() {
                let in_place = self.names.get(index).is_some_and(|name| *name == key);
                let column = if in_place { Some(index) } else { self.keys.get_index_of(&*key) };
                let column =
                    column.ok_or_else(|| self.fault(line, "the file changed while it was read".into()))?;
                if std::mem::replace(&mut cells[column], cell(value.get())) != Cell::MISSING {
                    return Err(self.fault(line, format!("the key `{key}` is there twice")));
                }
            }
            if visit(line, &cells).map_err(|cause| self.fault(line, cause))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Python writes a missing number as `NaN`, which is not JSON. It becomes an empty string of the same length.
fn blank_out_nans(mut chunk: Chunk) -> Chunk {
    let bytes = &mut chunk.bytes;
    let (mut at, mut in_string) =
        (if memchr::memmem::find(bytes, b"NaN").is_some() { 0 } else { bytes.len() }, false);
    while at < bytes.len() {
        match bytes[at..] {
            [b'\\', ..] => at += 1,
            [b'"', ..] => in_string = !in_string,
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

fn cell(json: &str) -> Cell<'_> {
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
                    .join(LIST_SEPARATOR),
            )
        }
        // Whole numbers stay as they are written, as an ID may have more digits than an `f64`.
        _ => json.parse().ok().filter(|_| json.contains('.')).map_or(Cell::Raw(json.into()), Cell::Number),
    }
}

impl Rows for JsonLines {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn describe(&self) -> String {
        "JSON Lines".into()
    }

    fn fault(&self, line: u64, cause: String) -> Error {
        Error::at_line(&self.path, line, cause)
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        for chunk in self.chunks()? {
            if self.walk(&chunk?, |line, cells| Ok(visit(line, cells)))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn read(&self, converter: &Converter, emit: &mut Emit) -> Result<()> {
        let convert = |chunk: Result<Chunk>| {
            let mut block = converter.block();
            self.walk(&chunk?, |_, cells| converter.push(&mut block, cells).map(ControlFlow::Continue))
                .map(|_| block)
        };
        map_in_order(self.chunks()?, 8, convert, |block| emit(block?))
    }
}

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's entries, with their values unparsed.
#[derive(Default)]
struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> std::result::Result<Self, M::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
