//! Convolutions in which each channel has one filter to itself. The lanes are channels, and the padding is skipped.
//!
//! An output is one chain of multiply-adds over its taps. A weight's gradient is one chain for each run of rows,
//! over their pixels and within a pixel over [`EXAMPLES`] examples.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Convolution, MOST_NUMBERS_IN_RUNS};
use crate::buffer::Scratch;
use crate::disjoint::Shared;
use crate::lanes::Stored;
use crate::loops::At;
use crate::map::WORK_PER_ELEMENT;
use crate::matmul::{Right, panel_offset};
use crate::runs::{run_count, sum_in_runs};
use crate::{Epilogue, LANES, Number, Team, share};

/// This many examples go side by side. They share the weights and the work of finding the taps.
const EXAMPLES: usize = 4;
/// The weights' gradient is summed apart over runs of rows, if each has this many pixels.
const LEAST_PIXELS_IN_A_RUN: usize = 64;

/// One pixel of a group of examples, as offsets in arrays with a row of channels per pixel or tap.
struct Pixel<'a> {
    /// Where it lies in each example. A short group repeats its last example.
    places: [usize; EXAMPLES],
    /// The examples that are no repeats.
    count: usize,
    /// Each example's image on the other side of the window.
    images: [&'a [f32]; EXAMPLES],
    /// The tap and the place in such an image of each term. A row of channels at either is in bounds.
    terms: &'a [[usize; 2]],
}

/// A pass from `images` to the other side of the window.
struct Sweep<'a> {
    sizes: &'a Convolution,
    images: &'a [f32],
    is_transposed: bool,
}

impl Sweep<'_> {
    fn size(&self) -> [usize; 2] {
        if self.is_transposed { self.sizes.window.input } else { self.sizes.window.output() }
    }

    /// The rows of all groups of examples.
    fn rows(&self) -> usize {
        self.sizes.window.examples.div_ceil(EXAMPLES) * self.size()[0]
    }

    #[inline(always)]
    fn each_pixel(&self, rows: Range<usize>, mut visit: impl FnMut(Pixel)) {
        let (Convolution { window, inputs: channels, .. }, [height, width]) = (*self.sizes, self.size());
        let (len, mut terms) = (self.images.len() / window.examples, SmallVec::<[_; 64]>::new());
        let pixels = len / channels;
        terms.resize(window.taps(), [0; 2]);
        for group in rows.start / height..rows.end.div_ceil(height) {
            let count = EXAMPLES.min(window.examples - group * EXAMPLES);
            let examples: [usize; EXAMPLES] = std::array::from_fn(|at| group * EXAMPLES + at.min(count - 1));
            let images = examples.map(|example| &self.images[example * len..][..len]);
            let own = rows.start.saturating_sub(group * height)..height.min(rows.end - group * height);
            let (starts, terms) =
                (examples.map(|example| (example * height + own.start) * width), &mut terms[..]);
            window.each_either(
                self.is_transposed,
                own,
                #[inline(always)]
                |pixel, ties| {
                    let found = ties.fold(0, |found, tap, source| {
                        assert!(tap < terms.len() && source < pixels);
                        terms[found] = [tap * channels, source * channels];
                        found + 1
                    });
                    let places = starts.map(|start| (start + pixel) * channels);
                    visit(Pixel { places, count, images, terms: &terms[..found] });
                },
            );
        }
    }
}

/// # Safety
/// The place is within each image. Checking that here would take longer than the arithmetic.
#[inline(always)]
unsafe fn read<N: Stored>(at: At<N>, images: [&[f32]; EXAMPLES]) -> [N; EXAMPLES] {
    let mut values = [at.of(0.0); EXAMPLES];
    for example in 0..EXAMPLES {
        // SAFETY: as the caller vouches.
        values[example] = N::load(unsafe { images[example].get_unchecked(at.0..at.0 + N::WIDTH) });
    }
    values
}

/// Writes the output, or with `is_transposed` the gradient of the images from that of the output.
pub(super) fn convolve(
    team: &Team,
    (sizes, is_transposed): (&Convolution, bool),
    [images, weights]: [&[f32]; 2],
    output: &mut [f32],
    epilogue: Epilogue,
) {
    let (taps, channels, set) = (sizes.window.taps(), sizes.inputs, team.instruction_set());
    let mut scratch = Scratch::holding([taps * channels]);
    let [by_tap] = scratch.pieces([taps * channels]);
    for (tap, row) in by_tap.chunks_exact_mut(channels).enumerate() {
        for (first, lanes) in (0..).step_by(LANES).zip(row.chunks_mut(LANES)) {
            lanes.copy_from_slice(&weights[panel_offset(taps, tap, first)..][..lanes.len()]);
        }
    }
    let work = sizes.work().saturating_mul(2).saturating_add(output.len() * WORK_PER_ELEMENT);
    let (sweep, by_tap, output) = (Sweep { sizes, images, is_transposed }, &*by_tap, Shared::new(output));
    team.split(sweep.rows(), work, [], |rows, []| {
        simd!(set, |V| sweep.each_pixel(
            rows,
            #[inline(always)]
            |Pixel { places, count, images, terms }| each!(V, channels, |at| {
                let mut sums = [at.of(0.0); EXAMPLES];
                for &[tap, source] in terms {
                    // SAFETY: a term's rows are in bounds.
                    let (weight, values) = unsafe {
                        (at.get(by_tap.get_unchecked(tap..tap + channels)), read(at.plus(source), images))
                    };
                    for example in 0..EXAMPLES {
                        sums[example] = Number::mul_add(values[example], weight, sums[example]);
                    }
                }
                for example in 0..EXAMPLES {
                    if example >= count {
                        break;
                    }
                    let place = places[example];
                    // SAFETY: each row of each example goes to one thread.
                    let to = unsafe { output.part(place..place + channels) };
                    at.set(to, epilogue.apply(sums[example] + 0.0, at.plus(place), at.0));
                }
            }),
        ));
    });
}

pub(super) fn weight_gradient(
    team: &Team,
    sizes: &Convolution,
    [images, upstream]: [&[f32]; 2],
    gradient: &mut [f32],
) {
    let (taps, channels, set) = (sizes.window.taps(), sizes.inputs, team.instruction_set());
    let sweep = Sweep { sizes, images, is_transposed: false };
    let (rows, len) = (sweep.rows(), taps * channels);
    let runs = run_count(
        rows.min(rows * sweep.size()[1] * EXAMPLES / LEAST_PIXELS_IN_A_RUN).min(MOST_NUMBERS_IN_RUNS / len),
    );
    let mut scratch = Scratch::holding([len]);
    let [by_tap] = scratch.pieces([len]);
    sum_in_runs(team, [runs, 1], by_tap, &|_, run, sums| {
        sums.fill(0.0);
        simd!(set, |V| sweep.each_pixel(
            share(rows, runs, run),
            #[inline(always)]
            |Pixel { places, count, images, terms }| each!(V, channels, |at| {
                let mut slopes = [at.of(0.0); EXAMPLES];
                for example in 0..EXAMPLES {
                    if example >= count {
                        break;
                    }
                    slopes[example] = at.plus(places[example]).get(upstream);
                }
                for &[tap, source] in terms {
                    // SAFETY: a term's rows are in bounds.
                    let (sums, values) = unsafe {
                        (sums.get_unchecked_mut(tap..tap + channels), read(at.plus(source), images))
                    };
                    let mut sum = at.get(sums);
                    for example in 0..EXAMPLES {
                        sum = Number::mul_add(values[example], slopes[example], sum);
                    }
                    at.set(sums, sum);
                }
            }),
        ));
    });
    Right::rows(by_tap, [taps, channels], channels).to_panels(set, gradient, taps * LANES);
}
