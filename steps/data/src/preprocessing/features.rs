//! How a table's numbers, dates and categories become one vector.

use super::moments::{Moments, Scaling};
use crate::Split;
use crate::dataset::schema::{Cells, Column, Lists, Storage};
use engine_core::Result;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// With more categories than this, only common ones get an input of their own.
const FEW_CATEGORIES: usize = 64;
const MAX_CATEGORIES: usize = 256;
const COMMON: usize = 5;

/// The seconds in a day, a week and a mean year.
const CYCLES: [f64; 3] = [86_400.0, 604_800.0, 31_556_952.0];

/// The part of the vector that one column gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Feature {
    pub column: String,
    #[serde(flatten)]
    pub encoding: Encoding,
    /// Whether a last value is 1 where the cell is missing. The others are then 0.
    pub flag_missing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Encoding {
    Number {
        #[serde(flatten)]
        scaling: Scaling,
    },
    /// The standardised time, then a sine and a cosine for each cycle, which is in seconds.
    Date {
        #[serde(flatten)]
        scaling: Scaling,
        cycles: Vec<f64>,
    },
    /// One value for each category, then with `other` one for all the rare ones.
    Category { categories: Vec<String>, other: bool },
}

impl Feature {
    pub fn width(&self) -> usize {
        usize::from(self.flag_missing)
            + match &self.encoding {
                Encoding::Number { .. } => 1,
                Encoding::Date { cycles, .. } => 1 + 2 * cycles.len(),
                Encoding::Category { categories, other } => categories.len() + usize::from(*other),
            }
    }
}

/// Fits the columns that are numbers, dates or categories. Those that only identify rows go in `ignored`.
pub(super) fn fit(split: &Split, columns: &[&Column], ignored: &mut Vec<String>) -> Result<Vec<Feature>> {
    let columns: Vec<_> =
        columns.iter().filter(|column| !matches!(column.storage, Storage::Text { .. })).collect();
    let (columns, cells): (Vec<&Column>, Vec<Cells>) =
        columns.iter().filter_map(|column| Some((**column, column.storage.cells()?))).unzip();
    let mut features = Vec::new();
    for (column, moments) in columns.into_iter().zip(Moments::of_columns(split, &cells)) {
        let encoding = match &column.storage {
            _ if moments.count == 0 => None,
            Storage::Number { cells } if split.dataset().counts_rows(&column.name, *cells) => None,
            Storage::Category { cells, names, .. } => fit_categories(split, *cells, names, moments.count),
            Storage::Date { cells } => {
                let scaling = moments.scaling(&column.name)?;
                let has_times = split.cells(*cells).any(|seconds| seconds % CYCLES[0] > 0.0);
                Some(Encoding::Date { scaling, cycles: CYCLES[usize::from(!has_times)..].into() })
            }
            _ => Some(Encoding::Number { scaling: moments.scaling(&column.name)? }),
        };
        match encoding {
            Some(encoding) => {
                features.push(Feature {
                    column: column.name.clone(),
                    encoding,
                    flag_missing: moments.count < split.len(),
                });
            }
            None => ignored.push(column.name.clone()),
        }
    }
    Ok(features)
}

/// How many rows of a split have each of a column's categories.
pub(crate) fn count_categories(split: &Split, cells: Cells, names: &Lists) -> Vec<usize> {
    let mut counts = vec![0; split.dataset().list_count(names)];
    for cell in split.cells(cells).filter(|cell| !cell.is_nan()) {
        if let Some(count) = counts.get_mut(cell as usize) {
            *count += 1;
        }
    }
    counts
}

fn fit_categories(split: &Split, cells: Cells, names: &Lists, values: usize) -> Option<Encoding> {
    let counts = count_categories(split, cells, names);
    let distinct = counts.iter().filter(|&&count| count > 0).count();
    let mostly_unique = distinct > 2 * COMMON && distinct * 2 > values;
    let least = if distinct > FEW_CATEGORIES || mostly_unique { COMMON } else { 1 };
    let named = counts.iter().zip(split.dataset().strings(names));
    let mut kept: Vec<_> =
        named.filter(|&(&count, _)| count >= least).map(|(count, name)| (Reverse(count), name)).collect();
    kept.sort_unstable();
    let mut categories: Vec<String> =
        kept.iter().take(MAX_CATEGORIES).map(|(_, name)| (*name).into()).collect();
    categories.sort_unstable();
    (!categories.is_empty()).then_some(Encoding::Category { other: categories.len() < distinct, categories })
}
