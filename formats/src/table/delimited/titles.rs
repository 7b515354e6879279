//! Tells the lines above a table from its header and its rows.

use super::header::{Record, is_date, is_number, may_be_names, mostly, usual_width, values};
use crate::table::missing::Markers;

/// More lines of several cells than this may be a table of their own, and not notes on the one below them.
const MOST_NOTES: usize = 10;

/// Counts the records above the table's first row.
pub(super) fn count_titles(records: &[Record], has_header: bool, markers: &Markers) -> usize {
    let width = records.iter().map(Record::extent).max().unwrap_or(0).min(usual_width(records).1);
    let count = count_sparse(records, width, has_header, markers);
    let (above, table) = records.split_at(count);
    if count == 0 || has_header && count == 1 && above[0].filled() == 1 {
        return count;
    }
    let is_new_table = has_header && is_evident_header(records, count, width, markers);
    let is_row = |line: &Record| match is_new_table {
        true => count > 1 && is_as_full(line, table),
        false => is_as_full(line, table) || is_like_rows(line, table, markers),
    };
    // Then the table starts among these lines, and only a later row is wider.
    if above.iter().any(is_row) { count_titles(above, has_header, markers) } else { count }
}

/// Whether so many lines may be rows, whatever they hold.
pub(super) fn may_be_table(titles: &[Record]) -> bool {
    titles.iter().filter(|title| title.filled() > 1).count() > MOST_NOTES
}

/// Counts the records at the top that are too sparse to start a table of this width.
fn count_sparse(records: &[Record], width: usize, has_header: bool, markers: &Markers) -> usize {
    let is_title = |record: &Record| {
        if !has_header {
            // A sparse row of data must not be lost, so only a line without any separator is a title.
            return record.cells.len() == 1 && width > 2;
        }
        // A header may leave its first cell empty, above row numbers.
        let named = record.filled() + usize::from(record.cells[0].is_empty());
        record.filled() * 2 <= width && named < width
    };
    let sparse = records.iter().position(|record| !is_title(record)).unwrap_or(0);

    // A fuller title may be a header whose last names are empty, so the true header must show itself.
    let full = records.iter().position(|record| record.extent() >= width);
    full.filter(|&full| has_header && full > sparse && is_evident_header(records, full, width, markers))
        .unwrap_or(sparse)
}

/// Whether the record `at` may be names, and stands above numbers or below lines with fewer separators.
fn is_evident_header(records: &[Record], at: usize, width: usize, markers: &Markers) -> bool {
    let (row, below) = (&records[at], &records[at + 1..]);
    let names_numbers = |(column, name): (usize, &String)| {
        !name.is_empty() && mostly(&values(below, column, markers), is_number)
    };
    may_be_names(row, below, markers)
        && (records[..at].iter().all(|title| title.cells.len() < width)
            || row.cells.iter().enumerate().any(names_numbers))
}

/// Whether a line has the table's separators, and reaches as far as most of the rows below its first.
fn is_as_full(line: &Record, table: &[Record]) -> bool {
    let rows = &table[1..];
    let reached = rows.iter().filter(|row| row.extent() <= line.extent()).count();
    line.cells.len() >= usual_width(table).1 && reached * 2 >= rows.len()
}

/// Whether some cell of a line is like those in its column of the table, and none is out of place there.
fn is_like_rows(line: &Record, table: &[Record], markers: &Markers) -> bool {
    let mut alike = false;
    for column in 0..line.extent() {
        let Some(&cell) = values(std::slice::from_ref(line), column, markers).first() else { continue };
        let below = values(table, column, markers);
        match [is_number, is_date].into_iter().find(|&is_so| mostly(&below, is_so)) {
            Some(is_so) if !is_so(cell) => return false,
            Some(_) => alike = true,
            None => alike |= below.contains(&cell),
        }
    }
    alike
}
