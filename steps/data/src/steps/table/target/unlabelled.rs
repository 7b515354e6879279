//! Splits whose labels are withheld, as in benchmarks and competitions.

use super::Written;
use engine_formats::table::Kind;
use std::ops::Range;

/// What Hugging Face's datasets have in place of a withheld label.
pub(super) const PLACEHOLDER: &str = "-1";

/// Empties a target in the splits that have only the placeholder, unless it is a value in another split.
pub(super) fn erase_placeholders(table: &mut Written, name: &str) {
    let (cells, labels, is_number) =
        (table.cells(name), table.labels(name), table.kind(name) == Kind::Number);
    let is_placeholder =
        |&cell: &f64| if is_number { cell == -1.0 } else { labels.get(cell) == Some(PLACEHOLDER) };
    let (withheld, others): (Vec<Range<usize>>, Vec<_>) =
        table.ranges().partition(|rows| cells[rows.clone()].iter().all(is_placeholder));
    if !withheld.is_empty()
        && !others.is_empty()
        && !others.into_iter().any(|rows| cells[rows].iter().any(is_placeholder))
    {
        withheld.into_iter().for_each(|rows| table.erase(name, rows));
    }
}
