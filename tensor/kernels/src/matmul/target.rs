//! Storing a tile's sums.

use std::slice;

use crate::lanes::Lanes;
use crate::loops::At;
use crate::prefetch::prefetch_line;
use crate::{Epilogue, LANES};

/// Where one block of the depth goes, for a strip of columns.
pub(super) struct Target<'a> {
    /// The strip's first column in a row at offset zero. The epilogue starts there too.
    pub start: *mut f32,
    pub panel_stride: usize,
    pub columns: usize,
    pub accumulate: bool,
    pub epilogue: Epilogue<'a>,
}

impl Target<'_> {
    /// Asks for what storing `rows` will touch.
    #[inline(always)]
    pub fn prefetch<const WIDTH: usize>(&self, rows: &[usize]) {
        let other =
            self.epilogue.addend.or(self.epilogue.gate).map_or(self.start.cast_const(), <[f32]>::as_ptr);
        for &row in rows {
            for panel in 0..WIDTH {
                prefetch_line(self.start.wrapping_add(row + panel * self.panel_stride));
                prefetch_line(other.wrapping_add(row + panel * self.panel_stride));
            }
        }
    }

    /// # Safety
    /// The strip's outputs in `rows` are in bounds, and nothing else uses them meanwhile. The strip is `WIDTH`
    /// vectors wide, the last maybe in part.
    #[inline(always)]
    pub unsafe fn store<V: Lanes, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        mut sums: [[V; WIDTH]; HEIGHT],
        rows: &[usize],
    ) {
        if rows.len() < HEIGHT || self.columns < WIDTH * V::WIDTH {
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
                        let ($offset, $column) = (rows[row] + panel * self.panel_stride, panel * LANES);
                        $body;
                    }
                }
            };
        }
        // SAFETY: these are whole vectors of the strip's own outputs.
        let output = |offset| unsafe { slice::from_raw_parts_mut(self.start.add(offset), V::WIDTH) };
        let Epilogue { bias, addend, relu, gate } = self.epilogue;
        let none = Epilogue::default();
        // A sum that underflows can be -0 or 0, depending on the terms of zero that follow.
        tile!(|sum, _offset, _column| *sum = *sum + 0.0);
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
    ///
    /// # Safety
    /// As for [`store`](Self::store).
    #[inline(never)]
    unsafe fn store_edge<V: Lanes>(&self, sums: &[f32], width: usize, rows: &[usize]) {
        V::with_instructions(
            #[inline(always)]
            || {
                for (sums, &row) in sums.chunks_exact(width).zip(rows) {
                    for (panel, sums) in sums[..self.columns].chunks(LANES).enumerate() {
                        let offset = row + panel * self.panel_stride;
                        // SAFETY: these are the strip's own outputs.
                        let output = unsafe { slice::from_raw_parts_mut(self.start.add(offset), sums.len()) };
                        each!(V, sums.len(), |at| {
                            let sum = at.get(sums) + 0.0;
                            let sum = if self.accumulate { at.get(output) + sum } else { sum };
                            at.set(output, self.epilogue.apply(sum, at.plus(offset), panel * LANES + at.0));
                        });
                    }
                }
            },
        );
    }
}
