//! Sixteen numbers at once, whatever the width of the registers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use fearless_simd::{Fallback, Select, Simd, SimdBase, SimdFloat, f32x4, f32x8, f32x16};

use crate::Number;
use crate::words::Words;

/// The number of logical lanes in a vector.
pub const LANES: usize = 16;
/// Widths are often a multiple of this but not of a whole vector, and it is one register in AVX2.
pub(crate) const HALF: usize = LANES / 2;

/// A number that is read from and written to the start of a slice.
pub(crate) trait Stored: Number {
    const WIDTH: usize;
    fn load(from: &[f32]) -> Self;
    fn store(self, to: &mut [f32]);
}

pub(crate) trait Lanes: Stored + Words {
    /// The same, but it loads and stores only its first [`HALF`] lanes. The compiler drops the work on the rest.
    type Half: Lanes;
    /// How many vectors wide a product's register tile is.
    const TILE_WIDTH: usize;
    const IS_AVX512: bool;
    /// Runs `body` as a function compiled for this instruction set.
    fn with_instructions<R>(body: impl FnOnce() -> R) -> R;
    /// Adds the lanes, halving four times.
    fn sum(self) -> f32;
    fn largest(self) -> f32;
    /// A bit for each lane that is not zero.
    fn nonzero_lanes(self) -> u32;
    fn to_array(self) -> [f32; LANES];
    /// The nearest bfloat16, with ties to even.
    fn to_bf16(self) -> Self;
    /// Two bfloat16 numbers in each lane, this one in the lower half.
    fn paired_with(self, upper: Self) -> Self;
    /// The even and the odd lanes of the two together.
    fn deinterleave(self, next: Self) -> (Self, Self);
    fn interleave(self, odd: Self) -> (Self, Self);
    fn transpose(rows: [[f32; 4]; 4]) -> [[f32; 4]; 4];
}

/// `values` in the first `count` lanes, and `rest` in the others.
#[inline(always)]
pub(crate) fn first_lanes<V: Lanes>(values: V, count: usize, rest: f32) -> V {
    const LANE: [f32; LANES] =
        [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0];
    if count >= LANES {
        return values;
    }
    V::load(&LANE).if_below(V::of(f32::from(count as u8)), values, V::of(rest))
}

/// Only `simd!` names this type, and only for an `InstructionSet`, which proves that the CPU has `S`.
#[derive(Clone, Copy)]
pub(crate) struct Vector<S: Token, const TILE_WIDTH: usize, const WIDTH: usize = LANES>(pub f32x16<S>);

pub(crate) trait Token: Simd {
    const HAS_FMA: bool = true;
    const IS_AVX512: bool = size_of::<Self::f32s>() == LANES * size_of::<f32>();
    fn get() -> Self;
}

impl Token for Fallback {
    const HAS_FMA: bool = false;
    #[inline(always)]
    fn get() -> Self {
        Self::new()
    }
}

macro_rules! hardware_token {
    ($architecture:literal, $token:ident) => {
        #[cfg(target_arch = $architecture)]
        impl Token for fearless_simd::$token {
            #[inline(always)]
            fn get() -> Self {
                // SAFETY: only `Vector` asks for a token, and it runs only where the CPU has the instructions.
                unsafe { Self::assume_supported() }
            }
        }
    };
}
hardware_token!("x86_64", Avx512);
hardware_token!("x86_64", Avx2);
hardware_token!("aarch64", Neon);

macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl<S: Token, const W: usize, const N: usize> $name for Vector<S, W, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
        impl<S: Token, const W: usize, const N: usize> $name<f32> for Vector<S, W, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(Self::of(other))
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);

impl<S: Token, const W: usize, const N: usize> Neg for Vector<S, W, N> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

/// Out of line, because the exact emulation is long and would swamp every kernel's compile time.
#[inline(never)]
fn emulated_mul_add<S: Simd>(a: f32x16<S>, b: f32x16<S>, c: f32x16<S>) -> f32x16<S> {
    a.mul_add_precise(b, c)
}

impl<S: Token, const W: usize, const N: usize> Number for Vector<S, W, N> {
    #[inline(always)]
    fn of(value: f32) -> Self {
        Self(f32x16::splat(S::get(), value))
    }
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(if S::HAS_FMA {
            self.0.mul_add_precise(factor.0, term.0)
        } else {
            emulated_mul_add(self.0, factor.0, term.0)
        })
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }
    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.abs())
    }
    #[inline(always)]
    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0.simd_lt(bound.0).select(then.0, otherwise.0))
    }
    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self(f32x16::from_bits(self.0.to_bits() << 23))
    }
}

impl<S: Token, const W: usize, const N: usize> Stored for Vector<S, W, N> {
    const WIDTH: usize = N;
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        let simd = S::get();
        Self(match N {
            LANES => f32x16::from_slice(simd, &from[..LANES]),
            _ => simd.combine_f32x8(f32x8::from_slice(simd, &from[..HALF]), f32x8::splat(simd, 0.0)),
        })
    }
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        match N {
            LANES => self.0.store_slice(&mut to[..LANES]),
            _ => S::get().split_f32x16(self.0).0.store_slice(&mut to[..HALF]),
        }
    }
}

impl Stored for f32 {
    const WIDTH: usize = 1;
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        from[0]
    }
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        to[0] = self;
    }
}

impl<S: Token, const W: usize, const N: usize> Lanes for Vector<S, W, N> {
    type Half = Vector<S, W, HALF>;
    const TILE_WIDTH: usize = W;
    const IS_AVX512: bool = S::IS_AVX512;

    #[inline(always)]
    fn with_instructions<R>(body: impl FnOnce() -> R) -> R {
        S::get().vectorize(body)
    }
    #[inline(always)]
    fn sum(self) -> f32 {
        let (low, high) = S::get().split_f32x16(self.0);
        let (low, high) = S::get().split_f32x8(low + high);
        let [a, b, c, d] = (low + high).to_array();
        (a + c) + (b + d)
    }
    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.reduce_max()
    }
    #[inline(always)]
    fn nonzero_lanes(self) -> u32 {
        let zeros = S::get().to_bitmask_mask32x16(self.0.simd_eq(Self::of(0.0).0));
        u32::from(!(zeros as u16))
    }
    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        self.0.to_array()
    }
    #[inline(always)]
    fn to_bf16(self) -> Self {
        let bits = self.0.to_bits();
        Self(f32x16::from_bits((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff_0000))
    }
    #[inline(always)]
    fn paired_with(self, upper: Self) -> Self {
        Self(f32x16::from_bits(self.0.to_bits() >> 16 | upper.0.to_bits()))
    }
    #[inline(always)]
    fn deinterleave(self, next: Self) -> (Self, Self) {
        let (even, odd) = self.0.deinterleave(next.0);
        (Self(even), Self(odd))
    }
    #[inline(always)]
    fn interleave(self, odd: Self) -> (Self, Self) {
        let (low, high) = self.0.interleave(odd.0);
        (Self(low), Self(high))
    }
    #[inline(always)]
    fn transpose([a, b, c, d]: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
        let simd = S::get();
        let (ac_low, ac_high) = f32x4::load_array(simd, a).interleave(c);
        let (bd_low, bd_high) = f32x4::load_array(simd, b).interleave(d);
        let ((a, b), (c, d)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
        [a.to_array(), b.to_array(), c.to_array(), d.to_array()]
    }
}
