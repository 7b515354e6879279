//! Vectors whose lanes hold integers: a 32-bit sum, or a word of two 16-bit numbers.

use fearless_simd::{Bytes, SimdFloat, f32x16, i16x32, i32x16};

use crate::lanes::{Token, Vector};

/// All arithmetic wraps around.
pub(crate) trait Words: Copy {
    /// Words of the lowest 16 bits of this vector's lanes and of `upper`'s.
    fn low_halves_with(self, upper: Self) -> Self;
    /// Adds words, each half on its own.
    fn add_halves(self, other: Self) -> Self;
    fn add_sums(self, other: Self) -> Self;
    fn negate_sums(self) -> Self;
    /// The larger of two magnitudes, with NaN the largest. As integers they compare in a single step.
    fn larger_magnitude(self, other: Self) -> Self;
    /// Adds the product of the lower halves and that of the upper halves to each sum.
    fn add_products(self, left: Self, right: Self) -> Self;
    /// The same in one instruction.
    ///
    /// # Safety
    /// The CPU has VNNI for vectors of this instruction set.
    unsafe fn add_products_by_vnni(self, left: Self, right: Self) -> Self;
    /// The nearest `f32` to each sum.
    fn sums_to_floats(self) -> Self;
}

impl<S: Token, const W: usize, const N: usize> Vector<S, W, N> {
    #[inline(always)]
    fn sums(self) -> i32x16<S> {
        self.0.bitcast()
    }
    #[inline(always)]
    fn halves(self) -> i16x32<S> {
        self.0.bitcast()
    }
}

impl<S: Token, const W: usize, const N: usize> Words for Vector<S, W, N> {
    #[inline(always)]
    fn low_halves_with(self, upper: Self) -> Self {
        Self(f32x16::from_bits(self.0.to_bits() & 0xffff | upper.0.to_bits() << 16))
    }
    #[inline(always)]
    fn add_halves(self, other: Self) -> Self {
        Self((self.halves() + other.halves()).bitcast())
    }
    #[inline(always)]
    fn add_sums(self, other: Self) -> Self {
        Self((self.sums() + other.sums()).bitcast())
    }
    #[inline(always)]
    fn negate_sums(self) -> Self {
        Self((-self.sums()).bitcast())
    }
    #[inline(always)]
    fn larger_magnitude(self, other: Self) -> Self {
        Self(S::get().max_i32x16(self.sums(), other.sums()).bitcast())
    }
    #[inline(always)]
    fn add_products(self, left: Self, right: Self) -> Self {
        Self((self.sums() + S::get().pairwise_dot_product_i16x32(left.halves(), right.halves())).bitcast())
    }
    #[inline(always)]
    unsafe fn add_products_by_vnni(self, left: Self, right: Self) -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use fearless_simd::{SimdFrom, i32x8};
            let (simd, [sums, left, right]) = (S::get(), [self.sums(), left.sums(), right.sums()]);
            if S::IS_AVX512 {
                // SAFETY: as the caller vouches.
                let sums = unsafe { x86::zmm(sums.into(), left.into(), right.into()) };
                return Self(i32x16::simd_from(simd, sums).bitcast());
            }
            let (sums, left, right) =
                (simd.split_i32x16(sums), simd.split_i32x16(left), simd.split_i32x16(right));
            // SAFETY: as the caller vouches.
            let (low, high) = unsafe {
                (
                    x86::ymm(sums.0.into(), left.0.into(), right.0.into()),
                    x86::ymm(sums.1.into(), left.1.into(), right.1.into()),
                )
            };
            Self(simd.combine_i32x8(i32x8::simd_from(simd, low), i32x8::simd_from(simd, high)).bitcast())
        }
        #[cfg(not(target_arch = "x86_64"))]
        self.add_products(left, right)
    }
    #[inline(always)]
    fn sums_to_floats(self) -> Self {
        Self(S::get().cvt_f32_i32x16(self.sums()))
    }
}

/// `vpdpwssd` as assembly, because the compiler splits its intrinsic into a multiplication and an addition.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::{__m256i, __m512i};

    #[target_feature(enable = "avx512f")]
    #[inline]
    pub unsafe fn zmm(mut sums: __m512i, left: __m512i, right: __m512i) -> __m512i {
        // SAFETY: the caller vouches for the instruction, which touches only these registers.
        unsafe {
            asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) left, in(zmm_reg) right, options(pure, nomem, nostack, preserves_flags));
        }
        sums
    }

    #[target_feature(enable = "avx2")]
    #[inline]
    pub unsafe fn ymm(mut sums: __m256i, left: __m256i, right: __m256i) -> __m256i {
        // SAFETY: as above.
        unsafe {
            asm!("{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) sums, in(ymm_reg) left, in(ymm_reg) right, options(pure, nomem, nostack, preserves_flags));
        }
        sums
    }
}
