//! Means and deviations that do not depend on the number of threads.

use crate::Split;
use crate::dataset::schema::Cells;
use engine_core::{Error, Result};
use rayon::prelude::*;

/// Rows are summed in blocks of this fixed size, which stay in cache while each column is visited.
const BLOCK: usize = 512;
/// Blocks that one thread merges.
const BLOCKS: usize = 16;

/// The least and the greatest value that count.
pub(crate) type Fences = [f64; 2];
pub(crate) const NO_FENCES: Fences = [f64::NEG_INFINITY, f64::INFINITY];

/// The count, range, mean and squared deviations of a column's values.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moments {
    pub count: usize,
    /// The values beyond the fences, which count in nothing else.
    pub outliers: usize,
    pub range: [f64; 2],
    pub mean: f64,
    squares: f64,
}

impl Moments {
    pub fn of_columns(split: &Split, columns: &[(Cells, Fences)]) -> Vec<Self> {
        let cell = split.dataset().cell_reader();
        let merge =
            |all: Vec<Self>, next: Vec<Self>| all.into_iter().zip(next).map(|(a, b)| a.merge(b)).collect();
        let of_block = |rows: &[u32]| {
            let of = |&(cells, fences)| Self::of(rows.iter().map(move |&row| cell(cells, row)), fences);
            columns.iter().map(of).collect()
        };
        let empty = || vec![Self::default(); columns.len()];
        let parts = split
            .rows()
            .par_chunks(BLOCK * BLOCKS)
            .map(|rows| rows.chunks(BLOCK).map(of_block).fold(empty(), merge));
        parts.collect::<Vec<_>>().into_iter().fold(empty(), merge)
    }

    /// NaN is no value.
    pub fn of(values: impl Iterator<Item = f64> + Clone, [low, high]: Fences) -> Self {
        let inside = values.clone().filter(|x| (low..=high).contains(x));
        // Sums start from the first value, so that a constant column has a deviation of exactly 0.
        let origin = inside.clone().next().unwrap_or(0.0);
        let (mut moments, mut sum) = (Self { range: [origin; 2], ..Self::default() }, 0.0);
        for x in values {
            if (low..=high).contains(&x) {
                (moments.count, sum) = (moments.count + 1, sum + (x - origin));
                moments.range = [moments.range[0].min(x), moments.range[1].max(x)];
            } else {
                moments.outliers += usize::from(!x.is_nan());
            }
        }
        let mean = origin + sum / moments.count.max(1) as f64;
        Self { mean, squares: inside.map(|x| (x - mean) * (x - mean)).sum(), ..moments }
    }

    pub fn merge(self, other: Self) -> Self {
        let (count, outliers) = (self.count + other.count, self.outliers + other.outliers);
        if self.count == 0 || other.count == 0 {
            return Self { outliers, ..if self.count == 0 { other } else { self } };
        }
        let (gap, share) = (other.mean - self.mean, other.count as f64 / count as f64);
        let squares = self.squares + other.squares + gap * gap * share * self.count as f64;
        let range = [self.range[0].min(other.range[0]), self.range[1].max(other.range[1])];
        Self { count, outliers, range, mean: self.mean + gap * share, squares }
    }

    /// The cells that are not missing.
    pub fn values(self) -> usize {
        self.count + self.outliers
    }

    pub fn std(self, column: &str) -> Result<f64> {
        let std = (self.squares / self.count.max(1) as f64).sqrt();
        if !std.is_finite() {
            return Err(Error::new(format!("the numbers in column `{column}` are too large to standardise")));
        }
        Ok(std)
    }
}

/// The median of some values, and their distances from it. Those of 0 are left out, so that a column that is
/// mostly zero has the spread of its other values.
pub(super) fn median_and_distances(values: impl Iterator<Item = f64>) -> (f64, Vec<f64>) {
    let mut values = Vec::from_iter(values.filter(|value| !value.is_nan()));
    let median = quantile(&mut values, 0.5).unwrap_or(0.0);
    values.retain_mut(|value| {
        *value = (*value - median).abs();
        *value > 0.0
    });
    (median, values)
}

/// The value that this share of the others is below, rounded down to one that occurs.
pub(super) fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let place = (values.len().checked_sub(1)? as f64 * share) as usize;
    Some(*values.select_nth_unstable_by(place, f64::total_cmp).1)
}
