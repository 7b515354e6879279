//! Moving tiles of images and filters to and from the 36 planes that the products work on.

use std::convert::identity;
use std::ops::Range;

use super::transforms::{FromTaps, ToOutput, ToTaps, Transform};
use super::{POINTS, TILE};
use crate::disjoint::Shared;
use crate::lanes::{At, Lanes};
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

/// One tile's pixels. Those outside the image are zero when read and are not written.
struct Tile {
    /// The offset of its first pixel, wrapping if that lies outside.
    start: usize,
    strides: [usize; 2],
    /// The rows and columns that lie inside.
    inside: [Range<usize>; 2],
}

impl Tile {
    #[inline(always)]
    fn is_whole<const SIDE: usize>(&self) -> bool {
        self.inside[0].len() + self.inside[1].len() == 2 * SIDE
    }

    #[inline(always)]
    fn has<const SIDE: usize>(&self, cell: usize) -> bool {
        self.inside[0].contains(&(cell / SIDE)) && self.inside[1].contains(&(cell % SIDE))
    }

    #[inline(always)]
    fn offset<const SIDE: usize>(&self, cell: usize) -> usize {
        self.start.wrapping_add(cell / SIDE * self.strides[0] + cell % SIDE * self.strides[1])
    }
}

/// The first channel of each vector of `channels`. Where they do not divide, the last overlaps the one before.
fn vectors(channels: &Range<usize>) -> impl Iterator<Item = usize> {
    channels.clone().step_by(LANES).map(|first| first.min(channels.end - LANES))
}

impl Tiling {
    #[inline(always)]
    fn tile<const SIDE: usize>(&self, index: usize) -> Tile {
        let (row, x) = (index / self.count[1], index % self.count[1]);
        let (example, y) = (row / self.count[0], row % self.count[0]);
        let inside = |axis: usize, start: usize| {
            self.padding[axis].saturating_sub(start)
                ..SIDE.min((self.size[axis] + self.padding[axis]).saturating_sub(start))
        };
        let strides = [self.size[1] * self.channels, self.channels];
        let start = (example * self.size[0] + y * TILE) * strides[0] + x * TILE * strides[1];
        let start = start.wrapping_sub(self.padding[0] * strides[0] + self.padding[1] * strides[1]);
        Tile { start, strides, inside: [inside(0, y * TILE), inside(1, x * TILE)] }
    }

    /// Transforms `channels` of `tiles` into a row each of every plane.
    #[inline(always)]
    pub fn load<V: Lanes, T: Transform<SIDE, 6>, const SIDE: usize>(
        &self,
        images: &[f32],
        (tiles, channels): (Range<usize>, &Range<usize>),
        planes: &mut Planes,
    ) {
        for (row, index) in tiles.enumerate() {
            let tile = self.tile::<SIDE>(index);
            for first in vectors(channels) {
                let (images, store) =
                    (&images[first..], planes.writer(row * channels.len() + first - channels.start));
                if tile.is_whole::<SIDE>() {
                    let pixels =
                        &images[tile.start..][..tile.offset::<SIDE>(SIDE * SIDE - 1) - tile.start + LANES];
                    T::apply(
                        #[inline(always)]
                        |cell| {
                            let offset = tile.offset::<SIDE>(cell.min(SIDE * SIDE - 1)) - tile.start;
                            // SAFETY: `pixels` reaches to the end of the last cell's vector.
                            V::load(unsafe { pixels.get_unchecked(offset..offset + LANES) })
                        },
                        store,
                    );
                } else {
                    T::apply(
                        #[inline(always)]
                        |cell| {
                            if tile.has::<SIDE>(cell) {
                                V::load(&images[tile.offset::<SIDE>(cell)..])
                            } else {
                                V::of(0.0)
                            }
                        },
                        store,
                    );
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
        for (row, index) in tiles.enumerate() {
            let tile = self.tile::<TILE>(index);
            for first in vectors(channels) {
                let mut pixels = [V::of(0.0); TILE * TILE];
                let planes = planes.reader(row * channels.len() + first - channels.start);
                ToOutput::apply(
                    planes,
                    #[inline(always)]
                    |cell, value| pixels[cell] = value,
                );
                for y in tile.inside[0].clone() {
                    for x in tile.inside[1].clone() {
                        let offset = tile.offset::<TILE>(y * TILE + x) + first;
                        // SAFETY: as the caller vouches.
                        let to = unsafe { images.part(offset..offset + LANES) };
                        epilogue.apply(pixels[y * TILE + x], At::new(offset), first).store(to);
                    }
                }
            }
        }
    }
}
