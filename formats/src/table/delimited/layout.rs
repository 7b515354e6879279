//! Finds the separator, the header and whatever stands above it.

use super::records::{Dialect, Found, Records};
use crate::source::Chunk;
use crate::table::convert::is_missing;
use crate::table::number::{Decimal, Written};
use crate::table::{Kind, Options, date, same_name};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// In rising order of preference: a file that splits evenly at both `,` and `;` has decimal commas.
const DELIMITERS: [u8; 4] = *b",|;\t";
const SAMPLE_RECORDS: usize = 200;

const NO_HEADER: &str = "this row looks like data, not like the columns' names; name them in `columns`, or set \
                         `header` to true if it is a header";

const PERHAPS_HEADER: &str = "this row may be a header with other names than `columns`, or data; set `header` to \
                              true or false";

pub(super) struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    pub has_header: bool,
    /// Lines above the table, such as a title.
    pub title_lines: usize,
    /// The byte at which the rows start.
    pub start: usize,
}

struct Record {
    start: usize,
    end: usize,
    cells: Vec<String>,
}

impl Record {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, leaving out empty ones at the end.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

impl Layout {
    pub fn find(path: &Path, head: &Chunk, options: &Options) -> Result<Self> {
        let text = head.text(path)?;
        let top = skip_lines(text, options.skip_rows.unwrap_or(0));
        let dialect = find_dialect(text, top, options);
        let records = sample(text, top, &dialect);
        if records.is_empty() {
            let cause = if text[top..].contains('"') { super::OPEN_QUOTE } else { "the file has no rows" };
            return Err(Error::new(path, cause));
        }
        let title_lines = if options.skip_rows.is_some() { 0 } else { count_titles(&records, options) };
        let (first, rest) = (&records[title_lines], &records[title_lines + 1..]);
        let fault = |cause: String| Error::at_line(path, head.line_at(first.start), cause);
        let has_header = match (options.header, &options.columns) {
            (Some(header), _) => header,
            (None, Some(names))
                if names.iter().zip(&first.cells).all(|(name, cell)| same_name(name, cell)) =>
            {
                true
            }
            (None, Some(_)) if may_be_names(first, rest, options) => {
                return Err(fault(PERHAPS_HEADER.into()));
            }
            (None, Some(_)) => false,
            (None, None) if resembles_data(first, rest, options) => return Err(fault(NO_HEADER.into())),
            (None, None) => true,
        };
        let names = name_columns(first, rest, has_header, options).map_err(fault)?;
        let start = if has_header { first.end } else { first.start };
        Ok(Self { dialect, names, has_header, title_lines, start })
    }
}

/// The byte after the first `count` lines.
fn skip_lines(text: &str, count: u64) -> usize {
    (0..count.min(text.len() as u64)).fold(0, |start, _| {
        let end = text[start..].find(['\n', '\r']).map_or(text.len(), |end| start + end);
        text.len().min(end + 1 + usize::from(text[end..].starts_with("\r\n")))
    })
}

/// The separator is the one that gives a cell for each of `columns`, or else the most rows of one width.
fn find_dialect(text: &str, top: usize, options: &Options) -> Dialect {
    let with = |delimiter| Dialect {
        delimiter,
        quotes: options.quotes != Some(false),
        comment: options.comment.clone(),
    };
    let score = |delimiter| {
        let (rows, width) = usual_width(&sample(text, top, &with(delimiter)));
        let as_named = options.columns.as_ref().is_some_and(|names| names.len() == width);
        (width > 1).then_some(((as_named, rows), delimiter))
    };
    let best = || DELIMITERS.into_iter().filter_map(score).max_by_key(|&(score, _)| score);
    with(options.delimiter.unwrap_or_else(|| best().map_or(b',', |(_, delimiter)| delimiter)))
}

fn name_columns(
    first: &Record,
    rest: &[Record],
    has_header: bool,
    options: &Options,
) -> std::result::Result<Vec<String>, String> {
    let width = rest.iter().map(Record::extent).fold(first.extent(), usize::max).min(first.cells.len());
    let name = |index: usize| match &first.cells[index] {
        _ if !has_header => format!("column_{}", index + 1),
        name if name.is_empty() => format!("unnamed_{}", index + 1),
        name => name.clone(),
    };
    let names = options.columns.clone().unwrap_or_else(|| (0..width).map(name).collect());
    if !(width..=first.cells.len()).contains(&names.len()) {
        return Err(format!("`columns` has {} names, and this row has {width} cells", names.len()));
    }
    let mut seen = BTreeSet::new();
    match names.iter().find(|name| !seen.insert(*name)) {
        Some(name) => {
            Err(format!("two columns are named `{name}`; rename one, or set `columns` and `header`"))
        }
        None => Ok(names),
    }
}

fn sample(text: &str, top: usize, dialect: &Dialect) -> Vec<Record> {
    let (mut record, mut sample) = (Records::new(text, top, dialect), Vec::new());
    while sample.len() < SAMPLE_RECORDS && matches!(record.advance(), Found::Record | Found::RecordOfLines) {
        let cells = (0..record.width()).map(|position| record.cell(position).trim().to_owned()).collect();
        sample.push(Record { start: record.span.start, end: record.span.end, cells });
    }
    sample
}

/// How many records have the commonest number of cells, and that number.
fn usual_width(records: &[Record]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for record in records {
        *counts.entry(record.cells.len()).or_insert(0) += 1;
    }
    counts.into_iter().map(|(width, count)| (count, width)).max().unwrap_or((0, 0))
}

/// Counts the records at the top that are too sparse to be the table's first row.
fn count_titles(records: &[Record], options: &Options) -> usize {
    let width = records.iter().map(Record::extent).max().unwrap_or(0).min(usual_width(records).1);
    let has_header = options.header.unwrap_or(options.columns.is_none());
    let is_title = |record: &Record| {
        if !has_header {
            // A sparse row of data must not be lost, so only a line without any separator is a title.
            return record.cells.len() == 1 && width > 2;
        }
        // A header may leave its first cell empty, above row numbers.
        let named = record.filled() + usize::from(record.cells[0].is_empty());
        record.filled() * 2 <= width && named < width
    };
    records.iter().position(|record| !is_title(record)).unwrap_or(0)
}

fn is_number(cell: &str) -> bool {
    Written::split(cell)
        .is_some_and(|cell| cell.value(Decimal::Point).or(cell.value(Decimal::Comma)).is_some())
}

/// Whether nothing shows that the first row is data: it has no number or date, and no cell that comes again.
fn may_be_names(first: &Record, rest: &[Record], options: &Options) -> bool {
    let is_data = |(column, cell): (usize, &String)| {
        // A header may leave its first cell empty, above row numbers.
        !cell.is_empty()
            && (is_number(cell)
                || is_missing(cell, Kind::Category, options)
                || [false, true].iter().any(|&day_first| date::parse(cell, day_first).is_some())
                || rest.iter().any(|record| record.cells.get(column) == Some(cell)))
    };
    !rest.is_empty() && !first.cells.iter().enumerate().any(is_data)
}

/// Whether the first row is like those below it.
fn resembles_data(first: &Record, rest: &[Record], options: &Options) -> bool {
    let (mut alike, mut numbered) = (false, first.extent() > 1);
    for (column, cell) in first.cells[..first.extent()].iter().enumerate() {
        numbered &= *cell == column.to_string();
        let below = rest.iter().filter_map(|record| record.cells.get(column));
        let below: Vec<_> = below.filter(|cell| !is_missing(cell, Kind::Number, options)).collect();
        let numeric = below.iter().filter(|cell| is_number(cell)).count() * 2 > below.len();
        if numeric && !is_number(cell) && !is_missing(cell, Kind::Number, options) {
            return false;
        }
        alike |= numeric && is_number(cell) || below.iter().filter(|other| **other == cell).count() > 1;
    }
    // pandas names columns 0, 1, 2 and so on.
    alike && !(numbered && first.extent() > 3)
}
