//! The innermost loop: a few rows by a few vectors of the output, held in registers.

use std::slice;

use crate::lanes::{At, Lanes};
use crate::{Epilogue, LANES};

/// One block of the depth, for some rows and a strip of columns.
pub(super) struct Strip<'a> {
    pub left: *const f32,
    /// Where each row starts in `left`.
    pub left_rows: &'a [usize],
    /// The block's terms, as offsets from the start of a row and counts of terms `left_stride` apart.
    pub runs: &'a [(usize, usize)],
    pub left_stride: usize,
    /// The strip's first vector in the block's first row.
    pub right: *const f32,
    pub right_row_stride: usize,
    pub right_panel_stride: usize,
    /// The strip's first column in a row at offset zero. The epilogue starts there too.
    pub output: *mut f32,
    pub output_rows: &'a [usize],
    pub output_panel_stride: usize,
    pub columns: usize,
    pub accumulate: bool,
    pub epilogue: Epilogue<'a>,
}

impl Strip<'_> {
    /// # Safety
    /// Every element that the strip describes is in bounds, the right factor in whole vectors, and
    /// nothing else uses these outputs meanwhile. The strip is `WIDTH` vectors wide, the last maybe in part.
    #[inline(never)]
    pub unsafe fn compute<V: Lanes, const WIDTH: usize>(&self) {
        V::with_instructions(
            #[inline(always)]
            || {
                let mut first = 0;
                while first < self.left_rows.len() {
                    // SAFETY: as the caller vouches.
                    first += unsafe {
                        match self.left_rows.len() - first {
                            1 => self.tile::<V, 1, WIDTH>(first),
                            // Two tiles of four waste less than one of six and one of two.
                            2..=4 | 8 => self.tile::<V, 4, WIDTH>(first),
                            _ => self.tile::<V, 6, WIDTH>(first),
                        }
                    };
                }
            },
        );
    }

    /// Computes up to `HEIGHT` rows from `first` and returns how many. A short tile repeats its last row.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "constant ranges unroll, which keeps the sums in registers"
    )]
    unsafe fn tile<V: Lanes, const HEIGHT: usize, const WIDTH: usize>(&self, first: usize) -> usize {
        let height = HEIGHT.min(self.left_rows.len() - first);
        let mut rows = [self.left; HEIGHT];
        for row in 0..HEIGHT {
            rows[row] = self.left.wrapping_add(self.left_rows[first + row.min(height - 1)]);
        }
        let mut sums = [[V::of(0.0); WIDTH]; HEIGHT];
        let mut right = self.right;
        for &(mut term, len) in self.runs {
            for _ in 0..len {
                let mut vectors = [V::of(0.0); WIDTH];
                for panel in 0..WIDTH {
                    // SAFETY: the strip's vectors are in bounds.
                    let vector =
                        unsafe { slice::from_raw_parts(right.add(panel * self.right_panel_stride), LANES) };
                    vectors[panel] = V::load(vector);
                }
                for row in 0..HEIGHT {
                    // SAFETY: the strip's rows and terms are in bounds.
                    let factor = V::of(unsafe { *rows[row].add(term) });
                    for panel in 0..WIDTH {
                        sums[row][panel] = factor.mul_add(vectors[panel], sums[row][panel]);
                    }
                }
                term += self.left_stride;
                right = right.wrapping_add(self.right_row_stride);
            }
        }
        // SAFETY: as the caller vouches.
        unsafe { self.store(sums, &self.output_rows[first..first + height]) };
        height
    }

    #[inline(always)]
    unsafe fn store<V: Lanes, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        mut sums: [[V; WIDTH]; HEIGHT],
        rows: &[usize],
    ) {
        if rows.len() < HEIGHT || self.columns < WIDTH * LANES {
            let mut numbers = [[[0.0; LANES]; WIDTH]; HEIGHT];
            for row in 0..HEIGHT {
                for panel in 0..WIDTH {
                    sums[row][panel].store(&mut numbers[row][panel]);
                }
            }
            // SAFETY: as the caller vouches.
            return unsafe {
                self.store_edge::<V>(numbers.as_flattened().as_flattened(), WIDTH * LANES, rows)
            };
        }
        // Each step covers the whole tile, so that a tile asks only once whether it applies.
        macro_rules! tile {
            (|$sum:ident, $offset:ident, $column:ident| $body:expr) => {
                for row in 0..HEIGHT {
                    for panel in 0..WIDTH {
                        let $sum = &mut sums[row][panel];
                        let ($offset, $column) =
                            (rows[row] + panel * self.output_panel_stride, panel * LANES);
                        $body;
                    }
                }
            };
        }
        // SAFETY: these are whole vectors of the strip's own outputs.
        let output = |offset| unsafe { slice::from_raw_parts_mut(self.output.add(offset), LANES) };
        let Epilogue { bias, addend, relu, gate } = self.epilogue;
        let none = Epilogue::default();
        if self.accumulate {
            tile!(|sum, offset, _column| *sum = V::load(output(offset)) + *sum);
        }
        if bias.is_some() {
            tile!(|sum, offset, column| *sum = Epilogue { bias, ..none }.apply(*sum, At::new(offset), column));
        }
        if addend.is_some() {
            tile!(
                |sum, offset, column| *sum = Epilogue { addend, ..none }.apply(*sum, At::new(offset), column)
            );
        }
        if relu {
            tile!(|sum, offset, column| *sum = Epilogue { relu, ..none }.apply(*sum, At::new(offset), column));
        }
        if gate.is_some() {
            tile!(|sum, offset, column| *sum = Epilogue { gate, ..none }.apply(*sum, At::new(offset), column));
        }
        tile!(|sum, offset, _column| sum.store(output(offset)));
    }

    /// Stores a tile that hangs over the last row or column.
    #[inline(never)]
    unsafe fn store_edge<V: Lanes>(&self, sums: &[f32], width: usize, rows: &[usize]) {
        V::with_instructions(
            #[inline(always)]
            || {
                for (sums, &row) in sums.chunks_exact(width).zip(rows) {
                    for (panel, sums) in sums[..self.columns].chunks(LANES).enumerate() {
                        let offset = row + panel * self.output_panel_stride;
                        // SAFETY: these are the strip's own outputs.
                        let output =
                            unsafe { slice::from_raw_parts_mut(self.output.add(offset), sums.len()) };
                        each!(V, sums.len(), |at| {
                            let sum =
                                if self.accumulate { at.get(output) + at.get(sums) } else { at.get(sums) };
                            at.set(output, self.epilogue.apply(sum, at.plus(offset), panel * LANES + at.0));
                        });
                    }
                }
            },
        );
    }
}
