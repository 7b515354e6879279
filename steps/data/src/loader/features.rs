//! A table's rows as vectors.

use crate::Split;
use crate::dataset::schema::{Cells, Lists, Storage};
use crate::preprocessing::features::{Encoding, Feature};
use crate::preprocessing::moments::{Moments, NO_FENCES};
use crate::wording::{self, list};
use engine_core::{Result, first_few};
use rayon::prelude::*;
use std::collections::HashMap;
use std::f64::consts::TAU;

/// Up to this many values are encoded once, so that a batch only copies. Larger tables stream from disk.
const MAX_ENCODED: usize = 64 << 20;
/// A row with more values than this for each column is mostly zeros, which are quicker to write than to copy.
const MAX_ENCODED_PER_COLUMN: usize = 64;
/// A value is far out if it is this share of the width of training's range outside it.
const FAR_OUT: f64 = 0.5;

/// A model's features, bound to the columns of one split.
pub(super) struct Features {
    columns: Vec<Bound>,
    pub width: usize,
    encoded: Option<Vec<f32>>,
}

struct Bound {
    feature: Feature,
    cells: Cells,
    start: usize,
    /// For each of the dataset's categories, the value that it sets.
    slots: Vec<Option<u32>>,
}

impl Features {
    pub fn new(split: &Split, features: &[Feature], notes: &mut Vec<String>) -> Result<Self> {
        let mut bound = Self { columns: Vec::new(), width: 0, encoded: None };
        for feature in features {
            let column = split.dataset().column(&feature.column)?;
            let (cells, slots) = match (&feature.encoding, &column.storage) {
                (Encoding::Number { .. }, Storage::Number { cells })
                | (Encoding::Date { .. }, Storage::Date { cells }) => (*cells, Vec::new()),
                (Encoding::Category { categories, other }, Storage::Category { cells, names, .. }) => {
                    let mut slots = find_labels(split, names, categories);
                    if *other {
                        slots.iter_mut().for_each(|slot| *slot = slot.or(Some(categories.len() as u32)));
                    } else if let Some(unseen) = describe_unseen(split, (*cells, names), &slots) {
                        notes.push(format!(
                            "column `{}`: {unseen}, which the model treats as none of its categories",
                            column.name
                        ));
                    }
                    (*cells, slots)
                }
                // A column without any value has no type of its own.
                (_, Storage::Number { cells }) if split.cells(*cells).all(f64::is_nan) => {
                    (*cells, Vec::new())
                }
                (Encoding::Number { .. }, _) => return Err(column.mismatch("numbers")),
                (Encoding::Date { .. }, _) => return Err(column.mismatch("dates")),
                (Encoding::Category { .. }, _) => return Err(column.mismatch("categories")),
            };
            bound.columns.push(Bound { feature: feature.clone(), cells, start: bound.width, slots });
            bound.width += feature.width();
        }
        bound.note_surprises(split, notes);
        if split.len() * bound.width <= MAX_ENCODED && bound.width <= MAX_ENCODED_PER_COLUMN * features.len()
        {
            let mut encoded = vec![0.0; split.len() * bound.width];
            let rows = encoded.par_chunks_mut(bound.width).enumerate().with_min_len(4096);
            rows.for_each(|(example, out)| bound.fill(split, example, out));
            bound.encoded = Some(encoded);
        }
        Ok(bound)
    }

    /// Counts the cells that training has not prepared the model for.
    fn note_surprises(&self, split: &Split, notes: &mut Vec<String>) {
        let fences =
            |column: &Bound| column.feature.scaling().map_or(NO_FENCES, |scaling| scaling.fences(FAR_OUT));
        let cells = Vec::from_iter(self.columns.iter().map(|column| (column.cells, fences(column))));
        let (mut far_out, mut are_clipped) = (Vec::new(), false);
        for (Bound { feature, .. }, moments) in self.columns.iter().zip(Moments::of_columns(split, &cells)) {
            let (name, gaps) = (&feature.column, split.len() - moments.values());
            if gaps > 0 && !feature.flag_missing {
                notes.push(format!(
                    "column `{name}`: filled {gaps} missing value(s), though training had none"
                ));
            }
            if let Some(scaling) = feature.scaling().filter(|_| moments.outliers > 0) {
                let range = scaling.range.filter(|_| matches!(feature.encoding, Encoding::Number { .. }));
                let range = range.map_or(String::new(), |range| format!(" ({})", wording::range(range)));
                far_out.push(format!("{} in `{name}`{range}", moments.outliers));
                are_clipped |= scaling.clip;
            }
        }
        if !far_out.is_empty() {
            notes.push(format!(
                "values of `{}` lie far outside the usual range of training{}: {}{}",
                split.name(),
                if are_clipped { ", and are clipped" } else { "" },
                first_few(far_out, 10),
                if are_clipped { format!("; {}", wording::UNCLIPPED) } else { String::new() }
            ));
        }
    }

    #[inline]
    pub fn fill(&self, split: &Split, example: usize, out: &mut [f32]) {
        match &self.encoded {
            Some(encoded) => out.copy_from_slice(&encoded[example * self.width..][..self.width]),
            None => self.encode(split, example, out),
        }
    }

    fn encode(&self, split: &Split, example: usize, out: &mut [f32]) {
        out.fill(0.0);
        let (cell, row) = (split.dataset().cell_reader(), split.rows()[example]);
        for Bound { feature, cells, start, slots } in &self.columns {
            feature.encode(cell(*cells, row), slots, &mut out[*start..]);
        }
    }
}

impl Feature {
    /// Writes a cell's values over zeros. `slots` has the value that each of the dataset's categories sets.
    #[inline]
    pub(super) fn encode(&self, value: f64, slots: &[Option<u32>], out: &mut [f32]) {
        match &self.encoding {
            _ if value.is_nan() => {
                if self.flag_missing {
                    out[self.width() - 1] = 1.0;
                }
            }
            Encoding::Number { scaling } => out[0] = scaling.apply(value),
            Encoding::Date { scaling, cycles } => {
                out[0] = scaling.apply(value);
                for (cycle, out) in cycles.iter().zip(out[1..].chunks_exact_mut(2)) {
                    let (sine, cosine) = libm::sincos(value % cycle / cycle * TAU);
                    out.copy_from_slice(&[sine as f32, cosine as f32]);
                }
            }
            Encoding::Category { .. } => {
                if let Some(Some(slot)) = slots.get(value as usize) {
                    out[*slot as usize] = 1.0;
                }
            }
        }
    }
}

/// The position among the model's `labels` of each of a column's `names`.
pub(super) fn find_labels(split: &Split, names: &Lists, labels: &[String]) -> Vec<Option<u32>> {
    positions(split.dataset().strings(names), labels)
}

/// The position of each name among `labels`. Letter case counts only where it tells labels apart.
pub(super) fn positions<'a>(names: impl Iterator<Item = &'a str>, labels: &[String]) -> Vec<Option<u32>> {
    let exact: HashMap<&str, u32> = labels.iter().map(String::as_str).zip(0..).collect();
    let folded: HashMap<String, u32> = labels.iter().map(|label| label.to_lowercase()).zip(0..).collect();
    let ignore_case = folded.len() == exact.len();
    names
        .map(|name| {
            exact.get(name).or_else(|| folded.get(&name.to_lowercase()).filter(|_| ignore_case)).copied()
        })
        .collect()
}

/// Counts and names the split's categories that have no slot, if there are any.
pub(super) fn describe_unseen(
    split: &Split,
    (cells, names): (Cells, &Lists),
    slots: &[Option<u32>],
) -> Option<String> {
    if slots.iter().all(Option::is_some) {
        return None;
    }
    let counts = split.category_counts(cells, names);
    let unseen: Vec<usize> =
        (0..slots.len()).filter(|&index| slots[index].is_none() && counts[index] > 0).collect();
    let rows: usize = unseen.iter().map(|&index| counts[index]).sum();
    let values = list(unseen.iter().map(|&index| split.dataset().string(names, index)));
    (rows > 0)
        .then(|| format!("{rows} row(s) of `{}` have a value unseen in training ({values})", split.name()))
}
