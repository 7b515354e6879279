//! CSV, TSV and their kin.

mod cells;
mod grid;
mod header;
mod layout;
mod records;
mod separators;
mod titles;

use super::Options;
use super::block::Block;
use super::chunks::{Chunk, Chunks, MAX_ROW_BYTES};
use super::convert::Converter;
use super::rows::{Cell, Emit, Rows, Visit};
use crate::source::count_lines;
use crate::{Error, Result, map_in_order};
use cells::{Spans, unescaped};
use grid::Grid;
use layout::Layout;
use records::{Dialect, Found, Records};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

/// Small enough for a chunk and its cells to stay in a core's cache.
const CHUNK_BYTES: usize = 1 << 18;
/// The header must be within this many bytes of the top, or on the line that crosses that mark.
const HEAD_BYTES: usize = 1 << 20;

const OPEN_QUOTE: &str = "a quote opens here and is not closed at the end of a cell; close it, or set `quotes` \
                          to false if quotes are ordinary characters in this file";
const QUOTE_OVER_ROWS: &str = "a quote opens here and takes in lines that look like rows; set `quotes` to false \
                               if quotes are ordinary characters in this file, or to true if it is one cell";

const REPEATED_HEADER: &str = "this row repeats the header; delete it";

pub(super) struct Delimited {
    path: PathBuf,
    options: Options,
    layout: Layout,
}

/// What is left at the end of a chunk.
#[derive(Default)]
struct Rest {
    /// Rows without values, which count only if another row follows. Spreadsheets pad their files with them.
    empty_rows: usize,
    /// The last record, if its quote is still open.
    open: Option<Chunk>,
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

    /// Shows `visit` each whole record of a chunk. Breaks if `visit` does, and otherwise gives back the rest.
    fn walk(
        &self,
        chunk: &Chunk,
        mut visit: impl FnMut(&Records, Found) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<(), Rest>> {
        let (mut record, width) =
            (Records::new(chunk.text(&self.path)?, 0, &self.layout.dialect), self.layout.names.len());
        record.kept = self.layout.empty_rows;
        loop {
            let found = record.advance();
            let rest = |open| Ok(ControlFlow::Continue(Rest { empty_rows: record.empty_rows, open }));
            let cause = match found {
                Found::End => return rest(None),
                Found::OpenQuote if chunk.bytes.len() - record.span.start <= MAX_ROW_BYTES => {
                    return rest(Some(chunk.tail(record.span.start)));
                }
                Found::OpenQuote | Found::StrayQuote => OPEN_QUOTE.into(),
                found if record.fits(width) => match visit(&record, found)? {
                    ControlFlow::Continue(()) => continue,
                    ControlFlow::Break(()) => return Ok(ControlFlow::Break(())),
                },
                _ => format!(
                    "this row has {} cell(s), and the table has {width} columns; quote cells that hold the \
                     separator, and skip lines that are not data with `comment` or `skip_rows`",
                    record.width()
                ),
            };
            return Err(self.fault(chunk.line_at(record.span.start), cause));
        }
    }

    /// Converts a chunk's whole records.
    fn convert(&self, chunk: &Chunk, converter: &Converter) -> Result<(Block, Rest)> {
        let (text, width) = (chunk.text(&self.path)?, self.layout.names.len());
        let fault = |byte: usize, cause: String| self.fault(chunk.line_at(byte), cause);
        // Among numbers a header fails to convert; among words it would pass for a row.
        let only_words = width > 1 && !converter.has_numbers();
        let is_header = |span_at: &dyn Fn(usize) -> Range<usize>| {
            let mut names = self.layout.names.iter().enumerate();
            // Files that were joined have a byte-order mark before each header.
            let bare = |position| unescaped(text, span_at(position));
            only_words && names.all(|(at, name)| bare(at).trim_start_matches('\u{feff}').trim() == name)
        };
        let (mut block, batch_rows) = (converter.block(), Converter::batch_rows(width));

        if let Some(grid) = Grid::of(text, &self.layout.dialect, width)
            && !(0..grid.rows).any(|row| is_header(&|position| grid.column(position, row)(0)))
        {
            block.cells.reserve(grid.rows * converter.columns.len());
            for first in (0..grid.rows).step_by(batch_rows) {
                let column = |position| Spans { text, span_of: grid.column(position, first) };
                let pushed = converter.push(&mut block, batch_rows.min(grid.rows - first), column);
                pushed.map_err(|(row, cause)| fault(grid.row_start(first + row), cause))?;
            }
            return Ok((block, Rest::default()));
        }

        let mut spans: Vec<Range<usize>> = Vec::new();
        let walked = self.walk(chunk, |record, found| {
            if found == Found::RecordOfLines
                && self.options.quotes.is_none()
                && self.are_rows(record.text(), converter)
            {
                return Err(fault(record.span.start, QUOTE_OVER_ROWS.into()));
            } else if is_header(&|position| record.cells[position].clone()) {
                return Err(fault(record.span.start, REPEATED_HEADER.into()));
            }
            spans.resize(spans.len() + record.empty_rows * width, 0..0);
            spans.extend_from_slice(&record.cells[..width]);
            Ok(ControlFlow::Continue(()))
        });
        // A bad cell above a bad record is the first fault.
        for batch in spans.chunks(batch_rows * width) {
            let column = |position: usize| Spans {
                text,
                span_of: move |row: usize| batch[row * width + position].clone(),
            };
            let pushed = converter.push(&mut block, batch.len() / width, column);
            pushed.map_err(|(row, cause)| fault(batch[row * width].start, cause))?;
        }
        Ok((block, walked?.continue_value().unwrap_or_default()))
    }

    /// Whether each line of a record would be a good row if its quotes were ordinary characters.
    fn are_rows(&self, lines: &str, converter: &Converter) -> bool {
        let literal = Dialect { quotes: false, ..self.layout.dialect.clone() };
        let (mut record, mut rows, mut familiar) = (Records::new(lines, 0, &literal), 0, true);
        while record.advance() == Found::Record {
            let cells = &record.cells;
            let column = |position: usize| Spans { text: lines, span_of: move |_| cells[position].clone() };
            if !record.fits(self.layout.names.len()) || !converter.accepts(column) {
                return false;
            }
            rows += 1;
            familiar &= converter.recognises(column);
        }
        // Prose has a comma on each line often enough that commas alone prove nothing.
        let is_evident = converter.has_numbers() || literal.delimiter != b',' || self.layout.names.len() > 3;
        rows > 1 && (is_evident || familiar)
    }

    fn check_closed(&self, open: Option<Chunk>) -> Result<()> {
        open.map_or(Ok(()), |record| Err(self.fault(record.first_line, OPEN_QUOTE.into())))
    }
}

/// The chunk, joined to any record that is `open` before it. One without a quote cannot close that record,
/// and only lengthens it.
fn continued(open: &mut Option<Chunk>, chunk: Chunk) -> Option<Chunk> {
    let Some(record) = open else { return Some(chunk) };
    record.bytes.extend(&chunk.bytes);
    open.take_if(|record| chunk.bytes.contains(&b'"') || record.bytes.len() > MAX_ROW_BYTES)
}

impl Rows for Delimited {
    fn names(&self) -> &[String] {
        &self.layout.names
    }

    fn describe(&self) -> String {
        let Layout { dialect, has_header, title_lines, has_units, .. } = &self.layout;
        let header = match (has_header, has_units) {
            (true, true) => "a header with a row of units",
            (true, false) => "a header",
            (false, _) => "no header",
        };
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
            let Some(chunk) = continued(&mut open, chunk?) else { continue };
            let (mut line, mut counted) = (chunk.first_line, 0);
            let walked = self.walk(&chunk, |record, _| {
                line += count_lines(&chunk.bytes[counted..record.span.start]);
                counted = record.span.start;
                Ok(visit(
                    line,
                    &Vec::from_iter((0..record.width()).map(|position| Cell::Raw(record.cell(position)))),
                ))
            });
            match walked? {
                ControlFlow::Break(()) => return Ok(()),
                ControlFlow::Continue(rest) => open = rest.open,
            }
        }
        self.check_closed(open)
    }

    fn read(&self, converter: &Converter, emit: &mut Emit) -> Result<()> {
        let (mut open, mut empty_rows): (Option<Chunk>, _) = (None, 0);
        // Each chunk is converted on the guess that it starts outside quotes, and again if it did not.
        let guess = |chunk: Result<Chunk>| chunk.map(|chunk| (self.convert(&chunk, converter), chunk));
        map_in_order(self.chunks()?, 4, guess, |guessed| {
            let ((converted, chunk), was_open) = (guessed?, open.is_some());
            let Some(chunk) = continued(&mut open, chunk) else { return Ok(()) };
            let (block, rest) = if was_open { self.convert(&chunk, converter)? } else { converted? };
            if block.rows > 0 && empty_rows > 0 {
                let mut empty = converter.block();
                empty.push_missing(std::mem::take(&mut empty_rows));
                emit(empty)?;
            }
            (open, empty_rows) = (rest.open, empty_rows + rest.empty_rows);
            emit(block)
        })?;
        self.check_closed(open)
    }
}
