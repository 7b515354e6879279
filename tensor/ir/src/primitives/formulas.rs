//! The pointwise functions that are written over `Number`, so that all back ends run one formula.

use std::f32::consts::SQRT_2;

use engine_kernels::Number;
use engine_kernels::map::Formula;

use crate::composites::{activation, pointwise_losses};
use crate::{DType, Expression, Pointwise};

/// Something to do with a formula of any type.
pub trait WithFormula {
    /// What comes of it.
    type Output;

    /// Does it.
    fn with<const INPUTS: usize>(self, formula: impl Formula<INPUTS> + Send + 'static) -> Self::Output;
}

struct Add;
formula!(Add, 2, |_, [a, b]| a + b);

struct Multiply;
formula!(Multiply, 2, |_, [a, b]| a * b);

struct Scale(f32);
formula!(Scale, 1, |this, [x]| x * this.0);

struct Select;
formula!(Select, 3, |_, [condition, then, otherwise]| N::of(0.0).if_below(condition, then, otherwise));

/// The rarer functions share their loops, which keeps the binary small.
struct Unary(Pointwise);

formula!(Unary, 1, |this, [x]| {
    let (zero, one) = (N::of(0.0), N::of(1.0));
    match this.0 {
        Pointwise::Negate => -x,
        Pointwise::Abs => x.abs(),
        Pointwise::Sign => x.if_below(zero, -one, zero.if_below(x, one, zero)),
        Pointwise::Sqrt => x.sqrt(),
        Pointwise::InverseSqrt(epsilon) => one / (x + epsilon).sqrt(),
        // `exponential` stops short of the ends of the range, and its square does not.
        Pointwise::Exp => {
            let root = (x * 0.5).exponential();
            root * root
        }
        Pointwise::Erf => (x * SQRT_2).normal_cdf_and_density().0 * 2.0 - 1.0,
        Pointwise::Not => one - x,
        Pointwise::Cast(DType::Bool) => if_nan(x, one, zero.if_below(x.abs(), one, zero)),
        _ => x,
    }
});

struct Binary(Pointwise);

formula!(Binary, 2, |this, [a, b]| {
    let (zero, one) = (N::of(0.0), N::of(1.0));
    match this.0 {
        Pointwise::Subtract => a - b,
        Pointwise::Divide => a / b,
        Pointwise::Maximum | Pointwise::Or => if_nan(b, b, a.at_least(b)),
        Pointwise::Minimum | Pointwise::And => if_nan(b, b, a.at_most(b)),
        Pointwise::Less => a.if_below(b, one, zero),
        function => {
            let unless_above = if function == Pointwise::Equal { a.if_below(b, zero, one) } else { one };
            if_nan(a, zero, if_nan(b, zero, b.if_below(a, zero, unless_above)))
        }
    }
});

#[inline(always)]
fn if_nan<N: Number>(x: N, then: N, otherwise: N) -> N {
    N::of(-1.0).if_below(x.abs(), otherwise, then)
}

impl Pointwise {
    /// Hands its formula for operands of `dtype` to `action`. What has none, each back end computes in its own way:
    /// all on integers, and `Floor`, `Log`, `Sin`, `Cos`, `Remainder`, `Power` and `RoundToHalf`.
    pub fn with_formula<A: WithFormula>(self, dtype: DType, action: A) -> Option<A::Output> {
        use Pointwise::*;
        Some(match self {
            _ if dtype == DType::I32 => return None,
            Floor | Log | Sin | Cos | Remainder | Power | RoundToHalf | Cast(DType::I32) => return None,
            Negate | Abs | Sign | Sqrt | InverseSqrt(_) | Exp | Erf | Not | Cast(_) => {
                action.with(Unary(self))
            }
            Subtract | Divide | Maximum | Minimum | And | Or | Equal | Less | LessOrEqual => {
                action.with(Binary(self))
            }
            Add => action.with(self::Add),
            Multiply => action.with(self::Multiply),
            Select => action.with(self::Select),
            Scale(factor) => action.with(self::Scale(factor)),
            Activation(activation) => action.with(activation),
            ActivationGradient(activation) => action.with(activation::Slope(activation)),
            Loss(loss) => action.with(loss),
            LossGradient(loss) => action.with(pointwise_losses::Slope(loss)),
        })
    }

    /// Its formula as data, if it has one.
    pub fn expression(self, dtype: DType) -> Option<Expression> {
        struct Trace;
        impl WithFormula for Trace {
            type Output = Expression;
            fn with<const INPUTS: usize>(self, formula: impl Formula<INPUTS>) -> Expression {
                Expression::of(&formula)
            }
        }
        self.with_formula(dtype, Trace)
    }
}
