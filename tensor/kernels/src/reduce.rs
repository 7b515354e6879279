//! Sums in a fixed order.
//!
//! Along a row, whole vectors are added lane by lane, then the lanes by halving, then the numbers left
//! over. Down a column, rows are added in order within blocks of 16, the blocks in order within runs whose
//! number follows from the shape, and then the runs in order.

use std::ops::{Add, Range};

use crate::buffer::Scratch;
use crate::lanes::Stored;
use crate::loops::At;
use crate::map::WORK_PER_ELEMENT;
use crate::prefetch::prefetch_line;
use crate::runs::{run_count, sum_in_runs};
use crate::{InstructionSet, LANES, Team, share};

const ROWS_PER_BLOCK: usize = 16;
const LEAST_ROWS_IN_A_RUN: usize = 128;
const LEAST_NUMBERS_IN_A_RUN: usize = 1 << 15;

/// The sum of the squares of `values`.
pub fn sum_of_squares(set: InstructionSet, values: &[f32]) -> f32 {
    simd!(set, |V| sum!(V, values.len(), |at| at.get(values) * at.get(values)))
}

/// Writes the sum of each row.
pub fn row_sums(team: &Team, matrix: &[f32], sums: &mut [f32]) {
    let (set, width) = (team.instruction_set(), matrix.len() / sums.len());
    team.split(sums.len(), matrix.len() * WORK_PER_ELEMENT, [sums], |rows, [sums]| {
        simd!(set, |V| {
            for (row, sum) in rows.zip(sums) {
                let values = &matrix[row * width..][..width];
                *sum = sum!(V, width, |at| at.get(values));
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
            [cell(self.0, self.1, row, column)]
        }
    }
    sum_down_columns(team, matrix.len() / sums.len(), &Cells(matrix, sums.len()), [sums]);
}

/// What each cell of a matrix adds to `SUMS` sums per column.
pub(crate) trait Terms<const SUMS: usize>: Sync {
    fn at<N: Stored>(&self, row: usize, column: At<N>) -> [N; SUMS];
}

/// Reads a cell for [`Terms`], and asks for the one a block below: CPUs do not foresee this order.
#[inline(always)]
pub(crate) fn cell<N: Stored>(matrix: &[f32], width: usize, row: usize, column: At<N>) -> N {
    prefetch_line(matrix.as_ptr().wrapping_add((row + ROWS_PER_BLOCK) * width + column.0));
    column.plus(row * width).get(matrix)
}

pub(crate) fn sum_down_columns<const SUMS: usize>(
    team: &Team,
    rows: usize,
    terms: &impl Terms<SUMS>,
    sums: [&mut [f32]; SUMS],
) {
    let width = sums[0].len();
    let runs = run_count((rows / LEAST_ROWS_IN_A_RUN).min(rows * width / LEAST_NUMBERS_IN_A_RUN));
    if runs == 1 {
        return sum_rows(team, 0..rows, terms, sums);
    }
    let mut scratch = Scratch::holding([SUMS * width]);
    let [totals] = scratch.pieces([SUMS * width]);
    let together = team.parts_for(rows / runs * width * WORK_PER_ELEMENT / 2).min(width / LANES);
    sum_in_runs(team, [runs, together], totals, &|team, run, sums| {
        let mut sums = sums.chunks_exact_mut(width);
        sum_rows(team, share(rows, runs, run), terms, std::array::from_fn(|_| sums.next().expect("a sum")));
    });
    sums.into_iter().zip(totals.chunks_exact(width)).for_each(|(sums, totals)| sums.copy_from_slice(totals));
}

#[inline(never)]
fn sum_rows<const SUMS: usize>(
    team: &Team,
    rows: Range<usize>,
    terms: &impl Terms<SUMS>,
    sums: [&mut [f32]; SUMS],
) {
    let (set, width) = (team.instruction_set(), sums[0].len());
    team.split(width, rows.len() * width * WORK_PER_ELEMENT / 2, sums, |columns, mut sums| {
        sums.iter_mut().for_each(|sums| sums.fill(0.0));
        simd!(set, |V| {
            for first in rows.clone().step_by(ROWS_PER_BLOCK) {
                each!(V, columns.len(), |at| {
                    let mut block = [at.of(0.0); SUMS];
                    for row in first..rows.end.min(first + ROWS_PER_BLOCK) {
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
