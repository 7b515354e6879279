//! The arithmetic that per-element formulas are written in.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::ops::{Add, Div, Mul, Neg, Sub};

/// An `f32`, or several at once. Every operation gives the same bits on every CPU.
///
/// Mark a function that is generic over `Number` `#[inline(always)]`, so that it is compiled with the
/// instruction set of the kernel that calls it.
pub trait Number:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Add<f32, Output = Self>
    + Sub<f32, Output = Self>
    + Mul<f32, Output = Self>
    + Div<f32, Output = Self>
{
    /// A constant.
    fn of(value: f32) -> Self;
    /// `self * factor + term`, rounded once.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;
    /// `then` where `self < bound`, else `otherwise`. A NaN is not below anything.
    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self;
    /// Moves the low nine bits of the representation into the sign and exponent.
    fn low_bits_as_exponent(self) -> Self;

    /// The larger of the two. A NaN in `self` stays.
    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        self.if_below(floor, floor, self)
    }

    /// The smaller of the two. A NaN in `self` stays.
    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        ceiling.if_below(self, ceiling, self)
    }

    /// Zero in place of values on their way to becoming denormal, which many CPUs handle slowly.
    #[inline(always)]
    fn flush_tiny(self) -> Self {
        self.abs().if_below(Self::of(1e-30), Self::of(0.0), self)
    }

    /// The polynomial with these coefficients, highest power first.
    #[inline(always)]
    fn polynomial<const TERMS: usize>(self, coefficients: [f32; TERMS]) -> Self {
        let mut sum = Self::of(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, Self::of(coefficient));
        }
        sum
    }

    /// `e^self`, to a relative 3e-7. It is zero below -80 and stops growing at 88.
    #[inline(always)]
    fn exponential(self) -> Self {
        // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits; 127 is the exponent's bias.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        const LN_2_HIGH: f32 = 0.693_359_4;
        const LN_2_LOW: f32 = -2.121_944_4e-4;
        let x = self.at_most(Self::of(88.0));
        let biased = x.mul_add(Self::of(LOG2_E), Self::of(ROUNDER));
        let power = biased - ROUNDER;
        let rest = power.mul_add(Self::of(-LN_2_LOW), power.mul_add(Self::of(-LN_2_HIGH), x));
        let series = rest.polynomial([1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
        x.if_below(Self::of(-80.0), Self::of(0.0), series * biased.low_bits_as_exponent())
    }

    /// `1 / (1 + e^-self)`.
    #[inline(always)]
    fn sigmoid(self) -> Self {
        Self::of(1.0) / ((-self).at_most(Self::of(80.0)).exponential() + 1.0)
    }

    /// `ln(1 + e^self)`, without overflow.
    #[inline(always)]
    fn softplus(self) -> Self {
        // ln(1 + u) = 2 atanh(u / (2 + u)), whose series converges fast for u in (0, 1].
        let small = (-self.abs()).exponential();
        let ratio = small / (small + 2.0);
        let series = [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
        (ratio * ratio).polynomial(series).mul_add(ratio, self.at_least(Self::of(0.0)))
    }

    /// The hyperbolic tangent.
    #[inline(always)]
    fn hyperbolic_tangent(self) -> Self {
        // The closed form cancels near zero.
        let near_zero = self * (self * self).polynomial([-17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]);
        self.abs().if_below(Self::of(0.2), near_zero, (self * 2.0).sigmoid() * 2.0 - 1.0)
    }

    /// The standard normal distribution's cumulative probability and density, to an absolute 3e-7.
    #[inline(always)]
    fn normal_cdf_and_density(self) -> (Self, Self) {
        // Formula 7.1.26 of Abramowitz and Stegun, halved; it shares its exponential with the density.
        const TAIL: [f32; 6] = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8, 0.0];
        const PEAK_DENSITY: f32 = 0.398_942_3;
        let bell = (self * self * -0.5).exponential();
        let t = Self::of(1.0) / self.abs().mul_add(Self::of(0.327_591_1 * FRAC_1_SQRT_2), Self::of(1.0));
        let tail = t.polynomial(TAIL) * bell;
        (self.if_below(Self::of(0.0), tail, Self::of(1.0) - tail), bell * PEAK_DENSITY)
    }
}

impl Number for f32 {
    #[inline(always)]
    fn of(value: f32) -> Self {
        value
    }
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        f32::mul_add(self, factor, term)
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        f32::sqrt(self)
    }
    #[inline(always)]
    fn abs(self) -> Self {
        f32::abs(self)
    }
    #[inline(always)]
    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        if self < bound { then } else { otherwise }
    }
    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        f32::from_bits(self.to_bits() << 23)
    }
}

/// For the few formulas that the host evaluates once, such as the factor that clips a gradient.
#[derive(Clone, Copy, Debug)]
pub struct Double(pub f64);

macro_rules! operators {
    ($($name:ident $method:ident,)*) => {$(
        impl $name for Double {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }

        impl $name<f32> for Double {
            type Output = Self;
            fn $method(self, other: f32) -> Self {
                self.$method(Self::of(other))
            }
        }
    )*};
}

operators! { Add add, Sub sub, Mul mul, Div div, }

impl Neg for Double {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Number for Double {
    fn of(value: f32) -> Self {
        Self(value.into())
    }
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(self.0.mul_add(factor.0, term.0))
    }
    fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }
    fn abs(self) -> Self {
        Self(self.0.abs())
    }
    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        if self.0 < bound.0 { then } else { otherwise }
    }
    fn low_bits_as_exponent(self) -> Self {
        Self::of((self.0 as f32).low_bits_as_exponent())
    }
    fn exponential(self) -> Self {
        Self(libm::exp(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst_error(ours: impl Fn(f32) -> f32, exact: impl Fn(f64) -> f64, floor: f64) -> f64 {
        let error = |x: f32| (f64::from(ours(x)) - exact(x.into())).abs() / exact(x.into()).abs().max(floor);
        (-79_000..79_000).map(|step| error(step as f32 * 1e-3 + 1e-4)).fold(0.0, f64::max)
    }

    #[test]
    fn functions_agree_with_double_precision() {
        assert!(worst_error(f32::exponential, libm::exp, 0.0) < 3e-7);
        assert!(worst_error(f32::sigmoid, |x| 1.0 / (1.0 + libm::exp(-x)), 0.0) < 4e-7);
        assert!(worst_error(f32::softplus, |x| libm::log1p(libm::exp(x)), 0.0) < 5e-7);
        assert!(worst_error(f32::hyperbolic_tangent, libm::tanh, 0.0) < 2e-6);
        let cdf = |x: f64| libm::erfc(-x / 2f64.sqrt()) / 2.0;
        assert!(worst_error(|x| x.normal_cdf_and_density().0, cdf, 1.0) < 3e-7);
    }

    #[test]
    fn extremes_saturate_and_nan_survives() {
        assert_eq!(f32::NEG_INFINITY.exponential(), 0.0);
        assert_eq!(
            (1e30.sigmoid(), 1e30.hyperbolic_tangent(), (-1e30).hyperbolic_tangent()),
            (1.0, 1.0, -1.0)
        );
        for function in [f32::exponential, f32::sigmoid, f32::softplus, f32::hyperbolic_tangent] {
            assert!(function(f32::NAN).is_nan());
        }
    }
}
