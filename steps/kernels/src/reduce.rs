//! Sums in a fixed order.
//!
//! Along a row, whole vectors are added lane by lane, then the lanes by halving, then the numbers left
//! over. Down a column, rows are added in order within blocks of 16, the blocks in order within runs whose
//! number follows from the shape, and then the runs in order.

use std::ops::{Add, Range};

use crate::buffer::Scratch;
use crate::lanes::{At, Lanes, Stored};
use crate::map::WORK_PER_ELEMENT;
use crate::rule::add_into;
use crate::{InstructionSet, LANES, Number, Team, share};

const ROWS_PER_BLOCK: usize = 16;
const LEAST_ROWS_IN_A_RUN: usize = 128;
const LEAST_NUMBERS_IN_A_RUN: usize = 1 << 15;
/// A long sum is cut into at most this many runs, which threads share out.
const MOST_RUNS: usize = 64;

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

/// As many runs as are `worthwhile`, or fewer: a power of two, so that they share out evenly.
pub(crate) fn run_count(worthwhile: usize) -> usize {
    1 << worthwhile.clamp(1, MOST_RUNS).ilog2()
}

/// Calls `task(team, run, its sums)` for each run, and writes the totals. One run has work for
/// `together` threads; if there are more runs than that, threads take whole runs.
pub(crate) fn sum_in_runs(
    team: &Team,
    [runs, together]: [usize; 2],
    totals: &mut [f32],
    task: &(dyn Fn(&Team, usize, &mut [f32]) + Sync),
) {
    if runs == 1 {
        return task(team, 0, totals);
    }
    let (set, len) = (team.instruction_set(), totals.len());
    let stride = len.next_multiple_of(LANES);
    let mut scratch = Scratch::holding([runs * stride]);
    let [sums] = scratch.pieces([runs * stride]);
    let compute = |team: &Team, runs: Range<usize>, sums: &mut [f32]| {
        runs.zip(sums.chunks_exact_mut(stride)).for_each(|(run, sums)| task(team, run, &mut sums[..len]));
    };
    if runs >= together {
        team.split(runs, usize::MAX, [sums], |runs, [sums]| compute(&Team::solo(set), runs, sums));
    } else {
        compute(team, 0..runs, sums);
    }
    totals.copy_from_slice(&sums[..len]);
    add_runs(team, totals, &sums[stride..]);
}

/// Adds the sums of later runs, which each start on a whole vector, to those of the first.
pub(crate) fn add_runs(team: &Team, first: &mut [f32], later: &[f32]) {
    let (set, len) = (team.instruction_set(), first.len());
    team.split(len, later.len() * WORK_PER_ELEMENT, [first], |range, [first]| {
        later
            .chunks_exact(len.next_multiple_of(LANES))
            .for_each(|run| add_into(set, first, &run[range.clone()]));
    });
}

/// `count` places below `len`. Steps of the golden ratio fall evenly on rows and columns of any length.
pub(crate) fn sample(count: usize, len: usize) -> impl Iterator<Item = usize> {
    let fraction = |step: u64| u128::from(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (1..=count as u64).map(move |step| ((fraction(step) * len as u128) >> 64) as usize)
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
