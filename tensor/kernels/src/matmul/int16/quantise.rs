//! Rounding the lines of a factor, its rows or its columns, to 16-bit integers.
//!
//! A line's unit is the smallest that keeps its Euclidean length within [`LONGEST`] and its numbers within
//! [`LARGEST`]. By the Cauchy-Schwarz inequality, the product of two lines then fits an `i32`.
//!
//! Sixteen lines make a panel, with a lane for each. Its first vector holds the units, the second what
//! Winograd's inner product has to add, and each further one two terms.

use std::ops::Range;

use smallvec::SmallVec;

use super::{LONGEST_BLOCK, STEP};
use crate::LANES;
use crate::lanes::{Lanes, first_lanes};
use crate::matmul::{Left, transpose};
use crate::prefetch::Grid;

/// Rounding adds at most 10 to the length of a block, and 46,340 squared is the last square in an `i32`.
pub(super) const LONGEST: f32 = 46_000.0;
/// Winograd's inner product adds two numbers, and their sum has to fit 16 bits.
pub(super) const LARGEST: f32 = 16_383.0;
/// Outside this range of a line's peak, its squares may underflow or overflow.
pub(super) const MEASURABLE: Range<f32> = 1e-15..1e15;
/// No block is longer than its peak times this.
pub(super) const LENGTH_PER_PEAK: f32 = 20.0;
/// A line whose peak is below this counts as zero, because its unit would be denormal.
pub(super) const SMALLEST: f32 = 1e-30;
/// Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
const ROUNDER: f32 = 12_582_912.0;

pub(super) const HEADER: usize = 2;
pub(super) const SCRATCH_LEN: usize = LONGEST_BLOCK * LANES;

pub(super) fn panel_len(terms: usize) -> usize {
    (HEADER + terms.next_multiple_of(STEP) / 2) * LANES
}

/// Some terms of all lines of a factor.
pub(super) struct Block<'a> {
    /// Its rows are the lines.
    factor: Left<'a>,
    runs: SmallVec<[(usize, usize); 32]>,
    terms: usize,
}

impl<'a> Block<'a> {
    #[inline(always)]
    pub fn of(factor: Left<'a>, depth: Range<usize>) -> Self {
        Self { factor, terms: depth.len(), runs: factor.depth.runs(depth).collect() }
    }

    /// Writes the panels of `lines`. `scratch` has [`SCRATCH_LEN`] numbers.
    #[inline(never)]
    pub fn quantise<V: Lanes>(&self, lines: Range<usize>, scratch: &mut [f32], panels: &mut [f32]) {
        let terms = &mut scratch.as_chunks_mut::<LANES>().0[..self.terms.next_multiple_of(STEP)];
        terms[self.terms..].fill([0.0; LANES]);
        let mut starts = [0; LANES];
        V::with_instructions(
            #[inline(always)]
            || {
                for (first, panel) in
                    lines.clone().step_by(LANES).zip(panels.chunks_exact_mut(panel_len(self.terms)))
                {
                    let starts = &mut starts[..LANES.min(lines.end - first)];
                    self.factor.rows.offsets(first, starts);
                    let terms = self.gather::<V>(starts, terms);
                    let units = first_lanes(units::<V>(terms), starts.len(), 0.0);
                    round(terms, units, panel.as_chunks_mut().0);
                }
            },
        );
    }

    /// A vector for each term of the lines at `starts`, in `scratch` unless they are stored that way.
    /// Lanes beyond the lines hold anything.
    #[inline(always)]
    fn gather<'b, V: Lanes>(
        &'b self,
        starts: &[usize],
        scratch: &'b mut [[f32; LANES]],
    ) -> &'b [[f32; LANES]] {
        let (data, stride) = (self.factor.data, self.factor.depth.stride());
        let side_by_side = starts.iter().zip(starts[0]..).all(|(&start, expected)| start == expected);
        if let &[(offset, len)] = &self.runs[..]
            && (side_by_side, stride, len) == (true, LANES, scratch.len())
            && let Some(terms) = data[starts[0] + offset..].as_chunks().0.get(..len)
        {
            return terms;
        }
        let mut rest = &mut *scratch;
        for &(offset, len) in &self.runs {
            let (terms, data) = (rest.split_off_mut(..len).expect("room for the block"), &data[offset..]);
            if side_by_side && starts[0] + (len - 1) * stride + LANES <= data.len() {
                for (index, term) in terms.iter_mut().enumerate() {
                    V::load(&data[starts[0] + index * stride..]).store(term);
                }
            } else if stride == 1 {
                transpose::<V>(data, starts, terms);
            } else {
                for (index, term) in terms.iter_mut().enumerate() {
                    term.iter_mut().zip(starts).for_each(|(to, start)| *to = data[start + index * stride]);
                }
            }
        }
        scratch
    }

    /// Where the numbers of `lines` lie, to be asked for in `parts` parts. Patches of an image are left out: they
    /// are irregular, and have just been written.
    #[inline(always)]
    pub fn ahead(&self, lines: Range<usize>, parts: usize) -> Grid {
        let (Left { data, rows, depth }, (offset, len)) = (self.factor, self.runs[0]);
        let mut starts = [0; LANES + 1];
        rows.offsets(lines.start, &mut starts[..lines.len().min(LANES + 1)]);
        let axes = match (rows.stride(), &self.runs[1..]) {
            (1, []) => {
                [(lines.len().div_ceil(LANES), starts[LANES].wrapping_sub(starts[0])), (len, depth.stride())]
            }
            (stride, []) => [(lines.len(), stride), (len.div_ceil(LANES), LANES)],
            (LANES, [(next, _), ..]) if len == LANES => {
                [(lines.len(), LANES), (self.runs.len(), next - offset)]
            }
            _ => [(0, 0); 2],
        };
        Grid::new(data.as_ptr().wrapping_add(starts[0] + offset), axes, parts)
    }
}

/// Each line's unit. It is NaN if the line has a number that is not finite, and so will be its products.
#[inline(always)]
fn units<V: Lanes>(terms: &[[f32; LANES]]) -> V {
    let zero = V::of(0.0);
    let (mut squares, mut peaks) = ([zero; STEP], [zero; STEP]);
    for terms in terms.as_chunks::<STEP>().0 {
        for chain in 0..STEP {
            let term = V::load(&terms[chain]);
            squares[chain] = term.mul_add(term, squares[chain]);
            peaks[chain] = peaks[chain].larger_magnitude(term.abs());
        }
    }
    let squares = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    let peak = peaks[0].larger_magnitude(peaks[1]).larger_magnitude(peaks[2].larger_magnitude(peaks[3]));
    let measured = (squares.sqrt() * (1.0 / LONGEST)).at_least(peak * (1.0 / LARGEST));
    let bound = peak * (LENGTH_PER_PEAK / LONGEST);
    let unit = peak.if_below(V::of(MEASURABLE.end), measured, bound);
    let unit = peak.if_below(V::of(MEASURABLE.start), peak.if_below(V::of(SMALLEST), zero, bound), unit);
    peak.if_below(V::of(f32::INFINITY), unit, V::of(f32::NAN))
}

#[inline(always)]
fn round<V: Lanes>(terms: &[[f32; LANES]], units: V, panel: &mut [[f32; LANES]]) {
    let zero = V::of(0.0);
    let scale = zero.if_below(units, V::of(1.0) / units, zero);
    let (header, words) = panel.split_at_mut(HEADER);
    let mut surplus = zero;
    for (terms, words) in terms.as_chunks::<STEP>().0.iter().zip(words.as_chunks_mut::<2>().0) {
        let mut whole = [zero; STEP];
        for term in 0..STEP {
            whole[term] = V::load(&terms[term]).mul_add(scale, V::of(ROUNDER));
        }
        let (first, second) = (whole[0].low_halves_with(whole[1]), whole[2].low_halves_with(whole[3]));
        surplus = surplus.add_products(first, second);
        first.store(&mut words[0]);
        second.store(&mut words[1]);
    }
    units.store(&mut header[0]);
    surplus.negate_sums().store(&mut header[1]);
}
