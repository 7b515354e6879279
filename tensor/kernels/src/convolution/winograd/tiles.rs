//! Moving tiles of images and filters to and from the 36 planes that the products work on.

use std::convert::identity;
use std::ops::Range;

use super::transforms::{FromTaps, ToOutput, ToTaps, Transform};
use super::{POINTS, TILE};
use crate::disjoint::Shared;
use crate::lanes::Lanes;
use crate::loops::At;
use crate::{Epilogue, LANES};

/// A matrix for each of the 36 points.
pub(super) struct Planes<'a> {
    data: &'a mut [f32],
    stride: usize,
}

impl<'a> Planes<'a> {
    /// The scratch space for planes of `len` numbers. An odd number of cache lines apart, a tile's 36
    /// vectors fall in different cache sets.
    pub fn room(len: usize) -> usize {
        POINTS * (len.div_ceil(LANES) | 1) * LANES
    }

    pub fn new(data: &'a mut [f32]) -> Self {
        Self { stride: data.len() / POINTS, data }
    }

    pub fn plane(&self, point: usize) -> &[f32] {
        &self.data[point * self.stride..][..self.stride]
    }

    pub fn plane_mut(&mut self, point: usize) -> &mut [f32] {
        &mut self.data[point * self.stride..][..self.stride]
    }

    /// The vector at `offset` in each plane, with the bounds checked once for all. (Only an argument can
    /// carry an attribute, hence `identity`.)
    #[inline(always)]
    fn reader<V: Lanes>(&self, offset: usize) -> impl Fn(usize) -> V {
        assert!(offset + LANES <= self.stride);
        let (data, stride) = (&self.data[offset..], self.stride);
        identity(
            #[inline(always)]
            move |point| {
                assert!(point < POINTS);
                // SAFETY: the point names a plane, and the vector lies within a plane.
                V::load(unsafe { data.get_unchecked(point * stride..point * stride + LANES) })
            },
        )
    }

    #[inline(always)]
    fn writer<V: Lanes>(&mut self, offset: usize) -> impl FnMut(usize, V) {
        assert!(offset + LANES <= self.stride);
        let (data, stride) = (&mut self.data[offset..], self.stride);
        identity(
            #[inline(always)]
            move |point, value: V| {
                assert!(point < POINTS);
                // SAFETY: the point names a plane, and the vector lies within a plane.
                value.store(unsafe { data.get_unchecked_mut(point * stride..point * stride + LANES) });
            },
        )
    }

    /// Fills the planes with `panels` panels of `inputs` rows, from filters stored as panels.
    #[inline(always)]
    pub fn load_filters<V: Lanes>(&mut self, filters: &[f32], inputs: usize, panels: usize) {
        for (panel, filters) in filters.chunks_exact(9 * inputs * LANES).take(panels).enumerate() {
            for input in 0..inputs {
                FromTaps::apply(
                    #[inline(always)]
                    |tap| V::load(&filters[(tap * inputs + input) * LANES..]),
                    self.writer((panel * inputs + input) * LANES),
                );
            }
        }
    }

    /// The transpose of [`load_filters`](Self::load_filters).
    #[inline(always)]
    pub fn store_filters<V: Lanes>(&self, filters: &mut [f32], inputs: usize) {
        for (panel, filters) in filters.chunks_exact_mut(9 * inputs * LANES).enumerate() {
            for input in 0..inputs {
                ToTaps::apply(
                    self.reader((panel * inputs + input) * LANES),
                    #[inline(always)]
                    |tap, value: V| value.store(&mut filters[(tap * inputs + input) * LANES..]),
                );
            }
        }
    }
}

/// Images seen as overlapping or abutting tiles, four pixels apart and numbered on through the examples.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// Tiles down and across one image.
    pub count: [usize; 2],
    pub size: [usize; 2],
    pub channels: usize,
    /// How far the first tile starts before the image.
    pub padding: [usize; 2],
}

/// Neighbouring tiles are transformed together, this many at most: they share columns, and are read in order.
const STRETCH: usize = 8;

/// Tiles side by side. Their pixels outside the image are zero when read and are not written.
struct Stretch {
    /// Its first tile's position in the block, and its number of tiles.
    first: usize,
    count: usize,
    /// The offset of its first pixel, wrapping if that lies outside.
    start: usize,
    strides: [usize; 2],
    /// Its rows and columns, and those of them that lie inside.
    size: [usize; 2],
    inside: [Range<usize>; 2],
}

impl Stretch {
    #[inline(always)]
    fn offset(&self, y: usize, x: usize) -> usize {
        self.start.wrapping_add(y * self.strides[0] + x * self.strides[1])
    }
}

/// The first channel of each vector of `channels`. Where they do not divide, the last overlaps the one before.
fn vectors(channels: &Range<usize>) -> impl Iterator<Item = usize> {
    channels.clone().step_by(LANES).map(|first| first.min(channels.end - LANES))
}

impl Tiling {
    /// The numbers in the rows of tiles that start among `tiles`.
    pub fn span(&self, tiles: Range<usize>) -> Range<usize> {
        let start = |tile: usize| {
            let row = tile.div_ceil(self.count[1]);
            let y = (row % self.count[0] * TILE + self.padding[0]).min(self.size[0]);
            (row / self.count[0] * self.size[0] + y) * self.size[1] * self.channels
        };
        start(tiles.start)..start(tiles.end)
    }

    /// Covers `tiles`, each of `side` by `side` pixels.
    fn stretches(self, mut tiles: Range<usize>, side: usize) -> impl Iterator<Item = Stretch> {
        let (block_start, strides) = (tiles.start, [self.size[1] * self.channels, self.channels]);
        std::iter::from_fn(move || {
            let (row, x) = (tiles.start / self.count[1], tiles.start % self.count[1]);
            let (example, y) = (row / self.count[0], row % self.count[0]);
            let (first, count) = (tiles.start - block_start, STRETCH.min(tiles.len()).min(self.count[1] - x));
            tiles.start += count;
            let (size, corner) = ([side, count.checked_sub(1)? * TILE + side], [y * TILE, x * TILE]);
            let inside = [0, 1].map(|axis| {
                let end = size[axis].min((self.size[axis] + self.padding[axis]).saturating_sub(corner[axis]));
                self.padding[axis].saturating_sub(corner[axis]).min(end)..end
            });
            let start = (example * self.size[0] + corner[0]) * strides[0] + corner[1] * strides[1];
            let start = start.wrapping_sub(self.padding[0] * strides[0] + self.padding[1] * strides[1]);
            Some(Stretch { first, count, start, strides, size, inside })
        })
    }

    /// Transforms `channels` of `tiles` into a row each of every plane: down the columns, and then along the rows.
    #[inline(always)]
    pub fn load<V: Lanes, T: Transform<SIDE, 6>, const SIDE: usize>(
        &self,
        images: &[f32],
        (tiles, channels): (Range<usize>, &Range<usize>),
        planes: &mut Planes,
    ) {
        let zero = V::of(0.0);
        let mut columns = [[zero; 6]; STRETCH * TILE + 2];
        for stretch in self.stretches(tiles, SIDE) {
            let [ys, xs] = stretch.inside.clone();
            columns[..xs.start].fill([zero; 6]);
            columns[xs.end..stretch.size[1]].fill([zero; 6]);
            for first in vectors(channels) {
                for x in xs.clone() {
                    let mut pixels = [zero; SIDE];
                    unrolled!(SIDE, |y| if ys.contains(&y) {
                        pixels[y] = V::load(&images[stretch.offset(y, x) + first..]);
                    });
                    columns[x] = T::along(pixels);
                }
                for tile in 0..stretch.count {
                    let columns = &columns[tile * TILE..][..SIDE];
                    let mut store =
                        planes.writer((stretch.first + tile) * channels.len() + first - channels.start);
                    #[expect(clippy::needless_range_loop, reason = "it indexes each of several columns")]
                    for y in 0..6 {
                        let mut row = [zero; SIDE];
                        unrolled!(SIDE, |x| row[x] = columns[x][y]);
                        let row = T::along(row);
                        unrolled!(6, |x| store(y * 6 + x, row[x]));
                    }
                }
            }
        }
    }

    /// Transforms a row each of every plane into `channels` of `tiles`.
    ///
    /// # Safety
    /// Nothing else uses these channels of these tiles meanwhile.
    #[inline(always)]
    pub unsafe fn store<V: Lanes>(
        &self,
        planes: &Planes,
        (tiles, channels): (Range<usize>, &Range<usize>),
        images: &Shared<f32>,
        epilogue: Epilogue,
    ) {
        let zero = V::of(0.0);
        let mut columns = [[[zero; TILE]; 6]; STRETCH];
        for stretch in self.stretches(tiles, TILE) {
            for first in vectors(channels) {
                let columns = &mut columns[..stretch.count];
                for (row, columns) in (stretch.first..).zip(&mut *columns) {
                    let load = planes.reader(row * channels.len() + first - channels.start);
                    for (x, column) in columns.iter_mut().enumerate() {
                        let mut points = [zero; 6];
                        unrolled!(6, |y| points[y] = load(y * 6 + x));
                        *column = ToOutput::along(points);
                    }
                }
                for y in 0..stretch.inside[0].end.min(TILE) {
                    for (left, columns) in (0..).step_by(TILE).zip(&*columns) {
                        let mut row = [zero; 6];
                        unrolled!(6, |x| row[x] = columns[x][y]);
                        let pixels = ToOutput::along(row);
                        unrolled!(TILE, |x| if left + x < stretch.inside[1].end {
                            let offset = stretch.offset(y, left + x) + first;
                            // SAFETY: as the caller vouches.
                            let to = unsafe { images.part(offset..offset + LANES) };
                            epilogue.apply(pixels[x], At::new(offset), first).store(to);
                        });
                    }
                }
            }
        }
    }
}
