//! How a table's numbers, dates and categories become one vector.

use super::categories;
use super::counter::is_named_as_identifier;
use super::moments::{Moments, NO_FENCES};
use super::pooled::Pooled;
use super::scaling::{self, Scaling};
use super::settings::PreprocessingSettings;
use crate::dataset::schema::{Cells, Role, Storage};
use crate::{Split, Task};
use engine_core::{Error, Result};
use engine_formats::table::same_name;
use serde::{Deserialize, Serialize};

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
    pub fn scaling(&self) -> Option<&Scaling> {
        match &self.encoding {
            Encoding::Number { scaling } | Encoding::Date { scaling, .. } => Some(scaling),
            Encoding::Category { .. } => None,
        }
    }

    pub fn width(&self) -> usize {
        usize::from(self.flag_missing)
            + match &self.encoding {
                Encoding::Number { .. } => 1,
                Encoding::Date { cycles, .. } => 1 + 2 * cycles.len(),
                Encoding::Category { categories, other } => categories.len() + usize::from(*other),
            }
    }
}

/// Fits the columns that are numbers, dates or categories, and names those that it leaves out.
pub(super) fn fit(
    columns: &[Pooled],
    splits: &[Split],
    settings: &PreprocessingSettings,
    notes: &mut Vec<String>,
) -> Result<(Vec<Feature>, Vec<String>)> {
    let is_scaled =
        |pooled: &&Pooled| matches!(pooled.column.storage, Storage::Number { .. } | Storage::Date { .. });
    let scaled = Vec::from_iter(columns.iter().filter(is_scaled));
    if let Some(name) =
        settings.keep.iter().find(|name| !scaled.iter().any(|own| same_name(own.name(), name)))
    {
        let error = Error::unknown("column of numbers", name, scaled.iter().map(|own| own.name()));
        return Err(error.context("`preprocessing.keep`"));
    }
    let mut moments = scaling::measure(&scaled, splits, settings.scaling).into_iter();
    let rows: usize = splits.iter().map(Split::len).sum();

    let (mut features, mut ignored) = (Vec::new(), Vec::new());
    for pooled in columns {
        let name = pooled.name();
        let mut scale = || {
            let moments = moments.next().expect("each was measured");
            Scaling::new(name, moments, settings.scaling).map(|scaling| (scaling, moments.values()))
        };
        let (encoding, values) = match pooled.column.storage {
            Storage::Number { .. } => {
                scale().map(|(scaling, values)| (Encoding::Number { scaling }, values))?
            }
            Storage::Date { .. } => {
                let (scaling, values) = scale()?;
                let has_times = pooled.values().any(|seconds| seconds % CYCLES[0] > 0.0);
                (Encoding::Date { scaling, cycles: CYCLES[usize::from(!has_times)..].into() }, values)
            }
            Storage::Category { .. } => categories::fit(pooled, settings, notes),
            _ => continue,
        };
        let flag_missing = values < rows;
        let is_kept = settings.keep.iter().any(|kept| same_name(kept, name));
        let (note, is_used) = match &encoding {
            _ if values == 0 => (Some("is not used, as it is empty"), false),
            _ if values == 1 && rows > 1 => (Some("is not used, as only one row has a value"), false),
            Encoding::Number { .. } if !is_kept && only_counts(pooled, columns.len()) => (
                Some("is not used, as it only identifies rows; `preprocessing.keep` makes it an input"),
                false,
            ),
            Encoding::Category { categories, .. } if categories.is_empty() => {
                match values.min(rows - values) > 1 {
                    true => (Some("tells only whether it is missing, as its values hardly repeat"), true),
                    false => (Some("is not used, as it only identifies rows"), false),
                }
            }
            _ => (None, true),
        };
        notes.extend(note.map(|note| format!("column `{name}` {note}")));
        if is_used {
            features.push(Feature { column: name.clone(), encoding, flag_missing });
        } else {
            ignored.push(name.clone());
        }
    }
    Ok((features, ignored))
}

/// Whether one of a number of `inputs` is a counter, and not the axis of a curve that the target follows.
fn only_counts(column: &Pooled, inputs: usize) -> bool {
    let is_axis = |split: &Split, cells| {
        split.dataset().task() == Some(Task::Regression)
            && !is_named_as_identifier(column.name())
            && (inputs == 1 || has_curve_along(split, cells))
    };
    column
        .cells()
        .all(|(split, cells)| split.dataset().counts_rows(column.name(), cells) && !is_axis(split, cells))
}

/// Whether the target changes little from one step to the next, although the file is not sorted by it.
fn has_curve_along(split: &Split, steps: Cells) -> bool {
    let mut targets = split.dataset().columns_in(Role::Target).filter_map(|target| target.storage.cells());
    targets.any(|target| {
        let mut points = Vec::from_iter(split.cells(steps).zip(split.cells(target)));
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let changes = points.windows(2).map(|pair| pair[1].1 - pair[0].1);
        let is_sorted = changes.clone().all(|change| change >= 0.0) || changes.clone().all(|change| change <= 0.0);
        let spread = Moments::of(points.iter().map(|point| point.1), NO_FENCES).std("");
        // Were the order of no account, the changes would spread 1.4 times as far as the values.
        !is_sorted && matches!((Moments::of(changes, NO_FENCES).std(""), spread), (Ok(step), Ok(all)) if step < 0.7 * all)
    })
}
