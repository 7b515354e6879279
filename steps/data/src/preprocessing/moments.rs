//! Means and deviations that do not depend on the number of threads.

use crate::Split;
use crate::dataset::schema::Cells;
use engine_core::{Error, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// Rows are summed in blocks of this fixed size, which stay in cache while each column is visited.
const BLOCK: usize = 512;
/// Blocks that one thread merges.
const BLOCKS: usize = 16;

/// The count, mean and squared deviations of a column's values.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moments {
    pub count: usize,
    mean: f64,
    squares: f64,
}

impl Moments {
    pub fn of_columns(split: &Split, columns: &[Cells]) -> Vec<Self> {
        let cell = split.dataset().cell_reader();
        let merge =
            |all: Vec<Self>, next: Vec<Self>| all.into_iter().zip(next).map(|(a, b)| a.merge(b)).collect();
        let of_block = |rows: &[u32]| {
            columns
                .iter()
                .map(|&cells| Self::of(rows.iter().map(|&row| cell(cells, row)).filter(|x| !x.is_nan())))
                .collect()
        };
        let empty = || vec![Self::default(); columns.len()];
        let parts = split
            .rows()
            .par_chunks(BLOCK * BLOCKS)
            .map(|rows| rows.chunks(BLOCK).map(of_block).fold(empty(), merge));
        parts.collect::<Vec<_>>().into_iter().fold(empty(), merge)
    }

    fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        // Sums start from the first value, so that a constant column has a deviation of exactly 0.
        let Some(origin) = values.clone().next() else { return Self::default() };
        let (count, sum) = values.clone().fold((0, 0.0), |(count, sum), x| (count + 1, sum + (x - origin)));
        let mean = origin + sum / count as f64;
        Self { count, mean, squares: values.map(|x| (x - mean) * (x - mean)).sum() }
    }

    fn merge(self, other: Self) -> Self {
        if self.count == 0 {
            return other;
        }
        let count = self.count + other.count;
        let (gap, share) = (other.mean - self.mean, other.count as f64 / count as f64);
        let squares = self.squares + other.squares + gap * gap * share * self.count as f64;
        Self { count, mean: self.mean + gap * share, squares }
    }

    pub fn scaling(self, column: &str) -> Result<Scaling> {
        let std = (self.squares / self.count.max(1) as f64).sqrt();
        if !std.is_finite() {
            return Err(Error::new(format!("the numbers in column `{column}` are too large to standardise")));
        }
        Ok(Scaling { mean: self.mean, std })
    }
}

/// What standardises a column.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scaling {
    pub mean: f64,
    pub std: f64,
}

impl Scaling {
    pub const NONE: Self = Self { mean: 0.0, std: 1.0 };

    /// A column that never varied in training gives 0, as the model has learned nothing about it.
    #[inline]
    pub fn apply(self, value: f64) -> f32 {
        if self.std > 0.0 { ((value - self.mean) / self.std) as f32 } else { 0.0 }
    }
}
