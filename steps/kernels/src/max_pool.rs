//! Max pooling. The winning taps are kept, so that the larger input need not be.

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
                        (value.at_least(largest), largest.if_below(value, at.of(tap as u16 as f32), winner))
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
            simd!(set, |V| window.each_input(
                rows,
                #[inline(always)]
                |pixel, ties| each!(V, channels, |at| {
                    let sum = ties.fold(
                        at.of(0.0),
                        #[inline(always)]
                        |sum, tap, source| {
                            let at = at.plus(source * channels);
                            let distance = (at.get(winners) - tap as u16 as f32).abs();
                            sum + distance.if_below(at.of(0.5), at.get(upstream), at.of(0.0))
                        },
                    );
                    at.plus(pixel * channels).set(gradient, sum);
                }),
            ));
        },
    );
}
