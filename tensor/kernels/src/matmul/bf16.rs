//! Products of factors rounded to bfloat16, with the same bits whether or not the CPU multiplies that format.
//!
//! `vdpbf16ps` takes terms in pairs: it adds the second by a fused multiply-add, and then the first. Other
//! CPUs get the rounded factors in that order. The instruction also flushes denormal sums to zero, which
//! would be slow to copy. So factors below 2^-56 count as zero: all terms are then multiples of 2^-126, and
//! no sum is denormal.

use super::LONGEST_BLOCK;
use super::pack::PACKED_ROWS;
use super::tile::{Rows, Step, Strip, Vectors};
use crate::lanes::Lanes;
use crate::{InstructionSet, LANES};

const UPPER_HALF: u32 = 0xffff_0000;
const SMALLEST: f32 = f32::from_bits((127 - 56) << 23);

#[inline(always)]
fn rounded<V: Lanes>(values: V) -> V {
    values.abs().if_below(V::of(SMALLEST), V::of(0.0), values.to_bf16())
}

/// What `vdpbf16ps` computes.
#[inline(never)]
fn add_pairs_plainly([left, right, sum]: [[f32; LANES]; 3]) -> [f32; LANES] {
    let halves = |pair: f32| [pair.to_bits() << 16, pair.to_bits() & UPPER_HALF].map(f32::from_bits);
    std::array::from_fn(|lane| {
        let (left, right) = (halves(left[lane]), halves(right[lane]));
        left[0].mul_add(right[0], left[1].mul_add(right[1], sum[lane]))
    })
}

/// Adds two terms at once, from factors that hold two numbers each.
struct Pairs;

impl Step for Pairs {
    #[inline(always)]
    fn add<V: Lanes>(left: V, right: V, sum: V) -> V {
        let [left, right, sum] = [left.to_array(), right.to_array(), sum.to_array()];
        #[cfg(target_arch = "x86_64")]
        if V::IS_AVX512 {
            // SAFETY: with AVX-512, factors are paired only if the CPU has the instruction.
            return V::load(&unsafe { x86::add_pairs(left, right, sum) });
        }
        V::load(&add_pairs_plainly([left, right, sum]))
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::x86_64::{_mm512_loadu_ps, _mm512_storeu_ps};
    use std::array::from_fn;

    use engine_random::Key;

    use crate::LANES;

    /// As assembly, because the intrinsic is not inlined in code compiled for AVX-512 alone.
    ///
    /// # Safety
    /// The CPU has AVX512-BF16.
    #[target_feature(enable = "avx512f")]
    #[inline]
    pub(super) unsafe fn add_pairs(
        left: [f32; LANES],
        right: [f32; LANES],
        mut sum: [f32; LANES],
    ) -> [f32; LANES] {
        // SAFETY: the arrays are a register long each, and the caller vouches for the instruction.
        unsafe {
            let mut total = _mm512_loadu_ps(sum.as_ptr());
            std::arch::asm!(
                "vdpbf16ps {}, {}, {}",
                inout(zmm_reg) total,
                in(zmm_reg) _mm512_loadu_ps(left.as_ptr()),
                in(zmm_reg) _mm512_loadu_ps(right.as_ptr()),
                options(pure, nomem, nostack, preserves_flags),
            );
            _mm512_storeu_ps(sum.as_mut_ptr(), total);
        }
        sum
    }

    /// Whether the CPU has the instruction, and is seen to round as it is documented to.
    pub(crate) fn has_pairs() -> bool {
        let agrees = |trial| {
            let number = |stream, lane| Key::new(trial).at(stream).uniform(lane as u64) * 2.0 - 1.0;
            let upper = |stream, lane| number(stream, lane).to_bits() & super::UPPER_HALF;
            let pairs =
                |stream| from_fn(|lane| f32::from_bits(upper(stream, lane) >> 16 | upper(stream + 1, lane)));
            let (left, right, sum) = (pairs(0), pairs(2), from_fn(|lane| number(4, lane) / 3.0));
            // SAFETY: this runs only once the instruction has been detected.
            let found = unsafe { add_pairs(left, right, sum) };
            found == super::add_pairs_plainly([left, right, sum])
        };
        is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16") && (0..64).all(agrees)
    }
}

impl Strip<'_> {
    /// # Safety
    /// As for [`Strip::compute`], and the factors are [paired](Rounding::is_paired).
    #[inline(always)]
    pub unsafe fn in_pairs<V: Lanes>(&self, width: usize) {
        assert!(V::TILE_WIDTH > 1);
        // SAFETY: as the caller vouches.
        unsafe { self.compute_any::<V, Pairs>(width) }
    }
}

/// Rounds blocks of the factors into the form that this CPU multiplies.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    paired: bool,
}

impl Rounding {
    pub fn on(set: InstructionSet) -> Self {
        Self { paired: set.multiplies_pairs() }
    }

    /// Whether two terms share a number.
    pub fn is_paired(self) -> bool {
        self.paired
    }

    /// The numbers that stand for `terms` terms. A last one on its own is paired with zero.
    pub fn len(self, terms: usize) -> usize {
        terms.div_ceil(2) * if self.paired { 1 } else { 2 }
    }

    /// Room for whole vectors, in an odd number of cache lines, so that a tile's rows do not compete for sets.
    pub fn row_stride(len: usize) -> usize {
        len.next_multiple_of(2 * LANES) + LANES
    }

    #[inline(never)]
    pub fn right<'a, V: Lanes>(
        self,
        from: Vectors,
        [terms, panels]: [usize; 2],
        to: &'a mut [f32],
    ) -> Vectors<'a> {
        let panel_stride = self.len(terms) * LANES;
        V::with_instructions(
            #[inline(always)]
            || {
                for (panel, to) in to.chunks_exact_mut(panel_stride).take(panels).enumerate() {
                    self.side_by_side::<V>((from.from(0, panel).data, from.row_stride), terms, (to, LANES));
                }
            },
        );
        Vectors { data: to, row_stride: LANES, panel_stride }
    }

    /// Rounds the rows at `offsets`, which are either packed or runs of adjacent terms. It updates the
    /// offsets, and returns how far apart a row's numbers then are.
    #[inline(never)]
    pub fn left<V: Lanes>(self, from: Rows, offsets: &mut [usize], to: &mut [f32]) -> usize {
        let terms: usize = from.runs.iter().map(|(_, len)| len).sum();
        let len = self.len(terms);
        V::with_instructions(
            #[inline(always)]
            || {
                if from.stride == PACKED_ROWS {
                    for (offsets, start) in
                        offsets.chunks_mut(PACKED_ROWS).zip((0..).step_by(len * PACKED_ROWS))
                    {
                        self.side_by_side::<V>(
                            (&from.data[offsets[0]..], PACKED_ROWS),
                            terms,
                            (&mut to[start..], PACKED_ROWS),
                        );
                        offsets.iter_mut().zip(start..).for_each(|(offset, row)| *offset = row);
                    }
                    return;
                }
                let mut gathered = [0.0; LONGEST_BLOCK];
                for (offset, start) in offsets.iter_mut().zip((0..).step_by(Self::row_stride(len))) {
                    let mut row = &from.data[*offset + from.runs[0].0..];
                    if from.runs.len() > 1 || !terms.is_multiple_of(2 * LANES) {
                        from.runs.iter().fold(0, |done, &(run, len)| {
                            gathered[done..][..len].copy_from_slice(&from.data[*offset + run..][..len]);
                            done + len
                        });
                        row = &gathered;
                    }
                    self.adjacent::<V>(&row[..terms.next_multiple_of(2 * LANES)], &mut to[start..]);
                    *offset = start;
                }
            },
        );
        from.stride
    }

    /// Rounds `terms` vectors. Each slice comes with its stride; if that is short, the vectors overlap.
    #[inline(always)]
    fn side_by_side<V: Lanes>(
        self,
        (from, stride): (&[f32], usize),
        terms: usize,
        (to, step): (&mut [f32], usize),
    ) {
        for term in (0..terms).step_by(2) {
            let first = rounded(V::load(&from[term * stride..]));
            let second =
                if term + 1 < terms { rounded(V::load(&from[(term + 1) * stride..])) } else { V::of(0.0) };
            if self.paired {
                first.paired_with(second).store(&mut to[term / 2 * step..]);
            } else {
                second.store(&mut to[term * step..]);
                first.store(&mut to[(term + 1) * step..]);
            }
        }
    }

    #[inline(always)]
    fn adjacent<V: Lanes>(self, terms: &[f32], to: &mut [f32]) {
        for (index, [low, high]) in terms.as_chunks::<LANES>().0.as_chunks().0.iter().enumerate() {
            let (first, second) = rounded(V::load(low)).deinterleave(rounded(V::load(high)));
            if self.paired {
                first.paired_with(second).store(&mut to[index * LANES..]);
            } else {
                let (low, high) = second.interleave(first);
                low.store(&mut to[2 * index * LANES..]);
                high.store(&mut to[(2 * index + 1) * LANES..]);
            }
        }
    }
}
