//! JSON Lines: an object on each line. The columns are all the keys, and a key left out is a missing value.

mod object;

use super::Options;
use super::block::Block;
use super::chunks::{Chunk, Chunks};
use super::convert::Converter;
use super::names::letters;
use super::rows::{Cell, Emit, Rows, Visit};
use crate::{Error, Result, map_in_order};
use indexmap::IndexMap;
use object::{Object, Text, blank_out_nans, cell};
use std::mem::replace;
use std::path::{Path, PathBuf};

const CHUNK_BYTES: usize = 1 << 18;
/// Where most keys are left out, a chunk is cut to about this many cells.
const CHUNK_CELLS: usize = 1 << 17;
/// Beyond this, keys are data and not the names of columns.
const MAX_KEYS: usize = 100_000;
/// Every row stores every key. Beyond this many cells, at least one in `MAX_SPARSITY` must be in the file.
const SPARSE_CELLS: usize = 1 << 27;
const MAX_SPARSITY: usize = 1000;

pub(super) struct JsonLines {
    path: PathBuf,
    options: Options,
    chunk_bytes: usize,
    names: Vec<String>,
    /// Each key's column.
    keys: IndexMap<String, usize>,
}

impl JsonLines {
    /// Whether a file that starts so is JSON Lines, perhaps below lines that are not data.
    pub fn starts(start: &[u8], options: &Options) -> bool {
        let text = String::from_utf8_lossy(start);
        let is_remark =
            |line: &&str| line.is_empty() || ["#", "//", "```"].iter().any(|mark| line.starts_with(mark));
        let mut lines =
            data_lines(&text, 1, options).map(|(_, line)| line.trim_start()).skip_while(is_remark);
        let inside = lines.next().and_then(|line| line.strip_prefix('{')).map(str::trim_start);
        inside.is_some_and(|inside| inside.is_empty() || inside.starts_with(['"', '}']))
    }

    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let (names, keys) = Default::default();
        let mut file =
            Self { path: path.into(), options: options.clone(), chunk_bytes: CHUNK_BYTES, names, keys };
        let mut all = Census::default();
        map_in_order(
            file.chunks()?,
            4,
            |chunk| file.census(&chunk?),
            |found| {
                let Census { keys, rows, values, bytes } = found?;
                keys.into_iter().for_each(|(key, count)| *all.keys.entry(key).or_default() += count);
                (all.rows, all.values, all.bytes) = (all.rows + rows, all.values + values, all.bytes + bytes);
                all.check().map_err(Error::in_file(path))
            },
        )?;
        let rows_in_chunk = (CHUNK_CELLS / all.keys.len().max(1)).max(1);
        file.chunk_bytes = (all.bytes / all.rows.max(1) * rows_in_chunk).clamp(64, CHUNK_BYTES);
        (file.names, file.keys) = all.columns();
        Ok(file)
    }

    fn census(&self, chunk: &Chunk) -> Result<Census> {
        let mut census = Census { bytes: chunk.bytes.len(), ..Census::default() };
        for object in self.objects(chunk)? {
            let (_, Object(entries)) = object?;
            (census.rows, census.values) = (census.rows + 1, census.values + entries.len());
            for (index, (Text(key), _)) in entries.into_iter().enumerate() {
                match position_of(&census.keys, &key, index) {
                    Some(position) => census.keys[position] += 1,
                    None => _ = census.keys.insert(key.into(), 1),
                }
            }
        }
        Ok(census)
    }

    fn chunks(&self) -> Result<impl Iterator<Item = Result<Chunk>> + Send> {
        Ok(Chunks::open(&self.path, self.options.encoding.as_deref(), self.chunk_bytes)?
            .map(|chunk| chunk.map(blank_out_nans)))
    }

    fn objects<'a>(&self, chunk: &'a Chunk) -> Result<impl Iterator<Item = Result<(u64, Object<'a>)>>> {
        Ok(data_lines(chunk.text(&self.path)?, chunk.first_line, &self.options).map(|(line, text)| {
            let fault = |error: serde_json::Error| {
                let cause = error.to_string().replace("line 1 ", "");
                let is_other = !text.trim_start().starts_with('{');
                let cure = if is_other { "; skip other lines with `comment` or `skip_rows`" } else { "" };
                self.fault(line, format!("each line must be one JSON object: {cause}{cure}"))
            };
            Ok((line, serde_json::from_str(text).map_err(fault)?))
        }))
    }

    /// Gives `put` each of a line's cells with its column, and takes from it the cell that was there.
    fn distribute<'a>(
        &self,
        (line, Object(entries)): (u64, Object<'a>),
        mut put: impl FnMut(usize, Cell<'a>) -> Cell<'a>,
    ) -> Result<()> {
        for (index, (Text(key), value)) in entries.into_iter().enumerate() {
            let position = position_of(&self.keys, &key, index)
                .ok_or_else(|| self.fault(line, "the file changed while it was read".into()))?;
            if put(self.keys[position], cell(value.get())) != Cell::MISSING {
                return Err(self.fault(line, format!("the key `{key}` is there twice")));
            }
        }
        Ok(())
    }

    fn convert(&self, chunk: &Chunk, converter: &Converter) -> Result<Block> {
        let (mut block, batch_rows) = (converter.block(), Converter::batch_rows(self.names.len()));
        let mut objects = self.objects(chunk)?.peekable();
        while objects.peek().is_some() {
            let (mut cells, mut lines) = (vec![Cell::MISSING; batch_rows * self.names.len()], Vec::new());
            for (row, object) in objects.by_ref().take(batch_rows).enumerate() {
                let object = object?;
                lines.push(object.0);
                self.distribute(object, |column, cell| replace(&mut cells[column * batch_rows + row], cell))?;
            }
            let pushed = converter.push(&mut block, lines.len(), |column| &cells[column * batch_rows..]);
            pushed.map_err(|(row, cause)| self.fault(lines[row], cause))?;
        }
        Ok(block)
    }
}

/// What some lines hold.
#[derive(Default)]
struct Census {
    /// How often each key is there.
    keys: IndexMap<String, usize>,
    rows: usize,
    values: usize,
    bytes: usize,
}

impl Census {
    /// The columns' names, and each key's column. Spellings of a name that divide the lines among them are one.
    fn columns(self) -> (Vec<String>, IndexMap<String, usize>) {
        let mut spellings = IndexMap::<String, (usize, Option<usize>)>::new();
        self.keys.iter().for_each(|(key, count)| spellings.entry(letters(key)).or_default().0 += count);
        let (mut names, mut keys) = (Vec::new(), self.keys);
        for (key, column) in &mut keys {
            let (lines, shared) = &mut spellings[&letters(key)];
            *column = if *lines == self.rows { *shared.get_or_insert(names.len()) } else { names.len() };
            if *column == names.len() {
                names.push(key.clone());
            }
        }
        (names, keys)
    }

    fn check(&self) -> std::result::Result<(), String> {
        let (keys, rows) = (self.keys.len(), self.rows);
        if keys > MAX_KEYS {
            Err(format!("it has over {MAX_KEYS} different keys"))
        } else if keys * rows > SPARSE_CELLS.max(self.values * MAX_SPARSITY) {
            Err(format!(
                "its first {rows} lines have {keys} different keys, and under 1 in {MAX_SPARSITY} of them each"
            ))
        } else {
            Ok(())
        }
    }
}

/// Most lines have their keys in the same order, so the place of a key in its line is tried first.
fn position_of(keys: &IndexMap<String, usize>, key: &str, place: usize) -> Option<usize> {
    let is_in_place = keys.get_index(place).is_some_and(|(known, _)| known == key);
    if is_in_place { Some(place) } else { keys.get_index_of(key) }
}

/// The lines that are neither blank nor skipped, with their numbers.
fn data_lines<'a>(text: &'a str, first_line: u64, options: &Options) -> impl Iterator<Item = (u64, &'a str)> {
    (first_line..).zip(text.lines().flat_map(|line| line.split('\r'))).filter(|(line, text)| {
        let is_comment = options.comment.as_ref().is_some_and(|mark| text.starts_with(mark));
        *line > options.skip_rows.unwrap_or(0) && !is_comment && !text.trim_start().is_empty()
    })
}

impl Rows for JsonLines {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn describe(&self) -> String {
        "JSON Lines".into()
    }

    fn omits_empty_columns(&self) -> bool {
        true
    }

    fn fault(&self, line: u64, cause: String) -> Error {
        Error::at_line(&self.path, line, cause)
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        for chunk in self.chunks()? {
            let chunk = chunk?;
            for object in self.objects(&chunk)? {
                let (object, mut cells) = (object?, vec![Cell::MISSING; self.names.len()]);
                let line = object.0;
                self.distribute(object, |column, cell| replace(&mut cells[column], cell))?;
                if visit(line, &cells).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn read(&self, converter: &Converter, emit: &mut Emit) -> Result<()> {
        map_in_order(self.chunks()?, 4, |chunk| self.convert(&chunk?, converter), |block| emit(block?))
    }
}
