//! CSV, TSV and their kin.

mod layout;
mod records;
mod separators;

use super::Options;
use super::block::{Block, Converter};
use super::rows::{Emit, Row, Rows, Visit};
use crate::source::{Chunk, Chunks, MAX_ROW_BYTES, count_lines};
use crate::{Error, Result, map_in_order};
use layout::Layout;
use records::{Dialect, Found, Records};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

/// Small enough for a chunk and its cells to stay in a core's cache.
const CHUNK_BYTES: usize = 1 << 19;
/// The header must be within this many bytes of the top, or on the line that crosses that mark.
const HEAD_BYTES: usize = 1 << 20;

const OPEN_QUOTE: &str = "a quote opens here and is not closed at the end of a cell; close it, or set `quotes` \
                          to false if quotes are ordinary characters in this file";
const QUOTE_OVER_ROWS: &str = "a quote opens here and takes in lines that look like rows; set `quotes` to false \
                               if quotes are ordinary characters in this file, or to true if it is one cell";

pub(super) struct Delimited {
    path: PathBuf,
    options: Options,
    layout: Layout,
}

impl Delimited {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let head = Chunks::open(path, options.encoding.as_deref(), HEAD_BYTES)?.next();
        let head = head.unwrap_or_else(|| Err(Error::new(path, "the file is empty")))?;
        Ok(Self { path: path.into(), options: options.clone(), layout: Layout::find(path, &head, options)? })
    }

    /// The file from its first row on.
    fn chunks(&self) -> Result<impl Iterator<Item = Result<Chunk>> + Send> {
        let mut above = self.layout.start;
        Ok(Chunks::open(&self.path, self.options.encoding.as_deref(), CHUNK_BYTES)?.map(move |chunk| {
            let chunk = chunk?;
            let skipped = above.min(chunk.bytes.len());
            above -= skipped;
            Ok(if skipped > 0 { chunk.tail(skipped) } else { chunk })
        }))
    }

    /// Shows `visit` each whole record of a chunk. Breaks if `visit` does, and otherwise gives back the last
    /// record if its quote is still open.
    fn walk(
        &self,
        chunk: &Chunk,
        mut visit: impl FnMut(&Records, Found) -> std::result::Result<ControlFlow<()>, String>,
    ) -> Result<ControlFlow<(), Option<Chunk>>> {
        let (mut record, width) =
            (Records::new(chunk.text(&self.path)?, 0, &self.layout.dialect), self.layout.names.len());
        loop {
            let visited = match record.advance() {
                Found::End => return Ok(ControlFlow::Continue(None)),
                Found::OpenQuote if chunk.bytes.len() - record.span.start <= MAX_ROW_BYTES => {
                    return Ok(ControlFlow::Continue(Some(chunk.tail(record.span.start))));
                }
                Found::OpenQuote | Found::StrayQuote => Err(OPEN_QUOTE.into()),
                found if record.fits(width) => visit(&record, found),
                _ => Err(format!(
                    "this row has {} cell(s), and the table has {width} columns; quote cells that hold the \
                     separator, and skip lines that are not data with `comment` or `skip_rows`",
                    record.width()
                )),
            };
            if visited.map_err(|cause| self.fault(chunk.line_at(record.span.start), cause))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }

    /// Converts a chunk's whole records, and gives back the last one if its quote is still open.
    fn convert(&self, chunk: &Chunk, converter: &Converter) -> Result<(Block, Option<Chunk>)> {
        let (mut block, only_words) =
            (converter.block(), self.layout.names.len() > 1 && !converter.has_numbers());
        let open = self.walk(chunk, |record, found| {
            if found == Found::RecordOfLines
                && self.options.quotes.is_none()
                && self.are_rows(record.text(), converter)
            {
                return Err(QUOTE_OVER_ROWS.into());
            }
            // Among numbers a header fails to convert; among words it would pass for a row.
            let names = &self.layout.names;
            if only_words
                && names
                    .iter()
                    .enumerate()
                    .all(|(position, name)| record.cell(position).text().trim() == name)
            {
                return Err("this row repeats the header; delete it".into());
            }
            converter.push(&mut block, record).map(ControlFlow::Continue)
        })?;
        Ok((block, open.continue_value().flatten()))
    }

    /// Whether each line of a record would be a good row if its quotes were ordinary characters.
    fn are_rows(&self, lines: &str, converter: &Converter) -> bool {
        let literal = Dialect { quotes: false, ..self.layout.dialect.clone() };
        let (mut record, mut rows) = (Records::new(lines, 0, &literal), 0);
        while record.advance() == Found::Record {
            if !record.fits(self.layout.names.len()) || !converter.accepts(&record) {
                return false;
            }
            rows += 1;
        }
        // Prose has a comma on each line often enough that commas alone prove nothing.
        rows > 1 && (converter.has_numbers() || literal.delimiter != b',' || self.layout.names.len() > 3)
    }

    fn check_closed(&self, open: Option<Chunk>) -> Result<()> {
        open.map_or(Ok(()), |record| Err(self.fault(record.first_line, OPEN_QUOTE.into())))
    }
}

impl Rows for Delimited {
    fn names(&self) -> &[String] {
        &self.layout.names
    }

    fn describe(&self) -> String {
        let Layout { dialect, has_header, title_lines, .. } = &self.layout;
        let header = if *has_header { "a header" } else { "no header" };
        let titles = if *title_lines > 0 {
            format!(", {title_lines} line(s) above the table skipped")
        } else {
            String::new()
        };
        format!("cells separated by {:?}, {header}{titles}", char::from(dialect.delimiter))
    }

    fn delimiter(&self) -> Option<u8> {
        Some(self.layout.dialect.delimiter)
    }

    fn fault(&self, line: u64, cause: String) -> Error {
        Error::at_line(&self.path, line, cause)
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        let mut open: Option<Chunk> = None;
        for chunk in self.chunks()? {
            let chunk = chunk?.after(open.take());
            let (mut line, mut counted) = (chunk.first_line, 0);
            let walked = self.walk(&chunk, |record, _| {
                line += count_lines(&chunk.bytes[counted..record.span.start]);
                counted = record.span.start;
                Ok(visit(
                    line,
                    &Vec::from_iter((0..record.width()).map(|position| record.cell(position).into_owned())),
                ))
            });
            match walked? {
                ControlFlow::Break(()) => return Ok(()),
                ControlFlow::Continue(record) => open = record,
            }
        }
        self.check_closed(open)
    }

    fn read(&self, converter: &Converter, emit: &mut Emit) -> Result<()> {
        let mut open: Option<Chunk> = None;
        // Each chunk is converted on the guess that it starts outside quotes, and again if it did not.
        let guess = |chunk: Result<Chunk>| chunk.map(|chunk| (self.convert(&chunk, converter), chunk));
        map_in_order(self.chunks()?, 8, guess, |guessed| {
            let (converted, chunk) = guessed?;
            let (block, record) =
                if open.is_some() { self.convert(&chunk.after(open.take()), converter)? } else { converted? };
            open = record;
            emit(block)
        })?;
        self.check_closed(open)
    }
}
