//! Splits text into records and cells.
//!
//! CSV libraries accept any quote, so one that is never closed takes the following rows with it. This
//! splitter reports that instead, and allows spaces around a quoted cell.

use super::cells::unescaped;
use super::separators::Separators;
use memchr::{memchr, memchr2};
use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quotes: bool,
    pub comment: Option<String>,
}

/// What [`Records::advance`] came to.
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

/// Which lines that have nothing in their cells are rows without values.
#[derive(Clone, Copy)]
pub(super) struct EmptyRows {
    /// The fewest cells that they have.
    pub cells: usize,
    /// Whether only those with quotes are, as the others space the rows.
    pub need_quotes: bool,
}

/// A cursor over the records of a text.
pub(super) struct Records<'a> {
    text: &'a str,
    dialect: &'a Dialect,
    separators: Separators<'a>,
    /// The bytes of the current record.
    pub span: Range<usize>,
    /// Those of its cells, inside any quotes.
    pub cells: Vec<Range<usize>>,
    /// Without this, every empty line is skipped.
    pub kept: Option<EmptyRows>,
    /// How many empty rows the last [`advance`](Self::advance) passed. One with quotes is a record like any other.
    pub empty_rows: usize,
}

impl<'a> Records<'a> {
    /// Stands before the record at the byte `start`.
    pub fn new(text: &'a str, start: usize, dialect: &'a Dialect) -> Self {
        let separators = Separators::new(text.as_bytes(), dialect.delimiter);
        Self { text, dialect, separators, span: start..start, cells: Vec::new(), kept: None, empty_rows: 0 }
    }

    /// Moves to the next record that is neither blank nor a comment.
    pub fn advance(&mut self) -> Found {
        self.empty_rows = 0;
        while self.span.end < self.text.len() {
            self.span.start = self.span.end;
            let rest = &self.text[self.span.start..];
            if self.dialect.comment.as_ref().is_some_and(|mark| rest.starts_with(mark)) {
                self.span.end += memchr2(b'\n', b'\r', rest.as_bytes()).map_or(rest.len(), |end| end + 1);
                continue;
            }
            match self.split() {
                Found::Record if self.fits(0) => match self.kept.filter(|kept| self.width() >= kept.cells) {
                    Some(_) if self.text().contains('"') => return Found::Record,
                    Some(kept) => self.empty_rows += usize::from(!kept.need_quotes),
                    None => {}
                },
                found => return found,
            }
        }
        Found::End
    }

    /// The number of cells in the record.
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Whether the record has this many cells, and only blank ones after them.
    pub fn fits(&self, width: usize) -> bool {
        let is_blank = |cell: &Range<usize>| self.text[cell.clone()].trim_start().is_empty();
        self.cells.get(width..).is_some_and(|extra| extra.iter().all(is_blank))
    }

    pub fn cell(&self, position: usize) -> Cow<'a, str> {
        unescaped(self.text, self.cells[position].clone())
    }

    pub fn text(&self) -> &'a str {
        &self.text[self.span.clone()]
    }

    fn split(&mut self) -> Found {
        let (bytes, delimiter) = (self.text.as_bytes(), self.dialect.delimiter);
        let (mut at, mut found) = (self.span.start, Found::Record);
        self.cells.clear();
        loop {
            at = self.skip_spaces(at);
            let mut quoted = None;
            if bytes.get(at) == Some(&b'"') && self.dialect.quotes {
                let Some(close) = self.closing_quote(at + 1) else { return Found::OpenQuote };
                let end = if delimiter == b' ' { close + 1 } else { self.skip_spaces(close + 1) };
                let has_lines = memchr2(b'\n', b'\r', &bytes[at..close]).is_some();
                if bytes.get(end).is_none_or(|&next| next == delimiter || next == b'\n' || next == b'\r') {
                    quoted = Some((at + 1..close, end));
                    found = if has_lines { Found::RecordOfLines } else { found };
                } else if has_lines {
                    return Found::StrayQuote;
                }
            }
            // Quotes that do not enclose the whole cell, as in `"Jaws" review`, are part of it.
            let (cell, end) = quoted.unwrap_or_else(|| {
                let end = self.separators.next(at);
                (at..end, end)
            });
            self.cells.push(cell);
            if bytes.get(end) != Some(&delimiter) {
                self.span.end = bytes.len().min(end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")));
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

    /// The first quote from `start` that is not doubled.
    fn closing_quote(&self, start: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let mut close = start + memchr(b'"', &bytes[start..])?;
        while bytes.get(close + 1) == Some(&b'"') {
            close += 2 + memchr(b'"', &bytes[close + 2..])?;
        }
        Some(close)
    }
}
