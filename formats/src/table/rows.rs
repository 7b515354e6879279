//! What every table format provides.

use super::Options;
use super::block::Block;
use super::categories::ShortName;
use super::convert::Converter;
use super::delimited::Delimited;
use super::json_lines::JsonLines;
use super::parquet::Parquet;
use crate::source::open_text;
use crate::{Error, Result};
use serde::de::IgnoredAny;
use std::borrow::Cow;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;

/// One cell, as its file has it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    /// Text that is still to be understood.
    Raw(Cow<'a, str>),
    /// A number in a format that has types.
    Number(f64),
    /// Seconds since 1970, in a format that has types.
    Date(f64),
    /// The items of a list, joined. Only a text column can hold it.
    List(Cow<'a, str>),
    /// Something that no column can hold, such as "a list". It is an error only if its column is read.
    Unsupported(&'static str),
}

impl Cell<'_> {
    pub(super) const EMBEDDED_FILES: &'static str = "embedded files";
    pub const MISSING: Self = Self::Raw(Cow::Borrowed(""));

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Raw(text) | Self::List(text) => text.as_ref().into(),
            Self::Number(value) | Self::Date(value) => value.to_string().into(),
            Self::Unsupported(what) => (*what).into(),
        }
    }

    pub fn borrowed(&self) -> Cell<'_> {
        self.map_text(Cow::Borrowed)
    }

    pub fn owned(&self) -> Cell<'static> {
        self.map_text(|text| text.to_owned().into())
    }

    fn map_text<'a, 'b>(&'a self, map: impl Fn(&'a str) -> Cow<'b, str>) -> Cell<'b> {
        match self {
            Self::Raw(text) => Cell::Raw(map(text)),
            Self::List(items) => Cell::List(map(items)),
            Self::Number(value) => Cell::Number(*value),
            Self::Date(value) => Cell::Date(*value),
            Self::Unsupported(what) => Cell::Unsupported(what),
        }
    }
}

/// The cells of one column, in some rows.
pub(super) trait Cells {
    fn cell(&self, row: usize) -> Cell<'_>;

    /// A shortcut to a cell that is plainly a finite number with this decimal mark. It may always decline.
    fn plain_number(&self, row: usize, mark: u8) -> Option<f64>;

    /// A shortcut to a cell's spelling, if that is short. It may always decline.
    fn short_name(&self, row: usize) -> Option<ShortName>;
}

impl Cells for &[Cell<'_>] {
    fn cell(&self, row: usize) -> Cell<'_> {
        self[row].borrowed()
    }

    #[inline]
    fn plain_number(&self, row: usize, _mark: u8) -> Option<f64> {
        match self[row] {
            Cell::Number(value) if value.is_finite() => Some(value),
            _ => None,
        }
    }

    #[inline]
    fn short_name(&self, row: usize) -> Option<ShortName> {
        match &self[row] {
            Cell::Raw(text) => ShortName::of(text),
            _ => None,
        }
    }
}

/// Sees a row's line (or, where there are no lines, its number) and its cells.
pub(super) type Visit<'a> = dyn FnMut(u64, &[Cell]) -> ControlFlow<()> + 'a;

/// Takes converted rows, in order.
pub(super) type Emit<'a> = dyn FnMut(Block) -> Result<()> + Send + 'a;

/// The rows of one file.
pub(super) trait Rows: Send + Sync {
    fn names(&self) -> &[String];

    /// The format and layout, in a few words.
    fn describe(&self) -> String;

    /// The separator, which hints at how numbers are written.
    fn delimiter(&self) -> Option<u8> {
        None
    }

    /// Whether a column may be left out where it has no value.
    fn omits_empty_columns(&self) -> bool {
        false
    }

    /// An error at a place that `scan` gave.
    fn fault(&self, place: u64, cause: String) -> Error;

    /// Shows rows from the top, on one thread, until `visit` has seen enough.
    fn scan(&self, visit: &mut Visit) -> Result<()>;

    /// Converts all rows, on all cores.
    fn read(&self, converter: &Converter, emit: &mut Emit) -> Result<()>;
}

fn start_of(path: &Path, encoding: Option<&str>) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    open_text(path, encoding)?.take(1 << 16).read_to_end(&mut start).map_err(Error::in_file(path))?;
    Ok(start)
}

/// Whether a file is plainly Parquet or JSON Lines, and not prose that quotes some JSON.
pub fn has_records(path: &Path, encoding: Option<&str>) -> Result<bool> {
    let start = start_of(path, encoding)?;
    let is_object = |line: &[u8]| {
        let is_sound =
            serde_json::from_slice::<IgnoredAny>(line).map_or_else(|error| error.is_eof(), |_| true);
        line.starts_with(b"{\"") && is_sound
    };
    let lines = start.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let first = Vec::from_iter(lines.take(2));
    Ok(is_parquet(&start) || !first.is_empty() && first.into_iter().all(is_object))
}

fn is_parquet(start: &[u8]) -> bool {
    matches!(start, [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..])
}

/// Tells the format by the content, so that a file's name never changes what is read.
pub(super) fn open(path: &Path, options: &Options) -> Result<Box<dyn Rows>> {
    let mut start = start_of(path, options.encoding.as_deref())?;
    if JsonLines::starts(&start, options) {
        return Ok(Box::new(JsonLines::open(path, options)?));
    }
    start.retain(|byte| !byte.is_ascii_whitespace());
    match &start[..] {
        start if is_parquet(start) => Ok(Box::new(Parquet::open(path)?)),
        [b'[', b'{', ..] => {
            Err(Error::new(path, "this is a JSON list; save it as JSON Lines, with one object on each line"))
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            Err(Error::new(path, "this is a spreadsheet or an archive; save the table as CSV"))
        }
        _ => Ok(Box::new(Delimited::open(path, options)?)),
    }
}
