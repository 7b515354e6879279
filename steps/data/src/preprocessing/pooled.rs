//! One column of all the splits that a model is trained on.

use crate::Split;
use crate::dataset::schema::{Cells, Column, Storage};
use std::mem::discriminant;

/// A column, as each split has it that has it with this type. A loader reports those that do not.
pub(super) struct Pooled<'a> {
    pub column: &'a Column,
    pub parts: Vec<(&'a Split, &'a Column)>,
}

impl<'a> Pooled<'a> {
    pub fn new(column: &'a Column, splits: &'a [Split]) -> Self {
        let named =
            splits.iter().filter_map(|split| Some((split, split.dataset().column(&column.name).ok()?)));
        let mut parts = Vec::from_iter(named);
        // A column without any value has no type of its own.
        let has_values = |(split, part): &&(&Split, &Column)| {
            part.storage.cells().is_none_or(|cells| split.cells(cells).any(|cell| !cell.is_nan()))
        };
        let column = parts.iter().find(has_values).map_or(column, |&(_, part)| part);
        let is_array = |column: &Column| column.storage.array_width().is_some();
        parts.retain(|(_, part)| {
            discriminant(&part.storage) == discriminant(&column.storage) || is_array(part) && is_array(column)
        });
        Self { column, parts }
    }

    pub fn name(&self) -> &'a String {
        &self.column.name
    }

    pub fn cells(&self) -> impl Iterator<Item = (&'a Split, Cells)> + Clone {
        self.parts.iter().filter_map(|&(split, part)| Some((split, part.storage.cells()?)))
    }

    /// The cells of all rows, with NaN where one is missing.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.cells().flat_map(|(split, cells)| split.cells(cells))
    }

    /// The greatest vocabulary and the greatest length of a column of token IDs.
    pub fn token_sizes(&self) -> [usize; 2] {
        self.parts.iter().fold([0; 2], |most, (_, part)| match part.storage {
            Storage::Tokens { vocabulary, length, .. } => [most[0].max(vocabulary), most[1].max(length)],
            _ => most,
        })
    }

    /// The cells in one of the splits, if it has the column.
    pub fn cells_in(&self, split: &Split) -> Option<Cells> {
        self.cells().find(|&(own, _)| std::ptr::eq(own, split)).map(|(_, cells)| cells)
    }
}
