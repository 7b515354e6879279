//! Max pooling. The winning taps are kept, so that the larger input need not be.

use std::ops::Range;

use crate::lanes::{Lanes, Stored};
use crate::map::WORK_PER_ELEMENT;
use crate::{Number, Team, Window};

/// Writes the largest value in each window, and the first tap that holds it.
pub fn forward(team: &Team, window: Window, input: &[f32], output: &mut [f32], winners: &mut [f32]) {
    let (set, [height, width]) = (team.instruction_set(), window.output());
    let channels = output.len() / (window.examples * height * width);
    let work = output.len() * window.taps() * WORK_PER_ELEMENT;
    team.split(window.examples * height, work, [output, winners], |rows, [output, winners]| {
        simd!(set, |V| window.each_output(
            rows,
            #[inline(always)]
            |pixel, ties| each!(V, channels, |at| {
                let (largest, winner) = ties.fold(
                    (at.of(f32::NEG_INFINITY), at.of(0.0)),
                    #[inline(always)]
                    |(largest, winner), tap, source| {
                        let value = at.plus(source * channels).get(input);
                        // A NaN is not below infinity, so it stays, and a run that diverges shows it.
                        let larger = largest.if_below(at.of(f32::INFINITY), value.at_least(largest), largest);
                        (larger, largest.if_below(value, at.of(tap as u16 as f32), winner))
                    },
                );
                at.plus(pixel * channels).set(output, largest);
                at.plus(pixel * channels).set(winners, winner);
            }),
        ));
    });
}

/// Sends each window's gradient to its winner.
pub fn backward(team: &Team, window: Window, upstream: &[f32], winners: &[f32], gradient: &mut [f32]) {
    let (set, [height, width]) = (team.instruction_set(), window.input);
    let channels = gradient.len() / (window.examples * height * width);
    team.split(
        window.examples * height,
        gradient.len() * WORK_PER_ELEMENT,
        [gradient],
        |rows, [gradient]| {
            if window.kernel == window.stride && window.padding == [0; 2] {
                return simd!(set, |V| backward_in_tiles::<V>(window, rows, [upstream, winners], gradient));
            }
            simd!(set, |V| window.each_input(
                rows,
                #[inline(always)]
                |pixel, ties| each!(V, channels, |at| {
                    let sum = ties.fold(
                        at.of(0.0),
                        #[inline(always)]
                        |sum, tap, source| {
                            let at = at.plus(source * channels);
                            sum + if_won(at.get(winners), tap, at.get(upstream))
                        },
                    );
                    at.plus(pixel * channels).set(gradient, sum);
                }),
            ));
        },
    );
}

#[inline(always)]
fn if_won<N: Stored>(winner: N, tap: usize, slope: N) -> N {
    (winner - tap as u16 as f32).abs().if_below(N::of(0.5), slope, N::of(0.0))
}

/// The usual case, where each pixel is in one window at most.
#[inline(always)]
fn backward_in_tiles<V: Lanes>(
    window: Window,
    rows: Range<usize>,
    [upstream, winners]: [&[f32]; 2],
    gradient: &mut [f32],
) {
    let ([height, width], [tall, wide], windows) = (window.input, window.kernel, window.output());
    let channels = gradient.len() / (rows.len() * width);
    for (row, gradient) in rows.zip(gradient.chunks_exact_mut(width * channels)) {
        let y = row % height;
        let (read, unread) =
            gradient.split_at_mut(if y / tall < windows[0] { windows[1] * wide * channels } else { 0 });
        unread.fill(0.0);
        let (first, first_tap) = (row / height * windows[0] + y / tall, y % tall * wide);
        for (source, gradient) in (first * windows[1]..).zip(read.chunks_exact_mut(wide * channels)) {
            each!(V, channels, |at| {
                let (winner, slope) =
                    (at.plus(source * channels).get(winners), at.plus(source * channels).get(upstream));
                for x in 0..wide {
                    at.plus(x * channels).set(gradient, if_won(winner, first_tap + x, slope));
                }
            });
        }
    }
}
