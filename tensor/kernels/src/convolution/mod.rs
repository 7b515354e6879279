//! Two-dimensional convolution of channels-last images.
//!
//! Each pass is a matrix product whose left factor is a strided view of a few zero-padded images, so
//! patches are never copied out. Weights are panels with a row per tap and input channel, one matrix per
//! group. A transposed convolution is [`Convolution::input_gradient`] run forwards. Wide 3x3
//! layers and depthwise ones take shorter ways; which way depends on the layer alone, not on the batch.

mod depthwise;
mod input_gradient;
mod merged;
mod padded;
mod winograd;

use std::ops::Range;

use self::merged::Merged;
use self::padded::Frame;
use crate::buffer::Scratch;
use crate::matmul::{Axis, Factors, Left, Method, Output, Right, multiply_by, panels_len};
use crate::runs::{run_count, sum_in_runs};
use crate::{Epilogue, Team, Window, share};

/// Images are padded and multiplied about this many output pixels at a time, to stay in the cache. The
/// weight gradient adds these batches in order, so this is part of its result.
const PIXELS_AT_ONCE: usize = 1024;
/// The weights' gradient is summed apart over runs of examples, if each has this many pixels and all their
/// sums together have no more numbers than this.
const LEAST_PIXELS_IN_A_RUN: usize = 512;
const MOST_NUMBERS_IN_RUNS: usize = 1 << 19;
/// With fewer terms or columns, rounding to bfloat16 takes longer than it saves.
const LEAST_BF16_SIDE: usize = 32;

/// The sizes of a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The geometry.
    pub window: Window,
    /// Input channels.
    pub inputs: usize,
    /// Output channels.
    pub outputs: usize,
    /// The number of groups that both are divided into.
    pub groups: usize,
    /// What the factors are rounded to. Narrow layers, and those that Winograd's method takes, gain nothing
    /// by it and stay as they are.
    pub factors: Factors,
}

impl Convolution {
    /// Whether each channel has one filter to itself. The weights are then a single matrix of panels with
    /// a row per tap and a column per channel.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.inputs && self.groups == self.outputs
    }

    /// The multiply-adds of one pass.
    pub fn work(&self) -> usize {
        let [height, width] = self.window.output();
        [height, width, self.depth(), self.outputs]
            .into_iter()
            .fold(self.window.examples, usize::saturating_mul)
    }

    /// Convolves `images` with `weights`.
    pub fn forward(
        &self,
        team: &Team,
        [images, weights]: [&[f32]; 2],
        output: &mut [f32],
        epilogue: Epilogue,
    ) {
        if self.is_depthwise() {
            return depthwise::convolve(team, (self, false), [images, weights], output, epilogue);
        }
        if let Some(mut merged) = Merged::of(self, self.outputs) {
            return { merged.wide }.forward(team, [images, merged.weights(weights)], output, epilogue);
        }
        if winograd::pays(self) {
            return winograd::forward(team, self, [images, weights], output, epilogue);
        }
        let (columns, pixels) = (self.outputs / self.groups, self.pixels());
        self.each_batch(team, self.frame(), images, output, &|team, examples, padded, output| {
            for (group, weights) in weights.chunks_exact(panels_len(self.depth(), columns)).enumerate() {
                let first = group * columns;
                let rows = Axis::new(examples.len() * pixels, self.outputs);
                let epilogue = epilogue.from(examples.start * pixels * self.outputs + first, first);
                let factors = (
                    self.patches(padded, examples.len(), group),
                    Right::panels(weights, [self.depth(), columns]),
                );
                let method = self.method([self.pixels_at_once(), self.depth(), columns]);
                multiply_by(method, team, factors, Output::rows(&mut output[first..], rows), epilogue);
            }
        });
    }

    /// The gradient of the weights, given the images and the gradient of the output.
    pub fn weight_gradient(&self, team: &Team, [images, upstream]: [&[f32]; 2], gradient: &mut [f32]) {
        if self.is_depthwise() {
            return depthwise::weight_gradient(team, self, [images, upstream], gradient);
        }
        if let Some(merged) = Merged::of(self, self.outputs) {
            return merged
                .gradient(gradient, |wide, sums| wide.weight_gradient(team, [images, upstream], sums));
        }
        if winograd::pays(self) {
            return winograd::weight_gradient(team, self, [images, upstream], gradient);
        }
        let (frame, columns, pixels) = (self.frame(), self.outputs / self.groups, self.pixels());
        let count = self.window.examples;
        let runs = run_count(
            count.min(count * pixels / LEAST_PIXELS_IN_A_RUN).min(MOST_NUMBERS_IN_RUNS / gradient.len()),
        );
        sum_in_runs(team, [runs, self.threads_in_a_product(team)], gradient, &|team, run, sums| {
            let mut scratch = Scratch::holding([frame.room(self.examples_at_once())]);
            for (index, examples) in self.batches(share(count, runs, run)).enumerate() {
                let padded = frame.pad(team, images, examples.clone(), &mut scratch);
                for (group, sums) in sums.chunks_exact_mut(panels_len(self.depth(), columns)).enumerate() {
                    let upstream = &upstream[examples.start * pixels * self.outputs + group * columns..];
                    let right = Right::rows(upstream, [examples.len() * pixels, columns], self.outputs);
                    let factors = (self.patches(padded, examples.len(), group).transposed(), right);
                    let output = Output::panels(sums).accumulating(index > 0);
                    let method = self.method([self.depth(), self.pixels_at_once(), columns]);
                    multiply_by(method, team, factors, output, Epilogue::default());
                }
            }
        });
    }

    /// How to compute a pass. Threads cut the examples as they like, so `sizes` are those of a whole batch.
    fn method(&self, sizes: [usize; 3]) -> Method {
        match self.factors.method(sizes) {
            Method::Bf16 if self.depth().min(self.outputs / self.groups) < LEAST_BF16_SIDE => Method::Plain,
            method => method,
        }
    }

    /// The output pixels of a whole batch of [`examples_at_once`](Self::examples_at_once).
    fn pixels_at_once(&self) -> usize {
        self.examples_at_once() * self.pixels()
    }

    /// How many of the team one batch and group has work for.
    fn threads_in_a_product(&self, team: &Team) -> usize {
        team.parts_for(self.work() / self.window.examples * self.examples_at_once() / self.groups)
    }

    fn depth(&self) -> usize {
        self.window.taps().saturating_mul(self.inputs / self.groups)
    }

    fn pixels(&self) -> usize {
        self.window.output().iter().product()
    }

    fn frame(&self) -> Frame {
        Frame {
            size: self.window.input,
            channels: self.inputs,
            before: self.window.padding,
            after: self.window.padding,
        }
    }

    /// One group's channels of `examples` padded images, as a matrix with a row per output pixel.
    fn patches<'a>(&self, padded: &'a [f32], examples: usize, group: usize) -> Left<'a> {
        let (Window { kernel, stride, .. }, channels) = (self.window, self.inputs / self.groups);
        let frame = self.frame();
        Left {
            data: &padded[group * channels..],
            rows: frame.positions(examples, self.window.output(), stride),
            depth: frame.patch(kernel, channels),
        }
    }

    fn examples_at_once(&self) -> usize {
        (PIXELS_AT_ONCE / self.pixels()).clamp(1, self.window.examples)
    }

    fn batches(&self, examples: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let step = self.examples_at_once();
        examples.clone().step_by(step).map(move |first| first..examples.end.min(first + step))
    }

    /// Calls `task(team, examples, their padded images, their output)` for batches that cover all examples.
    /// Threads take examples if that keeps as many of them busy, and otherwise work on each batch together.
    fn each_batch(&self, team: &Team, frame: Frame, images: &[f32], output: &mut [f32], task: BatchTask) {
        let (set, count) = (team.instruction_set(), self.window.examples);
        let per_example = output.len() / count;
        let run = |team: &Team, all: Range<usize>, output: &mut [f32]| {
            let mut scratch = Scratch::holding([frame.room(self.examples_at_once())]);
            for (examples, output) in
                self.batches(all).zip(output.chunks_mut(self.examples_at_once() * per_example))
            {
                task(team, examples.clone(), frame.pad(team, images, examples, &mut scratch), output);
            }
        };
        let (per_thread, together) = (count.div_ceil(team.threads()), self.threads_in_a_product(team));
        let keeps_batches_whole = per_thread >= self.examples_at_once();
        if per_thread * together * 8 <= count * 9 && (keeps_batches_whole || together < team.threads()) {
            team.split(count, self.work(), [output], |examples, [output]| {
                run(&Team::solo(set), examples, output)
            });
        } else {
            run(team, 0..count, output);
        }
    }
}

type BatchTask<'a> = &'a (dyn Fn(&Team, Range<usize>, &[f32], &mut [f32]) + Sync);
