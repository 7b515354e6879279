//! Layer norm and RMS norm, over each row.

use crate::lanes::Stored;
use crate::loops::At;
use crate::map::WORK_PER_ELEMENT;
use crate::reduce::{Terms, sum_down_columns};
use crate::{Epilogue, Team};

/// What distinguishes one norm from another.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    /// Whether the row's mean is taken off. RMS norm leaves it.
    pub centred: bool,
    /// Added to the variance.
    pub epsilon: f32,
}

/// What the backward pass reads.
#[derive(Clone, Copy)]
pub struct Saved<'a> {
    /// The gradient of the output.
    pub upstream: &'a [f32],
    /// The input.
    pub input: &'a [f32],
    /// Each row's mean and inverse deviation.
    pub moments: &'a [[f32; 2]],
    /// The gain.
    pub gain: &'a [f32],
}

impl LayerNorm {
    /// Writes the normalised rows times `gain`, through `epilogue`, and each row's mean and inverse deviation.
    pub fn forward(
        self,
        team: &Team,
        [input, gain]: [&[f32]; 2],
        outputs: [&mut [f32]; 2],
        epilogue: Epilogue,
    ) {
        let (set, width) = (team.instruction_set(), gain.len());
        team.split(
            input.len() / width,
            input.len() * WORK_PER_ELEMENT,
            outputs,
            |rows, [output, moments]| {
                let (input, epilogue) = (&input[rows.start * width..], epilogue.from(rows.start * width, 0));
                simd!(set, |V| {
                    for (row, moments) in moments.as_chunks_mut().0.iter_mut().enumerate() {
                        let (input, output) =
                            (&input[row * width..][..width], &mut output[row * width..][..width]);
                        let mean = if self.centred {
                            sum!(V, width, |at| at.get(input)) / width as f32
                        } else {
                            0.0
                        };
                        let squares = sum!(V, width, |at| (at.get(input) - mean) * (at.get(input) - mean));
                        let scale = 1.0 / (squares / width as f32 + self.epsilon).sqrt();
                        *moments = [mean, scale];
                        each!(V, width, |at| {
                            at.set(
                                output,
                                epilogue.apply(
                                    (at.get(input) - mean) * scale * at.get(gain),
                                    at.plus(row * width),
                                    at.0,
                                ),
                            );
                        });
                    }
                });
            },
        );
    }

    /// The gradient of the input, through `epilogue`.
    pub fn input_gradient(self, team: &Team, saved: Saved, gradient: &mut [f32], epilogue: Epilogue) {
        let (set, gain, width) = (team.instruction_set(), saved.gain, saved.gain.len());
        team.split(
            saved.moments.len(),
            gradient.len() * WORK_PER_ELEMENT * 2,
            [gradient],
            |rows, [gradient]| {
                simd!(set, |V| {
                    for (row, gradient) in rows.zip(gradient.chunks_exact_mut(width)) {
                        let (input, upstream) =
                            (&saved.input[row * width..][..width], &saved.upstream[row * width..][..width]);
                        let [mean, scale] = saved.moments[row];
                        let shift = if self.centred {
                            sum!(V, width, |at| at.get(upstream) * at.get(gain)) / width as f32
                        } else {
                            0.0
                        };
                        let along =
                            sum!(V, width, |at| at.get(upstream) * at.get(gain) * (at.get(input) - mean));
                        let along = along * scale * scale / width as f32;
                        each!(V, width, |at| {
                            let slope =
                                (at.get(upstream) * at.get(gain) - shift - (at.get(input) - mean) * along)
                                    * scale;
                            at.set(gradient, epilogue.apply(slope, at.plus(row * width), at.0));
                        });
                    }
                });
            },
        );
    }
}

/// The gradient of the gain.
pub fn gain_gradient(team: &Team, saved: Saved, gradient: &mut [f32]) {
    sum_down_columns(team, saved.moments.len(), &saved, [gradient]);
}

impl Terms<1> for Saved<'_> {
    #[inline(always)]
    fn at<N: Stored>(&self, row: usize, column: At<N>) -> [N; 1] {
        let (at, [mean, scale]) = (column.plus(row * self.gain.len()), self.moments[row]);
        [at.get(self.upstream) * ((at.get(self.input) - mean) * scale)]
    }
}
