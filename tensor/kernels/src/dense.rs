//! The three products of a dense layer, each computed in the way that its numbers make quickest.

use crate::buffer::Scratch;
use crate::matmul::{Axis, DEPTH_BLOCK, Factors, Left, Method, Output, ROW_BLOCK, Right, multiply_by};
use crate::sample::sample;
use crate::{Epilogue, LANES, Team};

/// Narrower or smaller products gain less from skipping zeros than it takes to look for them.
const LEAST_SPARSE_COLUMNS: usize = 4 * LANES;
const LEAST_SPARSE_WORK: usize = 400_000;
const SAMPLES: usize = 64;

/// The sizes of a dense layer. Its weights are panels with a row per input.
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    /// The examples or tokens.
    pub rows: usize,
    /// The width of its input.
    pub inputs: usize,
    /// The width of its output.
    pub outputs: usize,
    /// What the factors are rounded to.
    pub factors: Factors,
}

impl Dense {
    /// The output, given the input.
    pub fn forward(self, team: &Team, [input, weights]: [&[f32]; 2], output: &mut [f32], epilogue: Epilogue) {
        let Self { rows, inputs, outputs, .. } = self;
        let method = match self.method(input, [rows, inputs, outputs]) {
            // One row is bound by reading the weights, and the sparse kernel reads several panels at once.
            Method::Plain if rows == 1 => Method::SkippingZeros,
            method => method,
        };
        let factors = (Left::rows(input, [rows, inputs], inputs), Right::panels(weights, [inputs, outputs]));
        multiply_by(method, team, factors, Output::rows(output, Axis::new(rows, outputs)), epilogue);
    }

    /// The gradient of the input, given that of the output.
    pub fn input_gradient(
        self,
        team: &Team,
        [upstream, weights]: [&[f32]; 2],
        gradient: &mut [f32],
        epilogue: Epilogue,
    ) {
        let Self { rows, inputs, outputs, .. } = self;
        let left = Left::rows(upstream, [rows, outputs], outputs);
        let factors = (left, Right::transposed_panels(weights, [inputs, outputs]));
        let method = self.method(upstream, [rows, outputs, inputs]);
        multiply_by(method, team, factors, Output::rows(gradient, Axis::new(rows, inputs)), epilogue);
    }

    /// The gradient of the weights, given the input and the gradient of the output.
    pub fn weight_gradient(
        self,
        team: &Team,
        [input, upstream]: [&[f32]; 2],
        gradient: &mut [f32],
        epilogue: Epilogue,
    ) {
        let Self { rows, inputs, outputs, .. } = self;
        let sizes = [inputs, rows, outputs];
        if self.factors.method(sizes) == Method::Plain && epilogue.is_empty() {
            // Transposing a result takes about as long as this many terms.
            let transposed = sparse_time(upstream, rows, inputs) + 16.0 / rows as f32;
            if transposed < sparse_time(input, rows, outputs).min(1.0) {
                return self.transposed_weight_gradient(team, [input, upstream], gradient);
            }
        }
        let left = Left::rows(input, [rows, inputs], inputs).transposed();
        let factors = (left, Right::rows(upstream, [rows, outputs], outputs));
        multiply_by(self.method(input, sizes), team, factors, Output::panels(gradient), epilogue);
    }

    /// Only a left factor's zeros can be skipped, so this computes the transpose, in blocks.
    fn transposed_weight_gradient(self, team: &Team, [input, upstream]: [&[f32]; 2], gradient: &mut [f32]) {
        const STRIDE: usize = DEPTH_BLOCK + LANES;
        let (Self { rows, inputs, outputs, .. }, set) = (self, team.instruction_set());
        team.split(outputs.div_ceil(LANES), rows * inputs * outputs / 2, [gradient], |panels, [gradient]| {
            let mut scratch = Scratch::holding([ROW_BLOCK * STRIDE]);
            let [block] = scratch.pieces([ROW_BLOCK * STRIDE]);
            let mine = panels.start * LANES..outputs.min(panels.end * LANES);
            for first_input in (0..inputs).step_by(DEPTH_BLOCK) {
                for first in mine.clone().step_by(ROW_BLOCK) {
                    let (height, width) =
                        (ROW_BLOCK.min(mine.end - first), DEPTH_BLOCK.min(inputs - first_input));
                    let left = Left::rows(&upstream[first..], [rows, height], outputs).transposed();
                    let factors = (left, Right::rows(&input[first_input..], [rows, width], inputs));
                    let output = Output::rows(block, Axis::new(height, STRIDE));
                    multiply_by(
                        Method::SkippingZeros,
                        &Team::solo(set),
                        factors,
                        output,
                        Epilogue::default(),
                    );
                    let to = &mut gradient[(first - mine.start) * inputs + first_input * LANES..];
                    Right::columns(block, [width, height], STRIDE).to_panels(set, to, inputs * LANES);
                }
            }
        });
    }

    fn method(self, left: &[f32], sizes @ [_, depth, columns]: [usize; 3]) -> Method {
        match self.factors.method(sizes) {
            Method::Plain if sparse_time(left, depth, columns) < 1.0 => Method::SkippingZeros,
            method => method,
        }
    }
}

/// The time of a product that skips the zeros of `left` over that of a plain one, judged by a sample.
fn sparse_time(left: &[f32], depth: usize, columns: usize) -> f32 {
    if columns < LEAST_SPARSE_COLUMNS || left.len() * columns < LEAST_SPARSE_WORK {
        return f32::INFINITY;
    }
    let nonzeros = sample(SAMPLES, left.len()).filter(|&place| left[place] != 0.0).count();
    // A term that is kept costs half as much again. Each row pays for its stretches, for finding them and for storing.
    1.5 * nonzeros as f32 / SAMPLES as f32 + 0.12 + 6.0 / columns as f32 + 6.0 / depth as f32
}

#[cfg(test)]
mod tests {
    use engine_random::Key;

    use super::*;
    use crate::matmul::{multiply, panels_len};
    use crate::testing::{bits, random, same_everywhere};

    #[test]
    fn the_transposed_weight_gradient_has_the_bits_of_the_plain_one() {
        for [rows, inputs, outputs] in [[40, 300, 37], [64, 70, 150]] {
            let layer = Dense { rows, inputs, outputs, factors: Factors::F32 };
            let input = random(Key::new(0), rows * inputs);
            let mut upstream = random(Key::new(1), rows * outputs);
            upstream.iter_mut().for_each(|slope| *slope = (*slope - 0.8).max(0.0));
            assert!(sparse_time(&upstream, rows, inputs) < 0.55);
            let found = same_everywhere(panels_len(inputs, outputs), |team, gradient| {
                layer.weight_gradient(team, [&input, &upstream], gradient, Epilogue::default());
            });
            let left = Left::rows(&input, [rows, inputs], inputs).transposed();
            let right = Right::rows(&upstream, [rows, outputs], outputs);
            let (team, mut expected) = (Team::solo(crate::InstructionSet::best()), found.clone());
            multiply(&team, left, right, Output::panels(&mut expected), Epilogue::default());
            assert!(bits(&found) == bits(&expected));
        }
    }
}
