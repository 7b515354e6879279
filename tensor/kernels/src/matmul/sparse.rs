//! Products that skip the zeros of their left factor. After ReLU, most numbers and most gradients are zero.

use std::slice;

use super::tile::{Rows, Strip};
use super::{LONGEST_BLOCK, ROW_BLOCK};
use crate::LANES;
use crate::lanes::Lanes;

/// The vectors of one row that are summed at once. Fewer would wait for each other's results.
pub(super) const WIDTH: usize = 4;
pub(super) const CARRIED_LEN: usize = ROW_BLOCK * WIDTH * LANES;
const BITS: usize = u32::BITS as usize;
const STRETCH: usize = 2 * BITS;

/// For each 32 terms of a block and each row, a bit for the terms that are not zero.
pub(super) struct Nonzeros([[u32; ROW_BLOCK]; LONGEST_BLOCK / BITS]);

impl Nonzeros {
    pub fn new() -> Self {
        Self([[0; ROW_BLOCK]; LONGEST_BLOCK / BITS])
    }

    #[inline(always)]
    pub fn find<V: Lanes>(&mut self, left: Rows, rows: &[usize]) {
        let &[(start, len)] = left.runs else { panic!("the left factor is a plain matrix") };
        self.0[..len.div_ceil(STRETCH) * 2].iter_mut().for_each(|words| words[..rows.len()].fill(0));
        if left.stride == 1 {
            for (row, &offset) in rows.iter().enumerate() {
                let (vectors, rest) = left.data[offset + start..][..len].as_chunks::<LANES>();
                for (term, vector) in (0..).step_by(LANES).zip(vectors) {
                    self.0[term / BITS][row] |= V::load(vector).nonzero_lanes() << (term % BITS);
                }
                for (term, &value) in (len - rest.len()..).zip(rest) {
                    self.0[term / BITS][row] |= u32::from(value != 0.0) << (term % BITS);
                }
            }
            return;
        }
        assert!(rows.windows(2).all(|pair| pair[0] + 1 == pair[1]), "the left factor is a transpose");
        for term in 0..len {
            let (values, bit) = (&left.data[rows[0] + start + term * left.stride..], 1 << (term % BITS));
            for (word, &value) in self.0[term / BITS].iter_mut().zip(&values[..rows.len()]) {
                *word |= if value != 0.0 { bit } else { 0 };
            }
        }
    }
}

impl Strip<'_> {
    /// `carried` has [`CARRIED_LEN`] numbers.
    ///
    /// # Safety
    /// As for [`Strip::compute`], and `nonzeros` were found in this strip's rows.
    #[inline(always)]
    pub unsafe fn skipping_zeros<V: Lanes>(&self, nonzeros: &Nonzeros, width: usize, carried: &mut [f32]) {
        // SAFETY: as the caller vouches.
        unsafe {
            match width {
                WIDTH => self.row_by_row::<V, WIDTH>(nonzeros, carried),
                2 => self.row_by_row::<V, 2>(nonzeros, carried),
                _ => self.row_by_row::<V, 1>(nonzeros, carried),
            }
        }
    }

    /// Each term that is kept reads its own vectors of the right factor, so they must be in the first-level
    /// cache. All rows therefore take one stretch of the terms, and carry their sums on to the next.
    ///
    /// # Safety
    /// As for [`skipping_zeros`](Self::skipping_zeros), and the strip is `WIDTH` vectors wide.
    #[inline(never)]
    #[expect(clippy::needless_range_loop, reason = "constant ranges unroll")]
    unsafe fn row_by_row<V: Lanes, const WIDTH: usize>(&self, nonzeros: &Nonzeros, carried: &mut [f32]) {
        let ((start, len), left, right) = (self.left.runs[0], self.left, self.right);
        let stretches = &nonzeros.0.as_chunks::<2>().0[..len.div_ceil(STRETCH)];
        let carried =
            &mut carried.as_chunks_mut::<LANES>().0.as_chunks_mut::<WIDTH>().0[..self.left_rows.len()];
        V::with_instructions(
            #[inline(always)]
            || {
                for (stretch, words) in stretches.iter().enumerate() {
                    for (row, (&offset, carried)) in self.left_rows.iter().zip(&mut *carried).enumerate() {
                        let mut sums = [V::of(0.0); WIDTH];
                        if stretch > 0 {
                            for panel in 0..WIDTH {
                                sums[panel] = V::load(&carried[panel]);
                            }
                        }
                        let mut terms = u64::from(words[0][row]) | u64::from(words[1][row]) << BITS;
                        while terms != 0 {
                            let term = stretch * STRETCH + terms.trailing_zeros() as usize;
                            terms &= terms - 1;
                            // SAFETY: the term is one of the block's, whose numbers and vectors are in bounds.
                            unsafe {
                                let factor =
                                    V::of(*left.data.as_ptr().add(offset + start + term * left.stride));
                                let vectors = right.data.as_ptr().add(term * right.row_stride);
                                for panel in 0..WIDTH {
                                    let vector =
                                        slice::from_raw_parts(vectors.add(panel * right.panel_stride), LANES);
                                    sums[panel] = factor.mul_add(V::load(vector), sums[panel]);
                                }
                            }
                        }
                        if stretch + 1 < stretches.len() {
                            for panel in 0..WIDTH {
                                sums[panel].store(&mut carried[panel]);
                            }
                        } else {
                            // SAFETY: as the caller vouches.
                            unsafe { self.target.store([sums], &self.output_rows[row..=row]) };
                        }
                    }
                }
            },
        );
    }
}
