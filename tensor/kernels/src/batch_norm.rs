//! Batch norm over the columns of a matrix, in three parts: statistics, a scale and shift per column, and
//! the gradient through both.

use crate::buffer::Scratch;
use crate::lanes::Stored;
use crate::loops::At;
use crate::map::WORK_PER_ELEMENT;
use crate::reduce::{Terms, cell, sum_down_columns};
use crate::rule::add_into;
use crate::sample::sample;
use crate::{Epilogue, Number, Team};

/// Writes each column's mean and biased variance, in one pass. Sums of squares would cancel, so they are
/// taken about the mean of a few rows.
pub fn statistics(team: &Team, input: &[f32], [mean, variance]: [&mut [f32]; 2]) {
    const SAMPLED_ROWS: usize = 16;
    struct Deviations<'a>(&'a [f32], &'a [f32]);
    impl Terms<2> for Deviations<'_> {
        #[inline(always)]
        fn at<N: Stored>(&self, row: usize, column: At<N>) -> [N; 2] {
            let centred = cell(self.0, self.1.len(), row, column) - column.get(self.1);
            [centred, centred * centred]
        }
    }
    let (width, rows) = (mean.len(), input.len() / mean.len());

    mean.fill(0.0);
    for row in sample(SAMPLED_ROWS, rows) {
        add_into(team.instruction_set(), mean, &input[row * width..][..width]);
    }
    mean.iter_mut().for_each(|sum| *sum /= SAMPLED_ROWS as f32);

    let mut scratch = Scratch::holding([width]);
    let [offsets] = scratch.pieces([width]);
    sum_down_columns(team, rows, &Deviations(input, mean), [offsets, variance]);
    for ((mean, variance), offset) in mean.iter_mut().zip(variance).zip(offsets) {
        let offset = *offset / rows as f32;
        (*mean, *variance) = (*mean + offset, (*variance / rows as f32 - offset * offset).at_least(0.0));
    }
}

/// Writes `(input - mean) * scale`, with a mean and a scale per column, through `epilogue`.
pub fn normalise(team: &Team, [input, mean, scale]: [&[f32]; 3], output: &mut [f32], epilogue: Epilogue) {
    let (set, width) = (team.instruction_set(), mean.len());
    team.split(input.len() / width, input.len() * WORK_PER_ELEMENT, [output], |rows, [output]| {
        simd!(set, |V| {
            for (row, output) in rows.zip(output.chunks_exact_mut(width)) {
                let (input, scale) = (&input[row * width..][..width], &scale[..width]);
                each!(V, width, |at| {
                    let value = (at.get(input) - at.get(mean)) * at.get(scale);
                    at.set(output, epilogue.apply(value, at.plus(row * width), at.0));
                });
            }
        });
    });
}

/// Writes each column's sum of `upstream * (input - mean)`, and its sum of `upstream`.
pub fn gradient_sums(team: &Team, [upstream, input, mean]: [&[f32]; 3], sums: [&mut [f32]; 2]) {
    struct Products<'a>([&'a [f32]; 3]);
    impl Terms<2> for Products<'_> {
        #[inline(always)]
        fn at<N: Stored>(&self, row: usize, column: At<N>) -> [N; 2] {
            let [upstream, input, mean] = self.0;
            let slope = cell(upstream, mean.len(), row, column);
            [slope * (cell(input, mean.len(), row, column) - column.get(mean)), slope]
        }
    }
    sum_down_columns(team, input.len() / mean.len(), &Products([upstream, input, mean]), sums);
}

/// Writes `(upstream - shift - (input - mean) * along) * scale`, the gradient of the input. The last four
/// have a number per column.
pub fn input_gradient(
    team: &Team,
    [upstream, input, mean, scale, shift, along]: [&[f32]; 6],
    gradient: &mut [f32],
) {
    let (set, width) = (team.instruction_set(), mean.len());
    let (scale, shift, along) = (&scale[..width], &shift[..width], &along[..width]);
    team.split(input.len() / width, input.len() * WORK_PER_ELEMENT, [gradient], |rows, [gradient]| {
        simd!(set, |V| {
            for (row, gradient) in rows.zip(gradient.chunks_exact_mut(width)) {
                let (upstream, input) = (&upstream[row * width..][..width], &input[row * width..][..width]);
                each!(V, width, |at| {
                    let slope = Number::mul_add(
                        at.get(mean) - at.get(input),
                        at.get(along),
                        at.get(upstream) - at.get(shift),
                    );
                    at.set(gradient, slope * at.get(scale));
                });
            }
        });
    });
}
