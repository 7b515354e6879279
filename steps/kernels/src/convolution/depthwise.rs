//! Depthwise convolution, where vectors run along the channels because no product is wide enough.

use super::Convolution;
use crate::lanes::{At, Lanes};
use crate::map::WORK_PER_ELEMENT;
use crate::product::panel_offset;
use crate::window::Ties;
use crate::{Epilogue, LANES, Number, Team};

pub(super) fn forward(
    team: &Team,
    sizes: &Convolution,
    factors: [&[f32]; 2],
    output: &mut [f32],
    epilogue: Epilogue,
) {
    filter::<false>(team, sizes, factors, output, epilogue);
}

pub(super) fn input_gradient(
    team: &Team,
    sizes: &Convolution,
    factors: [&[f32]; 2],
    output: &mut [f32],
    epilogue: Epilogue,
) {
    filter::<true>(team, sizes, factors, output, epilogue);
}

fn filter<const BACKWARD: bool>(
    team: &Team,
    sizes: &Convolution,
    factors: [&[f32]; 2],
    output: &mut [f32],
    epilogue: Epilogue,
) {
    let (set, window, channels) = (team.instruction_set(), sizes.window, sizes.inputs);
    let [height, width] = if BACKWARD { window.input } else { window.output() };
    team.split(window.examples * height, sizes.work() * WORK_PER_ELEMENT / 2, [output], |rows, [output]| {
        let epilogue = epilogue.from(rows.start * width * channels, 0);
        simd!(set, |V| if BACKWARD {
            window.each_input(
                rows,
                #[inline(always)]
                |pixel, ties| filter_pixel::<V>(sizes, factors, (pixel, ties), output, &epilogue),
            );
        } else {
            window.each_output(
                rows,
                #[inline(always)]
                |pixel, ties| filter_pixel::<V>(sizes, factors, (pixel, ties), output, &epilogue),
            );
        });
    });
}

#[inline(always)]
fn filter_pixel<V: Lanes>(
    sizes: &Convolution,
    [images, weights]: [&[f32]; 2],
    (pixel, ties): (usize, &Ties),
    output: &mut [f32],
    epilogue: &Epilogue,
) {
    let channels = sizes.inputs;
    each!(V, channels, |at| {
        let filter = At::new(panel_offset(sizes.window.taps(), 0, at.0));
        let sum = ties.fold(
            at.of(0.0),
            #[inline(always)]
            |sum, tap, source| {
                Number::mul_add(
                    at.plus(source * channels).get(images),
                    filter.plus(tap * LANES).get(weights),
                    sum,
                )
            },
        );
        let to = at.plus(pixel * channels);
        to.set(output, epilogue.apply(sum, to, at.0));
    });
}

/// Each weight is one chain over the pixels of all images, in the order of [`Window::each_output`](crate::Window).
pub(super) fn weight_gradient(
    team: &Team,
    sizes: &Convolution,
    [images, upstream]: [&[f32]; 2],
    gradient: &mut [f32],
) {
    let (set, window, channels) = (team.instruction_set(), sizes.window, sizes.inputs);
    team.split(
        channels.div_ceil(LANES),
        sizes.work() * WORK_PER_ELEMENT / 2,
        [gradient],
        |panels, [gradient]| {
            let first = panels.start * LANES;
            gradient.fill(0.0);
            simd!(set, |V| window.each_output(
                0..window.examples * window.output()[0],
                #[inline(always)]
                |pixel, ties| each!(V, channels.min(panels.end * LANES) - first, |at| {
                    let (slope, filter) = (
                        at.plus(pixel * channels + first).get(upstream),
                        At::new(panel_offset(window.taps(), 0, at.0)),
                    );
                    ties.fold(
                        (),
                        #[inline(always)]
                        |(), tap, source| {
                            let (value, to) =
                                (at.plus(source * channels + first).get(images), filter.plus(tap * LANES));
                            to.set(gradient, Number::mul_add(value, slope, to.get(gradient)));
                        },
                    );
                }),
            ));
        },
    );
}
