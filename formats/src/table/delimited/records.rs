//! Splits text into records and cells.
//!
//! CSV libraries accept any quote, so one that is never closed takes the following rows with it. This
//! splitter reports that instead, and allows spaces around a quoted cell.

use crate::table::rows::Cell;
use memchr::{memchr, memchr2, memchr3};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quotes: bool,
    pub comment: Option<String>,
}

/// What [`Records::next`] came to.
#[derive(Debug, PartialEq)]
pub(super) enum Found {
    Record,
    /// A record in which a quoted cell holds a line end.
    RecordOfLines,
    /// A quote that is still open where the text ends.
    OpenQuote,
    /// A quote that closes on a later line, in the middle of a cell.
    StrayQuote,
    End,
}

pub(super) struct Records<'a> {
    text: &'a str,
    dialect: &'a Dialect,
    /// Where the last record starts.
    pub start: usize,
    /// Where the next one starts.
    pub end: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, dialect: &'a Dialect) -> Self {
        Self { text, dialect, start: 0, end: 0 }
    }

    /// Puts the cells of the next record that is neither blank nor a comment in `cells`.
    pub fn next(&mut self, cells: &mut Vec<Cell<'a>>) -> Found {
        while self.end < self.text.len() {
            self.start = self.end;
            cells.clear();
            let rest = &self.text[self.start..];
            if self.dialect.comment.as_ref().is_some_and(|mark| rest.starts_with(mark)) {
                self.end += memchr2(b'\n', b'\r', rest.as_bytes()).map_or(rest.len(), |end| end + 1);
                continue;
            }
            match self.split(cells) {
                Found::Record if cells.iter().all(is_blank) => {}
                found => return found,
            }
        }
        Found::End
    }

    fn split(&mut self, cells: &mut Vec<Cell<'a>>) -> Found {
        let (bytes, delimiter) = (self.text.as_bytes(), self.dialect.delimiter);
        let mut found = Found::Record;
        let mut at = self.start;
        loop {
            at = self.skip_spaces(at);
            let mut quoted = None;
            if self.dialect.quotes && bytes.get(at) == Some(&b'"') {
                let Some((cell, close)) = self.quoted(at + 1) else {
                    return Found::OpenQuote;
                };
                let end = if delimiter == b' ' { close + 1 } else { self.skip_spaces(close + 1) };
                let has_lines = memchr2(b'\n', b'\r', &bytes[at..close]).is_some();
                if bytes.get(end).is_none_or(|&next| next == delimiter || next == b'\n' || next == b'\r') {
                    quoted = Some((cell, end));
                    found = if has_lines { Found::RecordOfLines } else { found };
                } else if has_lines {
                    return Found::StrayQuote;
                }
            }
            // Quotes that do not enclose the whole cell, as in `"Jaws" review`, are part of it.
            let (cell, end) = quoted.unwrap_or_else(|| {
                let end = memchr3(delimiter, b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |end| at + end);
                (self.text[at..end].into(), end)
            });
            cells.push(Cell::Raw(cell));
            if bytes.get(end) != Some(&delimiter) {
                self.end = bytes.len().min(end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")));
                return found;
            }
            at = end + 1;
        }
    }

    #[inline]
    fn skip_spaces(&self, mut at: usize) -> usize {
        while self.text.as_bytes().get(at) == Some(&b' ') {
            at += 1;
        }
        at
    }

    /// The text from `start` to the closing quote, and that quote's position.
    fn quoted(&self, start: usize) -> Option<(Cow<'a, str>, usize)> {
        let bytes = self.text.as_bytes();
        let mut close = start + memchr(b'"', &bytes[start..])?;
        let mut escaped = false;
        while bytes.get(close + 1) == Some(&b'"') {
            escaped = true;
            close += 2 + memchr(b'"', &bytes[close + 2..])?;
        }
        let cell = &self.text[start..close];
        Some((if escaped { cell.replace("\"\"", "\"").into() } else { cell.into() }, close))
    }
}

pub(super) fn is_blank(cell: &Cell) -> bool {
    matches!(cell, Cell::Raw(text) if text.trim_start().is_empty())
}
