//! The innermost loop: a few rows by a few vectors of the output, held in registers.

use std::slice;

use super::target::Target;
use crate::LANES;
use crate::lanes::Lanes;

/// One block of the depth of the left factor.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub data: &'a [f32],
    /// The block's terms, as offsets from the start of a row and counts of terms `stride` apart.
    pub runs: &'a [(usize, usize)],
    pub stride: usize,
}

/// Whole vectors of the right factor.
#[derive(Clone, Copy)]
pub(super) struct Vectors<'a> {
    pub data: &'a [f32],
    pub row_stride: usize,
    pub panel_stride: usize,
}

impl Vectors<'_> {
    #[inline]
    pub fn from(self, row: usize, panel: usize) -> Self {
        Self { data: &self.data[row * self.row_stride + panel * self.panel_stride..], ..self }
    }

    #[inline]
    pub fn assert_has(self, rows: usize, panels: usize) {
        assert!(self.from(rows - 1, panels - 1).data.len() >= LANES);
    }
}

/// How one term joins a vector of sums.
pub(super) trait Step {
    #[inline(always)]
    fn add<V: Lanes>(left: V, right: V, sum: V) -> V {
        left.mul_add(right, sum)
    }
}

pub(super) struct Numbers;
impl Step for Numbers {}

/// One block of the depth, for some rows and a strip of columns.
pub(super) struct Strip<'a> {
    pub left: Rows<'a>,
    /// Where each row starts in `left`.
    pub left_rows: &'a [usize],
    /// It starts at the strip's first vector in the block's first row.
    pub right: Vectors<'a>,
    pub output_rows: &'a [usize],
    pub target: Target<'a>,
}

impl Strip<'_> {
    /// # Safety
    /// As for [`compute`](Self::compute), with a `width` of 1, 2 or 4 that fits the tile.
    #[inline(always)]
    pub unsafe fn compute_any<V: Lanes, S: Step>(&self, width: usize) {
        // SAFETY: as the caller vouches.
        unsafe {
            match width {
                4 if V::TILE_WIDTH >= 4 => self.compute::<V, S, 4>(),
                2 if V::TILE_WIDTH >= 2 => self.compute::<V, S, 2>(),
                _ => self.compute::<V, S, 1>(),
            }
        }
    }

    /// # Safety
    /// Every element that the strip describes is in bounds, the right factor in whole vectors, and
    /// nothing else uses these outputs meanwhile. The strip is `WIDTH` vectors wide, the last maybe in part.
    #[inline(never)]
    pub unsafe fn compute<V: Lanes, S: Step, const WIDTH: usize>(&self) {
        V::with_instructions(
            #[inline(always)]
            || {
                let mut first = 0;
                while first < self.left_rows.len() {
                    // SAFETY: as the caller vouches.
                    first += unsafe {
                        match self.left_rows.len() - first {
                            1 => self.tile::<V, S, 1, WIDTH>(first),
                            2..=4 => self.tile::<V, S, 4, WIDTH>(first),
                            // Where a row is one register, it takes eight to keep the multipliers busy.
                            _ if const { WIDTH == 1 && (V::WIDTH < LANES || V::TILE_WIDTH >= 4) } => {
                                self.tile::<V, S, 8, WIDTH>(first)
                            }
                            // Two tiles of four waste less than one of six and one of two.
                            8 => self.tile::<V, S, 4, WIDTH>(first),
                            _ => self.tile::<V, S, 6, WIDTH>(first),
                        }
                    };
                }
            },
        );
    }

    /// Computes up to `HEIGHT` rows from `first` and returns how many. A short tile repeats its last row.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute), and `first` is one of the strip's rows.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "constant ranges unroll, which keeps the sums in registers"
    )]
    unsafe fn tile<V: Lanes, S: Step, const HEIGHT: usize, const WIDTH: usize>(&self, first: usize) -> usize {
        let height = HEIGHT.min(self.left_rows.len() - first);
        let mut rows = [self.left.data.as_ptr(); HEIGHT];
        for row in 0..HEIGHT {
            rows[row] = rows[row].wrapping_add(self.left_rows[first + row.min(height - 1)]);
        }
        let outputs = &self.output_rows[first..first + height];
        // A long chain leaves time to fetch what it is stored with.
        if self.left.runs[0].1 >= 64 {
            self.target.prefetch::<WIDTH>(outputs);
        }
        let mut sums = [[V::of(0.0); WIDTH]; HEIGHT];
        let mut right = self.right.data.as_ptr();
        for &(mut term, len) in self.left.runs {
            // If the loop could be skipped, the compiler would keep two copies of the sums, and spill one.
            assert!(len > 0);
            for _ in 0..len {
                let mut vectors = [V::of(0.0); WIDTH];
                for panel in 0..WIDTH {
                    // SAFETY: the strip's vectors are in bounds.
                    let vector =
                        unsafe { slice::from_raw_parts(right.add(panel * self.right.panel_stride), LANES) };
                    vectors[panel] = V::load(vector);
                }
                for row in 0..HEIGHT {
                    // SAFETY: the strip's rows and terms are in bounds.
                    let factor = V::of(unsafe { *rows[row].add(term) });
                    for panel in 0..WIDTH {
                        sums[row][panel] = S::add(factor, vectors[panel], sums[row][panel]);
                    }
                }
                term += self.left.stride;
                right = right.wrapping_add(self.right.row_stride);
            }
        }
        // SAFETY: as the caller vouches.
        unsafe { self.target.store(sums, outputs) };
        height
    }
}
