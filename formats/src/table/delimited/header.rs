//! Tells the header and a row of units from rows of data.

use crate::table::missing::Markers;
use crate::table::number::{Decimal, Written};
use crate::table::{Kind, date};
use std::collections::BTreeMap;

/// One of the first records, with its cells trimmed.
pub(super) struct Record {
    pub start: usize,
    pub end: usize,
    pub cells: Vec<String>,
}

impl Record {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, leaving out empty ones at the end.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// How many records have the commonest number of cells, and that number.
pub(super) fn usual_width(records: &[Record]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for record in records {
        *counts.entry(record.cells.len()).or_insert(0) += 1;
    }
    counts.into_iter().map(|(width, count)| (count, width)).max().unwrap_or((0, 0))
}

/// The unit of a cell that is a number, which is empty if the number is bare.
fn unit_of(cell: &str) -> Option<&str> {
    let cell = Written::of_number(cell)?;
    cell.value(Decimal::Point).or(cell.value(Decimal::Comma)).map(|_| cell.unit)
}

pub(super) fn is_number(cell: &str) -> bool {
    unit_of(cell).is_some()
}

pub(super) fn is_date(cell: &str) -> bool {
    [false, true].iter().any(|&day_first| date::parse(cell, day_first).is_some())
}

/// A column's cells that have a value.
pub(super) fn values<'a>(records: &'a [Record], column: usize, markers: &Markers) -> Vec<&'a str> {
    let cells = records.iter().filter_map(|record| record.cells.get(column)).map(String::as_str);
    cells.filter(|cell| !markers.contain(cell, Kind::Number)).collect()
}

pub(super) fn mostly(cells: &[&str], is_so: fn(&str) -> bool) -> bool {
    cells.iter().filter(|cell| is_so(cell)).count() * 2 > cells.len()
}

/// Whether nothing shows that the first row is data: it has no number or date, and no cell that comes again.
pub(super) fn may_be_names(first: &Record, rest: &[Record], markers: &Markers) -> bool {
    let is_data = |(column, cell): (usize, &String)| {
        // A header may leave its first cell empty, above row numbers.
        !cell.is_empty()
            && (is_number(cell)
                || markers.contain(cell, Kind::Category)
                || is_date(cell)
                || rest.iter().any(|record| record.cells.get(column) == Some(cell)))
    };
    !rest.is_empty() && !first.cells.iter().enumerate().any(is_data)
}

/// Whether the first row is like those below it.
pub(super) fn resembles_data(first: &Record, rest: &[Record], markers: &Markers) -> bool {
    let (mut alike, mut numbered) = (false, first.extent() > 1);
    for (column, cell) in first.cells[..first.extent()].iter().enumerate() {
        numbered &= *cell == column.to_string();
        let below = values(rest, column, markers);
        let numeric = mostly(&below, is_number);
        // Above bare numbers, `24h` is a name.
        let fits = unit_of(cell)
            .is_some_and(|unit| unit.is_empty() || below.iter().any(|other| unit_of(other) == Some(unit)));
        if numeric && !fits && !markers.contain(cell, Kind::Number) {
            return false;
        }
        alike |= numeric && fits
            || is_date(cell) && mostly(&below, is_date)
            || below.iter().filter(|other| *other == cell).count() > 1;
    }
    // pandas names columns 0, 1, 2 and so on.
    alike && !(numbered && first.extent() > 3)
}

/// Whether a row has only dashes and units in brackets, and one such as `[kg]` or `---` is above numbers.
/// A lone dash shows nothing, as it is also a gap in a row of data.
pub(super) fn is_units(row: &Record, below: &[Record], markers: &Markers) -> bool {
    let is_unit = |cell: &String| {
        let is_bracketed = cell.starts_with(['[', '(']) && cell.ends_with([']', ')']) && !is_number(cell);
        is_bracketed || cell.bytes().all(|byte| byte == b'-')
    };
    let is_above_numbers = |(column, cell): (usize, &String)| {
        cell.len() > 1 && mostly(&values(below, column, markers), is_number)
    };
    row.cells.len() > 1 && row.cells.iter().all(is_unit) && row.cells.iter().enumerate().any(is_above_numbers)
}
