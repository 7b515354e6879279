//! Converted rows. Each thread fills a block of its own, and blocks are merged in file order.

use super::categories::Categories;
use super::{Kind, Labels};
use std::sync::{PoisonError, RwLock};

/// Some rows of a table, with a number for each cell.
pub struct Block {
    /// Until the block is merged, a text is its index in `strings`, and a category that is there is -1.
    pub(super) cells: Vec<f64>,
    pub(super) strings: Vec<Labels>,
    pub(super) rows: usize,
}

impl Block {
    pub(super) fn new(columns: usize) -> Self {
        Self { cells: Vec::new(), strings: vec![Labels::default(); columns], rows: 0 }
    }

    /// Adds rows in which no cell has a value.
    pub(super) fn push_missing(&mut self, rows: usize) {
        self.rows += rows;
        self.cells.resize(self.rows * self.strings.len(), f64::NAN);
    }

    /// Whole rows of cells.
    pub fn cells(&self) -> &[f64] {
        &self.cells
    }

    /// The texts in these rows of a [`Kind::Text`] column. Its cells count them from the top of the table.
    pub fn texts(&self, column: usize) -> &Labels {
        &self.strings[column]
    }
}

/// Numbers the strings of each column across blocks and files.
pub(super) struct Merger<'a> {
    kinds: Vec<Kind>,
    /// Threads that convert look here, so that only new names are left for the one that merges.
    categories: &'a [RwLock<Categories>],
    texts: Vec<usize>,
}

impl<'a> Merger<'a> {
    pub fn new(kinds: Vec<Kind>, categories: &'a [RwLock<Categories>]) -> Self {
        Self { texts: vec![0; kinds.len()], kinds, categories }
    }

    pub fn merge(&mut self, block: &mut Block) {
        for (column, strings) in block.strings.iter().enumerate().filter(|(_, new)| new.iter().len() > 0) {
            let cells = block.cells.iter_mut().skip(column).step_by(self.kinds.len());
            if self.kinds[column] == Kind::Text {
                cells.filter(|cell| !cell.is_nan()).for_each(|cell| *cell += self.texts[column] as f64);
                self.texts[column] += strings.iter().len();
            } else {
                let mut categories = self.categories[column].write().unwrap_or_else(PoisonError::into_inner);
                for (cell, name) in cells.filter(|cell| **cell < 0.0).zip(strings.iter()) {
                    *cell = categories.find(name).unwrap_or_else(|| categories.add(name) as f64);
                }
            }
        }
    }

    /// The string, if any, that a cell of the block that was merged last stands for.
    pub fn string(&self, block: &Block, column: usize, cell: f64) -> Option<String> {
        let texts = block.texts(column);
        match self.kinds[column] {
            _ if cell.is_nan() => None,
            Kind::Category => Some(self.categories[column].read().ok()?.name(cell as usize).into()),
            Kind::Text => texts.get(cell - (self.texts[column] - texts.iter().len()) as f64).map(Into::into),
            Kind::Number | Kind::Date => None,
        }
    }

    /// Each column's categories.
    pub fn finish(self) -> Vec<Labels> {
        let names = |categories: &RwLock<Categories>| {
            let mut names = Labels::default();
            names.extend(
                std::mem::take(&mut *categories.write().unwrap_or_else(PoisonError::into_inner)).names(),
            );
            names
        };
        self.categories.iter().map(names).collect()
    }
}
