//! Sums in a fixed order.
//!
//! Along a row, whole vectors are added lane by lane, then the lanes by halving, then the numbers left
//! over. Down a column, rows are added in order within blocks of 16, and then the blocks in order.

use std::ops::Add;

use crate::lanes::{At, Lanes, Stored};
use crate::map::WORK_PER_ELEMENT;
use crate::{InstructionSet, LANES, Number, Team};

const ROWS_PER_BLOCK: usize = 16;

/// The sum of the squares of `values`.
pub fn sum_of_squares(set: InstructionSet, values: &[f32]) -> f32 {
    simd!(set, |V| sum!(V, values.len(), |at| at.get(values) * at.get(values)))
}

/// Writes the sum of each row, or with `weights` of the same shape, each row's dot product with its own.
pub fn row_sums(team: &Team, matrix: &[f32], weights: Option<&[f32]>, sums: &mut [f32]) {
    let (set, width) = (team.instruction_set(), matrix.len() / sums.len());
    team.split(sums.len(), matrix.len() * WORK_PER_ELEMENT, [sums], |rows, [sums]| {
        simd!(set, |V| {
            for (row, sum) in rows.zip(sums) {
                let values = &matrix[row * width..][..width];
                *sum = match weights.map(|weights| &weights[row * width..][..width]) {
                    Some(weights) => sum!(V, width, |at| at.get(values) * at.get(weights)),
                    None => sum!(V, width, |at| at.get(values)),
                };
            }
        });
    });
}

/// Writes the sum of each column.
pub fn column_sums(team: &Team, matrix: &[f32], sums: &mut [f32]) {
    struct Cells<'a>(&'a [f32], usize);
    impl Terms<1> for Cells<'_> {
        #[inline(always)]
        fn at<N: Stored>(&self, row: usize, column: At<N>) -> [N; 1] {
            [column.plus(row * self.1).get(self.0)]
        }
    }
    sum_down_columns(team, matrix.len() / sums.len(), &Cells(matrix, sums.len()), [sums]);
}

/// What each cell of a matrix adds to `SUMS` sums per column.
pub(crate) trait Terms<const SUMS: usize>: Sync {
    fn at<N: Stored>(&self, row: usize, column: At<N>) -> [N; SUMS];
}

pub(crate) fn sum_down_columns<const SUMS: usize>(
    team: &Team,
    rows: usize,
    terms: &impl Terms<SUMS>,
    sums: [&mut [f32]; SUMS],
) {
    let (set, width) = (team.instruction_set(), sums[0].len());
    team.split(width, rows * width * WORK_PER_ELEMENT / 2, sums, |columns, mut sums| {
        sums.iter_mut().for_each(|sums| sums.fill(0.0));
        simd!(set, |V| {
            for first in (0..rows).step_by(ROWS_PER_BLOCK) {
                each!(V, columns.len(), |at| {
                    let mut block = [at.of(0.0); SUMS];
                    for row in first..rows.min(first + ROWS_PER_BLOCK) {
                        let terms = terms.at(row, at.plus(columns.start));
                        for sum in 0..SUMS {
                            block[sum] = Add::add(block[sum], terms[sum]);
                        }
                    }
                    for sum in 0..SUMS {
                        let total = at.get(sums[sum]) + block[sum];
                        at.set(sums[sum], total);
                    }
                });
            }
        });
    });
}

/// The largest of `values`, passing over NaNs. It is never -0, whose rank differs between CPUs.
#[inline(always)]
pub(crate) fn largest<V: Lanes>(values: &[f32]) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut largest = f32::NEG_INFINITY;
    if !vectors.is_empty() {
        let mut lanes = V::of(largest);
        for vector in vectors {
            lanes = lanes.at_least(V::load(vector));
        }
        largest = lanes.largest();
    }
    for &value in rest {
        largest = largest.at_least(value);
    }
    largest + 0.0
}
