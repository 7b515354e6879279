//! The cells that stand for no value.

use super::Kind;
use super::number::parse_plain;

/// One column's markers of no value. An empty cell is always one.
#[derive(Clone, Default)]
pub(super) struct Markers {
    /// The user's, in place of the usual ones.
    given: Option<Vec<String>>,
    /// Those of them that are numbers, as `-999` may be written `-999.0`.
    pub numbers: Vec<f64>,
}

impl Markers {
    pub fn new(given: Option<&Vec<String>>) -> Self {
        let value = |marker: &String| parse_plain(marker);
        Self { given: given.cloned(), numbers: given.into_iter().flatten().filter_map(value).collect() }
    }

    pub fn are_given(&self) -> bool {
        self.given.is_some()
    }

    /// Whether a marker may pass for a number, so that no cell can be taken at its face value.
    pub fn have_digits(&self) -> bool {
        self.given.iter().flatten().any(|marker| marker.contains(|c: char| c.is_ascii_digit()))
    }

    /// Whether a trimmed cell means "no value" in a column of this kind.
    pub fn contain(&self, cell: &str, kind: Kind) -> bool {
        if cell.is_empty() || kind == Kind::Text {
            return cell.is_empty();
        }
        match &self.given {
            Some(markers) => markers.iter().any(|marker| marker == cell),
            None => match cell {
                "NA" | "N/A" | "n/a" | "#N/A" | "<NA>" | "NaN" | "nan" | "null" | "NULL" | "Null" | "?"
                | "\\N" => true,
                // These are often real categories.
                "None" | "none" | "na" | "NaT" | "-" | "." => kind != Kind::Category,
                _ => false,
            },
        }
    }
}
