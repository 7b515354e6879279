//! Finds the separator, the header and whatever stands above it.

use super::header::{Record, is_units, may_be_names, resembles_data, usual_width};
use super::records::{Dialect, EmptyRows, Found, Records};
use super::titles::{count_titles, may_be_table};
use crate::table::chunks::Chunk;
use crate::table::missing::Markers;
use crate::table::{Options, same_name};
use crate::{Error, Result};
use std::collections::BTreeSet;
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
    /// Whether a row of units lies below the header.
    pub has_units: bool,
    /// Lines above the table, such as a title.
    pub title_lines: usize,
    pub empty_rows: Option<EmptyRows>,
    /// The byte at which the rows start.
    pub start: usize,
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
        let markers = Markers::new(options.missing.as_ref());
        let title_lines = if options.skip_rows.is_some() {
            0
        } else {
            count_titles(&records, options.header.unwrap_or(options.columns.is_none()), &markers)
        };
        let (first, rest) = (&records[title_lines], &records[title_lines + 1..]);
        let fault = |cause: String| Error::at_line(path, head.line_at(first.start), cause);
        if may_be_table(&records[..title_lines]) {
            let above = head.line_at(first.start) - 1;
            return Err(fault(format!(
                "a wider table seems to start here; set `skip_rows` to {above} if the lines above are not data"
            )));
        }
        let has_header = match (options.header, &options.columns) {
            (Some(header), _) => header,
            (None, Some(names))
                if names.iter().zip(&first.cells).all(|(name, cell)| same_name(name, cell)) =>
            {
                true
            }
            (None, Some(_)) if may_be_names(first, rest, &markers) => {
                return Err(fault(PERHAPS_HEADER.into()));
            }
            (None, Some(_)) => false,
            (None, None) if resembles_data(first, rest, &markers) => return Err(fault(NO_HEADER.into())),
            (None, None) => true,
        };
        let width = width(text, first, &dialect);
        let names = name_columns(first, width, has_header, options).map_err(fault)?;
        let units = rest.split_first().filter(|(row, below)| has_header && is_units(row, below, &markers));
        let start = if has_header { units.map_or(first, |(row, _)| row).end } else { first.start };
        // In a single column that has a blank line after each row, those lines are only spacing.
        let mut pairs = records[title_lines..].windows(2);
        let need_quotes = first.cells.len() == 1 && pairs.all(|pair| pair[0].end < pair[1].start);
        let empty_rows =
            options.keeps_empty_rows.then_some(EmptyRows { cells: first.cells.len(), need_quotes });
        let has_units = units.is_some();
        Ok(Self { dialect, names, has_header, has_units, title_lines, empty_rows, start })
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

/// The cells of the `first` row, but for empty ones at its end below which the text has nothing.
fn width(text: &str, first: &Record, dialect: &Dialect) -> usize {
    let (mut record, mut width) = (Records::new(text, first.end, dialect), first.extent());
    while width < first.cells.len() && matches!(record.advance(), Found::Record | Found::RecordOfLines) {
        while width < record.width().min(first.cells.len()) && !record.fits(width) {
            width += 1;
        }
    }
    width
}

fn name_columns(
    first: &Record,
    width: usize,
    has_header: bool,
    options: &Options,
) -> std::result::Result<Vec<String>, String> {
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
