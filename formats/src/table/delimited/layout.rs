//! Finds the separator, the header and whatever stands above it.

use super::records::{Dialect, Found, Records};
use crate::source::Chunk;
use crate::table::block::is_missing;
use crate::table::number::{Decimal, Written};
use crate::table::rows::Cell;
use crate::table::{Kind, Options, same_name};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// In rising order of preference: a file that splits evenly at both `,` and `;` has decimal commas.
const DELIMITERS: [u8; 4] = *b",|;\t";
const SAMPLE_RECORDS: usize = 200;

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
        let mut top = 0;
        for _ in 0..options.skip_rows.unwrap_or(0).min(text.len() as u64) {
            let end = text[top..].find(['\n', '\r']).map_or(text.len(), |end| top + end);
            top = text.len().min(end + 1 + usize::from(text[end..].starts_with("\r\n")));
        }
        let sampled = |delimiter| {
            let dialect = Dialect {
                delimiter,
                quotes: options.quotes != Some(false),
                comment: options.comment.clone(),
            };
            (sample(text, top, &dialect), dialect)
        };
        let (records, dialect) = sampled(options.delimiter.unwrap_or_else(|| {
            let evenness =
                |delimiter| Some(usual_width(&sampled(delimiter).0)).filter(|&(_, width)| width > 1);
            let scored =
                DELIMITERS.into_iter().filter_map(|delimiter| Some((evenness(delimiter)?.0, delimiter)));
            scored.max_by_key(|&(rows, _)| rows).map_or(b',', |(_, delimiter)| delimiter)
        }));
        if records.is_empty() {
            let cause = if text[top..].contains('"') { super::OPEN_QUOTE } else { "the file has no rows" };
            return Err(Error::new(path, cause));
        }

        let title_lines = if options.skip_rows.is_some() { 0 } else { count_titles(&records, options) };
        let (first, rest) = (&records[title_lines], &records[title_lines + 1..]);
        let fault = |cause: String| Error::at_line(path, head.line_at(first.start), cause);
        let has_header = match (options.header, &options.columns) {
            (Some(header), _) => header,
            (None, Some(names)) => names.iter().zip(&first.cells).all(|(name, cell)| same_name(name, cell)),
            (None, None) if resembles_data(first, rest, options) => {
                return Err(fault(
                    "this row looks like data, not like the columns' names; name them in `columns`, \
                     or set `header` to true if it is a header"
                        .into(),
                ));
            }
            (None, None) => true,
        };
        let width = rest.iter().map(Record::extent).fold(first.extent(), usize::max).min(first.cells.len());
        let names = match &options.columns {
            Some(names) if !(width..=first.cells.len()).contains(&names.len()) => {
                return Err(fault(format!(
                    "`columns` has {} names, and this row has {width} cells",
                    names.len()
                )));
            }
            Some(names) => names.clone(),
            None => (0..width)
                .map(|index| match &first.cells[index] {
                    name if has_header && !name.is_empty() => name.clone(),
                    _ if has_header => format!("unnamed_{}", index + 1),
                    _ => format!("column_{}", index + 1),
                })
                .collect(),
        };
        let mut seen = BTreeSet::new();
        if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
            return Err(fault(format!(
                "two columns are named `{name}`; rename one, or set `columns` and `header`"
            )));
        }
        Ok(Self {
            dialect,
            names,
            has_header,
            title_lines,
            start: if has_header { first.end } else { first.start },
        })
    }
}

fn sample(text: &str, top: usize, dialect: &Dialect) -> Vec<Record> {
    let (mut records, mut cells, mut sample) = (Records::new(text, dialect), Vec::new(), Vec::new());
    records.end = top;
    while sample.len() < SAMPLE_RECORDS
        && matches!(records.next(&mut cells), Found::Record | Found::RecordOfLines)
    {
        let cells = cells.iter().map(|cell: &Cell| cell.text().trim().to_owned()).collect();
        sample.push(Record { start: records.start, end: records.end, cells });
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
    let is_title = |record: &Record| match has_header {
        // A header may leave its first cell empty, above row numbers.
        true => {
            record.filled() * 2 <= width && record.filled() + usize::from(record.cells[0].is_empty()) < width
                || record.extent() + 1 < width && record.filled() <= 2
        }
        // A sparse row of data must not be lost, so only a line without any separator is a title.
        false => record.cells.len() == 1 && width > 2,
    };
    records.iter().position(|record| !is_title(record)).unwrap_or(0)
}

/// Whether the first row is like those below it.
fn resembles_data(first: &Record, rest: &[Record], options: &Options) -> bool {
    let is_number = |cell: &str| {
        Written::split(cell)
            .is_some_and(|cell| cell.value(Decimal::Point).or(cell.value(Decimal::Comma)).is_some())
    };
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
