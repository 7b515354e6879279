//! A convolution's input gradient.
//!
//! With a stride of `s`, every `s`-th input position is read by the same taps. Each such phase is a
//! plain convolution of the output's gradient with those taps, reversed, so no product meets a stuffed zero.

use super::padded::Frame;
use super::{Convolution, Merged, depthwise, winograd};
use crate::buffer::Scratch;
use crate::map::WORK_PER_ELEMENT;
use crate::matmul::{Left, Output, Right, multiply_by, panels_len};
use crate::{Epilogue, LANES, Team, Window};

/// One phase along one axis.
#[derive(Clone, Copy)]
struct Phase {
    /// Its first input position, and how many it has.
    first: usize,
    count: usize,
    /// The lowest tap that reads it, and how many do.
    lowest_tap: usize,
    taps: usize,
    /// The last output position that reads the first input position.
    last_output: usize,
}

/// The phases that have both positions and taps, as pairs of a vertical and a horizontal one.
fn phases(window: Window) -> impl Iterator<Item = [Phase; 2]> {
    let along = move |axis: usize| {
        let stride = window.stride[axis];
        let phase = move |first: usize| {
            let (padded, count) =
                (first + window.padding[axis], (window.input[axis] - first).div_ceil(stride));
            let taps = window.kernel[axis].saturating_sub(padded % stride).div_ceil(stride);
            Phase { first, count, lowest_tap: padded % stride, taps, last_output: padded / stride }
        };
        (0..stride.min(window.input[axis])).map(phase).filter(|phase| phase.taps > 0)
    };
    along(0).flat_map(move |vertical| along(1).map(move |horizontal| [vertical, horizontal]))
}

impl Convolution {
    /// The gradient of the images, given the gradient of the output.
    pub fn input_gradient(
        &self,
        team: &Team,
        [upstream, weights]: [&[f32]; 2],
        gradient: &mut [f32],
        epilogue: Epilogue,
    ) {
        if self.is_depthwise() {
            return depthwise::convolve(team, (self, true), [upstream, weights], gradient, epilogue);
        }
        if let Some(mut merged) = Merged::of(self, self.inputs) {
            return { merged.wide }.input_gradient(
                team,
                [upstream, merged.weights(weights)],
                gradient,
                epilogue,
            );
        }
        let (window, inputs, outputs) = (self.window, self.inputs / self.groups, self.outputs / self.groups);
        let (all_rows, size) = (window.taps() * outputs, window.output());
        let mut scratch = Scratch::holding([self.groups * panels_len(all_rows, inputs)]);
        let [reversed] = scratch.pieces([self.groups * panels_len(all_rows, inputs)]);
        self.reverse_weights(team, weights, reversed);
        if winograd::pays(self) {
            let window = Window { input: size, padding: window.padding.map(|padding| 2 - padding), ..window };
            let opposite = Self { window, inputs: outputs, outputs: inputs, ..*self };
            return winograd::forward(team, &opposite, [upstream, reversed], gradient, epilogue);
        }

        let mut frame = Frame { size, channels: self.outputs, before: [0; 2], after: [0; 2] };
        for (axis, phase) in phases(window).flat_map(|pair| pair.into_iter().enumerate()) {
            frame.before[axis] = frame.before[axis].max((phase.taps - 1).saturating_sub(phase.last_output));
            frame.after[axis] =
                frame.after[axis].max((phase.last_output + phase.count).saturating_sub(size[axis]));
        }
        let target = Frame { before: [0; 2], after: [0; 2], ..self.frame() };
        let some_unread = (0..2).any(|axis| window.kernel[axis] < window.stride[axis]);

        self.each_batch(team, frame, upstream, gradient, &|team, examples, padded, gradient| {
            let epilogue = epilogue.from(examples.start * window.input[0] * target.row_len(), 0);
            if some_unread {
                finish_zeros(team, self.inputs, gradient, epilogue);
            }
            let mut row = 0;
            for [y, x] in phases(window) {
                let corner =
                    |axis: usize, phase: Phase| phase.last_output + frame.before[axis] + 1 - phase.taps;
                let from = corner(0, y) * frame.row_len() + corner(1, x) * self.outputs;
                let (to, depth) =
                    (y.first * target.row_len() + x.first * self.inputs, y.taps * x.taps * outputs);
                for (group, reversed) in reversed.chunks_exact(panels_len(all_rows, inputs)).enumerate() {
                    let left = Left {
                        data: &padded[from + group * outputs..],
                        rows: frame.positions(examples.len(), [y.count, x.count], [1, 1]),
                        depth: frame.patch([y.taps, x.taps], outputs),
                    };
                    let right = Right::rows_of_panels(&reversed[row * LANES..], all_rows, [depth, inputs]);
                    let (rows, first) =
                        (target.positions(examples.len(), [y.count, x.count], window.stride), group * inputs);
                    multiply_by(
                        self.method([self.pixels_at_once(), depth, inputs]),
                        team,
                        (left, right),
                        Output::rows(&mut gradient[to + first..], rows),
                        epilogue.from(to + first, first),
                    );
                }
                row += depth;
            }
        });
    }

    /// Writes each group's weights as panels with a column per input channel, and a row per phase, tap
    /// (descending) and output channel.
    fn reverse_weights(&self, team: &Team, weights: &[f32], reversed: &mut [f32]) {
        let (Window { kernel, stride, .. }, set) = (self.window, team.instruction_set());
        let (inputs, outputs) = (self.inputs / self.groups, self.outputs / self.groups);
        let (panels, panel_len) = (inputs.div_ceil(LANES), self.window.taps() * outputs * LANES);
        team.split(
            self.groups * panels,
            reversed.len() * WORK_PER_ELEMENT,
            [reversed],
            |range, [reversed]| {
                for (index, panel) in range.zip(reversed.chunks_exact_mut(panel_len)) {
                    let (weights, first) = (
                        &weights[index / panels * panels_len(self.depth(), outputs)..],
                        index % panels * LANES,
                    );
                    let descending = |phase: Phase, axis: usize| {
                        (0..phase.taps).rev().map(move |step| phase.lowest_tap + step * stride[axis])
                    };
                    let taps = phases(self.window).flat_map(|[y, x]| {
                        descending(y, 0)
                            .flat_map(move |row| descending(x, 1).map(move |column| row * kernel[1] + column))
                    });
                    for (tap, rows) in taps.zip(panel.chunks_exact_mut(outputs * LANES)) {
                        let size = [LANES.min(inputs - first), outputs];
                        Right::transposed_rows_of_panels(
                            &weights[(tap * inputs + first) * LANES..],
                            self.depth(),
                            size,
                        )
                        .to_panels(set, rows, 0);
                    }
                }
            },
        );
    }
}

/// Writes what the epilogue makes of zero, for the positions that no window reads.
fn finish_zeros(team: &Team, channels: usize, output: &mut [f32], epilogue: Epilogue) {
    let set = team.instruction_set();
    team.split(output.len() / channels, output.len() * WORK_PER_ELEMENT, [output], |pixels, [output]| {
        let epilogue = epilogue.from(pixels.start * channels, 0);
        simd!(set, |V| {
            for start in (0..output.len()).step_by(channels) {
                each!(V, channels, |at| at
                    .plus(start)
                    .set(output, epilogue.apply(at.of(0.0), at.plus(start), at.0)));
            }
        });
    });
}
