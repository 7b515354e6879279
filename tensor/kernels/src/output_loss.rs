//! A dense layer with its cross-entropy and their gradients, a block of rows at a time. With a large vocabulary,
//! the logits of all rows would be the largest value of a run.

use crate::buffer::Scratch;
use crate::cross_entropy::{Targets, cross_entropy};
use crate::dense::Dense;
use crate::map::{WORK_PER_ELEMENT, scale_rows};
use crate::matmul::{Axis, DEPTH_BLOCK, Left, Method, Output, Right, multiply_by, panel_offset};
use crate::reduce::column_sums;
use crate::rule::add_into;
use crate::sample::sample;
use crate::{Epilogue, LANES, Team};

/// Each block reads all weights twice, and adds to all of their gradient.
const ROWS_AT_ONCE: usize = 2 * DEPTH_BLOCK;

/// The rows of logits that are held at once.
pub fn rows_held(rows: usize) -> usize {
    rows.min(ROWS_AT_ONCE)
}

/// What the losses are computed from.
pub struct Operands<'a> {
    /// The layer's input.
    pub input: &'a [f32],
    /// Its weights, as panels.
    pub weights: &'a [f32],
    /// Its bias.
    pub bias: Option<&'a [f32]>,
    /// What each row should have predicted.
    pub targets: Targets<'a>,
    /// The gradient of each loss.
    pub upstream: f32,
}

/// Writes each row's loss, and those of the gradients of the input, the weights and the bias that are given.
/// `logits` has room for [`rows_held`] rows.
pub fn output_loss(
    team: &Team,
    layer: Dense,
    operands: Operands,
    [losses, logits]: [&mut [f32]; 2],
    [mut by_input, mut by_weights, mut by_bias]: [Option<&mut [f32]>; 3],
) {
    let (Dense { inputs, outputs: classes, .. }, Operands { weights, bias, .. }) = (layer, &operands);
    for (first, losses) in (0..).step_by(ROWS_AT_ONCE).zip(losses.chunks_mut(ROWS_AT_ONCE)) {
        let (block, span) =
            (Dense { rows: losses.len(), ..layer }, first * inputs..(first + losses.len()) * inputs);
        let (input, logits) = (&operands.input[span.clone()], &mut logits[..block.rows * classes]);
        block.forward(team, [input, weights], logits, Epilogue { bias: *bias, ..Epilogue::default() });
        let targets = Targets { labels: &operands.targets.labels[first..], ..operands.targets };
        to_slopes(team, (targets, operands.upstream), losses, logits);

        if let Some(gradient) = &mut by_input {
            let gradient = &mut gradient[span];
            block.input_gradient(team, [logits, weights], gradient, Epilogue::default());
            if layer.factors.method([block.rows, classes, inputs]) == Method::Int16 {
                cancel_common_part(team, block, [logits, weights], gradient);
            }
        }
        if let Some(gradient) = &mut by_weights {
            let factors = (
                Left::rows(input, [block.rows, inputs], inputs).transposed(),
                Right::rows(logits, [block.rows, classes], classes),
            );
            layer.factors.multiply(team, factors, Output::panels(gradient).accumulating(first > 0));
        }
        match &mut by_bias {
            Some(gradient) if first == 0 => column_sums(team, logits, gradient),
            Some(gradient) => {
                let mut scratch = Scratch::holding([classes]);
                let [sums] = scratch.pieces([classes]);
                column_sums(team, logits, sums);
                add_into(team.instruction_set(), gradient, sums);
            }
            None => {}
        }
    }
}

/// A row's slopes add up to zero, but not once the many small ones are rounded away. Trained embeddings have a large
/// part in common, which then no longer cancels. In GPT-2 that is most of all error, so it is taken off again.
fn cancel_common_part(team: &Team, layer: Dense, [slopes, weights]: [&[f32]; 2], gradient: &mut [f32]) {
    const SAMPLES: usize = 64;
    let (Dense { rows, inputs, outputs: classes, .. }, ones) = (layer, [1.0; LANES]);
    let mut scratch = Scratch::holding([rows, inputs]);
    let [sums, common] = scratch.pieces([rows, inputs]);
    let factors = (Left::rows(slopes, [rows, classes], classes), Right::rows(&ones, [classes, 1], 0));
    multiply_by(Method::Int16, team, factors, Output::rows(sums, Axis::new(rows, 1)), Epilogue::default());
    common.fill(0.0);
    for class in sample(SAMPLES, classes) {
        for (input, sum) in common.iter_mut().enumerate() {
            *sum += weights[panel_offset(inputs, input, class)] / SAMPLES as f32;
        }
    }
    for (row, sum) in gradient.chunks_exact_mut(inputs).zip(&*sums) {
        row.iter_mut().zip(&*common).for_each(|(slope, common)| *slope -= sum * common);
    }
}

/// Writes each row's loss, and replaces its logits by their gradient while they are in the cache.
fn to_slopes(team: &Team, (targets, upstream): (Targets, f32), losses: &mut [f32], logits: &mut [f32]) {
    let (set, classes) = (team.instruction_set(), targets.class_weights.len());
    team.split(
        losses.len(),
        logits.len() * WORK_PER_ELEMENT * 4,
        [logits, losses],
        |rows, [logits, losses]| {
            let (mut scratch, team) = (Scratch::holding([classes]), Team::solo(set));
            let [slopes] = scratch.pieces([classes]);
            for ((row, logits), loss) in
                rows.zip(logits.chunks_exact_mut(classes)).zip(losses.chunks_exact_mut(1))
            {
                cross_entropy(
                    &team,
                    logits,
                    Targets { labels: &targets.labels[row..], ..targets },
                    loss,
                    slopes,
                );
                scale_rows(&team, slopes, &[upstream], logits);
            }
        },
    );
}
