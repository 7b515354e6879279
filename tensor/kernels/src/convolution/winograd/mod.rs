//! 3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016), at a quarter of the multiplies.
//!
//! A 6x6 tile of the input and a filter are each evaluated at 36 points. There the convolution is 36
//! matrix products over the channels, and interpolating gives a 4x4 tile of the output. Every step has a
//! fixed order, so the bits repeat everywhere; the rounding error is a few times a direct sum's.

#[macro_use]
mod transforms;
mod tiles;

use std::ops::Range;

use self::tiles::{Planes, Tiling};
use self::transforms::{FromInput, FromUpstream};
use super::Convolution;
use crate::buffer::Scratch;
use crate::disjoint::Shared;
use crate::matmul::{Axis, Left, Output, Right, multiply, panels_len};
use crate::prefetch::prefetch;
use crate::runs::{add_runs, run_count};
use crate::team::share;
use crate::{Epilogue, InstructionSet, LANES, Team, Window};

/// The side of an output tile.
const TILE: usize = 4;
const POINTS: usize = 36;
/// Transforming one channel of a tile takes about as long as this many multiply-adds per point.
const TRANSFORM_COST: usize = 8;
/// The weights' gradient is summed apart over runs of at least this many tiles, which threads share out.
const LEAST_TILES_IN_A_RUN: usize = 256;
const MOST_NUMBERS_IN_RUNS: usize = 1 << 21;

/// Whether the layer can go this way, and gains by it.
pub(super) fn pays(sizes: &Convolution) -> bool {
    let (Convolution { window, inputs, outputs, groups, .. }, [height, width]) =
        (*sizes, sizes.window.output());
    let Window { kernel, stride, padding, .. } = window;
    let possible =
        (kernel, stride, groups) == ([3; 2], [1; 2], 1) && padding.iter().all(|&padding| padding <= 2);
    let per_tile = POINTS * (inputs * outputs + TRANSFORM_COST * (inputs + outputs));
    possible
        && inputs.min(outputs) >= LANES
        && height.div_ceil(TILE) * width.div_ceil(TILE) * per_tile * 3
            < height * width * 9 * inputs * outputs * 2
}

/// How the work is cut up.
struct Cuts {
    input: Tiling,
    output: Tiling,
    tiles: usize,
    /// Output channels are handled in slabs, so that the transformed filters stay in the cache and
    /// that many threads have work. Slabs do not affect the bits.
    slabs: usize,
    widest_slab: usize,
    /// Tiles are handled this many at a time, so that their planes do.
    block: usize,
}

impl Cuts {
    fn new(&Convolution { window, inputs, outputs, .. }: &Convolution, least_slabs: usize) -> Self {
        let count = window.output().map(|side| side.div_ceil(TILE));
        let panels = outputs / LANES;
        let slabs = panels.div_ceil((1024 / inputs).max(8)).max(least_slabs).min(panels);
        let widest_slab = (panels.div_ceil(slabs) * LANES + outputs % LANES).next_multiple_of(LANES);
        Self {
            input: Tiling { count, size: window.input, channels: inputs, padding: window.padding },
            output: Tiling { count, size: window.output(), channels: outputs, padding: [0; 2] },
            tiles: tile_count(window),
            slabs,
            widest_slab,
            block: if inputs + outputs <= 96 { 48 } else { 72 },
        }
    }

    /// The last slab takes the channels that do not fill a panel, so that each has a whole vector.
    fn slab(&self, slab: usize) -> Range<usize> {
        let panels = share(self.output.channels / LANES, self.slabs, slab);
        panels.start * LANES..if slab + 1 == self.slabs { self.output.channels } else { panels.end * LANES }
    }

    fn blocks(&self, tiles: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        tiles.clone().step_by(self.block).map(move |first| first..tiles.end.min(first + self.block))
    }

    /// The block after `tiles`.
    fn after(&self, tiles: &Range<usize>) -> Range<usize> {
        tiles.end..self.tiles.min(tiles.end + self.block)
    }

    /// The lengths of the planes of filters, inputs and outputs.
    fn rooms(&self) -> [usize; 3] {
        let inputs = self.input.channels;
        [inputs * self.widest_slab, self.block * inputs, self.block * self.widest_slab].map(Planes::room)
    }
}

fn tile_count(window: Window) -> usize {
    window.examples * window.output().iter().map(|side| side.div_ceil(TILE)).product::<usize>()
}

pub(super) fn forward(
    team: &Team,
    sizes: &Convolution,
    [images, weights]: [&[f32]; 2],
    output: &mut [f32],
    epilogue: Epilogue,
) {
    // Each thread transforms the filters of its slabs, which takes about as long as multiplying by 48 tiles.
    let cuts = Cuts::new(sizes, team.threads() * 48 / tile_count(sizes.window));
    let (set, inputs, output) = (team.instruction_set(), sizes.inputs, Shared::new(output));
    // Threads take equal stretches of all slabs' tiles, one slab after another.
    team.split(cuts.slabs * cuts.tiles, sizes.work() / 4, [], |mine, []| {
        let mut scratch = Scratch::holding(cuts.rooms());
        let [mut filters, mut patches, mut products] = scratch.pieces(cuts.rooms()).map(Planes::new);
        let mut loaded = 0..0;
        for slab in mine.start / cuts.tiles..mine.end.div_ceil(cuts.tiles) {
            let (channels, first) = (cuts.slab(slab), slab * cuts.tiles);
            let weights = &weights[channels.start * 9 * inputs..];
            simd!(set, |V| filters.load_filters::<V>(weights, inputs, channels.len().div_ceil(LANES)));
            for tiles in cuts.blocks(mine.start.saturating_sub(first)..cuts.tiles.min(mine.end - first)) {
                load_patches(&cuts, set, images, (tiles.clone(), &mut loaded), &mut patches);
                let (next, written) = (cuts.input.span(cuts.after(&tiles)), cuts.output.span(tiles.clone()));
                for point in 0..POINTS {
                    prefetch(images.as_ptr(), &next, [POINTS, point]);
                    let alike = [epilogue.addend, epilogue.gate].into_iter().flatten().map(<[f32]>::as_ptr);
                    for start in alike.chain([output.start().cast_const()]).filter(|_| cuts.slabs == 1) {
                        prefetch(start, &written, [POINTS, point]);
                    }
                    let left = Left::rows(patches.plane(point), [tiles.len(), inputs], inputs);
                    let right = Right::panels(filters.plane(point), [inputs, channels.len()]);
                    let product =
                        Output::rows(products.plane_mut(point), Axis::new(tiles.len(), channels.len()));
                    multiply(&Team::solo(set), left, right, product, Epilogue::default());
                }
                // SAFETY: each slab's tiles go to one thread.
                simd!(set, |V| unsafe {
                    cuts.output.store::<V>(&products, (tiles, &channels), &output, epilogue)
                });
            }
        }
    });
}

pub(super) fn weight_gradient(team: &Team, sizes: &Convolution, factors: [&[f32]; 2], gradient: &mut [f32]) {
    let worthwhile = tile_count(sizes.window) / LEAST_TILES_IN_A_RUN;
    let runs = run_count(worthwhile.min(MOST_NUMBERS_IN_RUNS / gradient.len()));
    add_runs(team, runs, gradient, |sums| sum_runs(team, sizes, factors, runs, sums));
}

/// Writes the weights' gradient over each run of tiles, one after another.
fn sum_runs(
    team: &Team,
    sizes: &Convolution,
    [images, upstream]: [&[f32]; 2],
    runs: usize,
    sums: &mut [f32],
) {
    let (set, inputs, len) = (team.instruction_set(), sizes.inputs, sums.len() / runs);
    let (cuts, sums) = (Cuts::new(sizes, team.threads() / runs), Shared::new(sums));
    team.split(runs * cuts.slabs, sizes.work() / 4, [], |mine, []| {
        let mut scratch = Scratch::holding(cuts.rooms());
        let [mut filters, mut patches, mut slopes] = scratch.pieces(cuts.rooms()).map(Planes::new);
        let mut loaded = 0..0;
        for (run, channels) in mine.map(|item| (item / cuts.slabs, cuts.slab(item % cuts.slabs))) {
            for (index, tiles) in cuts.blocks(share(cuts.tiles, runs, run)).enumerate() {
                load_patches(&cuts, set, images, (tiles.clone(), &mut loaded), &mut patches);
                simd!(set, |V| cuts.output.load::<V, FromUpstream, TILE>(
                    upstream,
                    (tiles.clone(), &channels),
                    &mut slopes
                ));
                let next = [cuts.input, cuts.output].map(|tiling| tiling.span(cuts.after(&tiles)));
                for point in 0..POINTS {
                    prefetch(images.as_ptr(), &next[0], [POINTS, point]);
                    if cuts.slabs == 1 {
                        prefetch(upstream.as_ptr(), &next[1], [POINTS, point]);
                    }
                    let left = Left::rows(patches.plane(point), [tiles.len(), inputs], inputs).transposed();
                    let right =
                        Right::rows(slopes.plane(point), [tiles.len(), channels.len()], channels.len());
                    let sum = Output::panels(filters.plane_mut(point)).accumulating(index > 0);
                    multiply(&Team::solo(set), left, right, sum, Epilogue::default());
                }
            }
            let start = run * len + channels.start * 9 * inputs;
            // SAFETY: each run's slab goes to one thread.
            let sum = unsafe { sums.part(start..start + panels_len(9 * inputs, channels.len())) };
            simd!(set, |V| filters.store_filters::<V>(sum, inputs));
        }
    });
}

/// Transforms the input's `tiles`, unless the last slab has left just those.
fn load_patches(
    cuts: &Cuts,
    set: InstructionSet,
    images: &[f32],
    (tiles, loaded): (Range<usize>, &mut Range<usize>),
    patches: &mut Planes,
) {
    if std::mem::replace(loaded, tiles.clone()) != tiles {
        simd!(set, |V| cuts.input.load::<V, FromInput, 6>(
            images,
            (tiles, &(0..cuts.input.channels)),
            patches
        ));
    }
}
