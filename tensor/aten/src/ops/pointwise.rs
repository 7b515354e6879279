//! Functions of each element. Where a gradient has a choice, as at a kink, it is PyTorch's.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, LN_10, PI, SQRT_2};

use engine_ir::{Activation, DType, Pointwise, Result};

use super::Lowering::One;
use super::Table;
use crate::Tensor;
use crate::call::Call;
use crate::formula::{Term, map};

pub(super) const OPS: Table = &[
    ("abs", One(|call| unary(call, |x| x.abs()))),
    ("neg", One(|call| unary(call, |x| -x))),
    ("sign sgn", One(|call| unary(call, |x| x.sign()))),
    ("floor", One(|call| rounding(call, |x| x.floor()))),
    ("ceil", One(|call| rounding(call, |x| -(-x).floor()))),
    ("trunc", One(|call| rounding(call, trunc))),
    ("round", One(round)),
    ("sqrt", One(|call| unary(call, |x| x.sqrt()))),
    ("rsqrt", One(|call| unary(call, |x| x.rsqrt()))),
    ("reciprocal", One(|call| unary(call, |x| 1.0 / x))),
    ("exp", One(|call| unary(call, |x| x.exp()))),
    ("exp2", One(|call| unary(call, |x| x.number(2.0).pow(x)))),
    ("expm1", One(|call| unary(call, expm1))),
    ("log", One(|call| unary(call, |x| x.log()))),
    ("log2", One(|call| unary(call, |x| x.log() / LN_2))),
    ("log10", One(|call| unary(call, |x| x.log() / LN_10))),
    ("log1p", One(|call| unary(call, log1p))),
    ("sin", One(|call| unary(call, |x| x.sin()))),
    ("cos", One(|call| unary(call, |x| x.cos()))),
    ("tan", One(|call| unary(call, |x| x.sin() / x.cos()))),
    ("atan", One(|call| unary(call, |x| atan2(x, x.number(1.0))))),
    ("asin", One(|call| unary(call, |x| atan2(x, ((1.0 - x) * (1.0 + x)).sqrt())))),
    ("acos", One(|call| unary(call, |x| atan2(((1.0 - x) * (1.0 + x)).sqrt(), x)))),
    ("atan2", One(|call| binary(call, atan2))),
    ("sinh", One(|call| unary(call, |x| (expm1(x) - expm1(-x)).scale(0.5)))),
    ("cosh", One(|call| unary(call, |x| (x.exp() + (-x).exp()).scale(0.5)))),
    ("tanh", One(|call| unary(call, |x| x.tanh()))),
    ("asinh", One(|call| unary(call, |x| odd(x, |x| log1p(x + x * x / ((x * x + 1.0).sqrt() + 1.0)))))),
    ("acosh", One(|call| unary(call, |x| (x + ((x - 1.0) * (x + 1.0)).sqrt()).log()))),
    ("atanh", One(|call| unary(call, |x| (log1p(x) - log1p(-x)).scale(0.5)))),
    ("erf", One(|call| unary(call, |x| x.erf()))),
    ("erfc", One(|call| unary(call, |x| 1.0 - x.erf()))),
    ("sigmoid", One(|call| unary(call, |x| x.sigmoid()))),
    ("relu", One(relu)),
    ("silu", One(|call| activate(call, Activation::Silu))),
    ("hardsigmoid", One(|call| activate(call, Activation::Hardsigmoid))),
    ("hardswish", One(|call| activate(call, Activation::Hardswish))),
    ("gelu", One(gelu)),
    ("leaky_relu", One(leaky_relu)),
    ("elu", One(elu)),
    ("softplus", One(softplus)),
    ("hardtanh", One(hardtanh)),
    ("clamp", One(clamp)),
    ("add", One(|call| add(call, |a, b| a + b))),
    ("sub", One(|call| add(call, |a, b| a - b))),
    ("mul", One(multiply)),
    ("div", One(divide)),
    ("remainder", One(|call| binary(call, |a, b| a % b))),
    ("fmod", One(|call| binary(call, |a, b| a - quotient(a, b) * b))),
    ("pow", One(power)),
    ("maximum", One(|call| binary(call, |a, b| a.max(b)))),
    ("minimum", One(|call| binary(call, |a, b| a.min(b)))),
    ("eq", One(|call| compare(call, |a, b| a.equals(b)))),
    ("ne", One(|call| compare(call, |a, b| !a.equals(b)))),
    ("lt", One(|call| compare(call, |a, b| a.below(b)))),
    ("le", One(|call| compare(call, |a, b| a.at_most(b)))),
    ("gt", One(|call| compare(call, |a, b| a.above(b)))),
    ("ge", One(|call| compare(call, |a, b| a.at_least(b)))),
    ("isnan", One(|call| map_as(call, DType::F32, |x| !x.equals(x)))),
    ("isinf", One(|call| map_as(call, DType::F32, |x| x.abs().equals(f64::INFINITY)))),
    ("logical_not", One(|call| map_as(call, DType::Bool, |x| !x))),
    ("bitwise_not", One(|call| unary_of_any(call, |x| if x.dtype() == DType::Bool { !x } else { -x - 1.0 }))),
    ("logical_and bitwise_and", One(|call| logical(call, |a, b| a & b))),
    ("logical_or bitwise_or", One(|call| logical(call, |a, b| a | b))),
    ("logical_xor bitwise_xor", One(|call| logical(call, |a, b| !a.equals(b)))),
    ("where", One(select)),
];

fn map_as(
    call: &mut Call,
    dtype: DType,
    formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>,
) -> Result<Tensor> {
    let x = call.input()?.cast(call.graph, dtype)?;
    map(call.graph, [&x], |[x]| formula(x))
}

fn unary(call: &mut Call, formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>) -> Result<Tensor> {
    map_as(call, call.arithmetic()?, formula)
}

fn unary_of_any(call: &mut Call, formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>) -> Result<Tensor> {
    map_as(call, call.dtype()?, formula)
}

fn rounding(call: &mut Call, formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>) -> Result<Tensor> {
    unary(call, |x| if x.dtype() == DType::F32 { formula(x) } else { x })
}

fn pair(
    call: &mut Call,
    (other, dtype): (&str, DType),
    formula: impl for<'a> FnOnce(Term<'a>, Term<'a>) -> Term<'a>,
) -> Result<Tensor> {
    let operands = [call.operand("self", dtype)?, call.operand(other, dtype)?];
    map(call.graph, operands.each_ref(), |[a, b]| formula(a, b))
}

pub(super) fn binary(
    call: &mut Call,
    formula: impl for<'a> FnOnce(Term<'a>, Term<'a>) -> Term<'a>,
) -> Result<Tensor> {
    pair(call, ("other", call.arithmetic()?), formula)
}

/// The type in which both operands can be told apart.
fn common(call: &Call) -> DType {
    let is_float = |name| match call.optional(name) {
        Some(tensor) => call.graph.dtype(tensor.value) == DType::F32,
        None => call.scalar(name).is_some_and(|it| f64::from(it as i32) != it),
    };
    if is_float("self") || is_float("other") { DType::F32 } else { DType::I32 }
}

fn compare(call: &mut Call, formula: impl for<'a> FnOnce(Term<'a>, Term<'a>) -> Term<'a>) -> Result<Tensor> {
    pair(call, ("other", common(call)), formula)
}

fn logical(call: &mut Call, formula: impl for<'a> FnOnce(Term<'a>, Term<'a>) -> Term<'a>) -> Result<Tensor> {
    if call.dtype()? == DType::Bool {
        return pair(call, ("other", DType::Bool), formula);
    }
    // Bit by bit, from the sign down.
    binary_bits(call)
}

fn binary_bits(call: &mut Call) -> Result<Tensor> {
    let op = call.node.op.clone();
    binary(call, |a, b| {
        let bit = |x, place: f64| (x / place) % 2.0;
        let sign = (a.below(0.0) & b.below(0.0)).cast(DType::I32) * f64::from(i32::MIN);
        let places = (0..31).map(|place| f64::from(1 << place));
        let both = places.fold(sign, |sum, place| sum + bit(a, place) * bit(b, place) * place);
        match op.as_str() {
            "bitwise_and" => both,
            "bitwise_or" => a + b - both,
            _ => a + b - both - both,
        }
    })
}

fn select(call: &mut Call) -> Result<Tensor> {
    let dtype = call.dtype()?;
    let operands = [
        call.operand("condition", DType::Bool)?,
        call.operand("self", dtype)?,
        call.operand("other", dtype)?,
    ];
    map(call.graph, operands.each_ref(), |[condition, then, otherwise]| otherwise.unless(condition, then))
}

fn add(call: &mut Call, formula: impl for<'a> FnOnce(Term<'a>, Term<'a>) -> Term<'a>) -> Result<Tensor> {
    let alpha = call.number_or("alpha", 1.0)?;
    binary(call, |a, b| formula(a, b.scale(alpha)))
}

fn multiply(call: &mut Call) -> Result<Tensor> {
    match call.scalar("other") {
        Some(factor) => unary(call, |x| x.scale(factor)),
        None => binary(call, |a, b| a * b),
    }
}

fn divide(call: &mut Call) -> Result<Tensor> {
    match call.text("rounding_mode") {
        None => binary(call, |a, b| a / b),
        Some("trunc") => binary(call, quotient),
        Some(_) => binary(call, |a, b| if a.dtype() == DType::F32 { (a / b).floor() } else { a / b }),
    }
}

/// Rounded towards zero.
fn quotient<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    if a.dtype() == DType::F32 { trunc(a / b) } else { a.abs() / b.abs() * a.sign() * b.sign() }
}

fn trunc(x: Term) -> Term {
    x.abs().floor() * x.sign()
}

/// Halves go to the even neighbour.
fn round(call: &mut Call) -> Result<Tensor> {
    let scale = libm::exp10(call.number_or("decimals", 0.0)?);
    rounding(call, |x| {
        let x = x.scale(scale);
        let (below, rest) = (x.floor(), x - x.floor());
        let goes_up = rest.above(0.5) | rest.equals(0.5) & (below % 2.0).equals(1.0);
        (below + goes_up.cast(DType::F32)) / scale
    })
}

fn power(call: &mut Call) -> Result<Tensor> {
    match call.scalar("exponent") {
        Some(exponent) if exponent.fract() == 0.0 && (1.0..=8.0).contains(&exponent) => {
            unary(call, |x| (1..exponent as usize).fold(x, |product, _| product * x))
        }
        Some(0.5) => unary(call, |x| x.sqrt()),
        Some(-0.5) => unary(call, |x| x.rsqrt()),
        Some(-1.0) => unary(call, |x| 1.0 / x),
        _ if call.dtype()? == DType::F32 => pair(call, ("exponent", DType::F32), |a, b| a.pow(b)),
        _ => pair(call, ("exponent", DType::F32), |a, b| (a.pow(b) + 0.5).floor()),
    }
}

fn activate(call: &mut Call, activation: Activation) -> Result<Tensor> {
    unary(call, |x| x.apply(Pointwise::Activation(activation), &[]))
}

fn relu(call: &mut Call) -> Result<Tensor> {
    if call.dtype()? == DType::F32 { activate(call, Activation::Relu) } else { unary(call, |x| x.max(0.0)) }
}

fn gelu(call: &mut Call) -> Result<Tensor> {
    activate(
        call,
        if call.text("approximate") == Some("tanh") { Activation::GeluTanh } else { Activation::Gelu },
    )
}

fn leaky_relu(call: &mut Call) -> Result<Tensor> {
    match call.number("negative_slope")? {
        0.01 => activate(call, Activation::LeakyRelu),
        slope => unary(call, |x| x.unless(x.at_most(0.0), x.scale(slope))),
    }
}

fn elu(call: &mut Call) -> Result<Tensor> {
    let [alpha, scale, inner] = [call.number("alpha")?, call.number("scale")?, call.number("input_scale")?];
    unary(call, |x| {
        // The branch that is not taken must stay finite, or its gradient of zero would become NaN.
        let below = expm1(x.unless(x.above(0.0), 0.0).scale(inner)).scale(alpha);
        x.unless(x.at_most(0.0), below).scale(scale)
    })
}

fn softplus(call: &mut Call) -> Result<Tensor> {
    let [beta, threshold] = [call.number("beta")?, call.number("threshold")?];
    unary(call, |x| {
        let is_linear = x.scale(beta).above(threshold);
        log1p(x.unless(is_linear, 0.0).scale(beta).exp()).scale(1.0 / beta).unless(is_linear, x)
    })
}

/// Unlike `clamp`, it has no gradient at its bounds.
fn hardtanh(call: &mut Call) -> Result<Tensor> {
    let [least, most] = [call.number("min_val")?, call.number("max_val")?];
    if (least, most, call.dtype()?) == (0.0, 6.0, DType::F32) {
        return activate(call, Activation::Relu6);
    }
    unary(call, |x| x.unless(x.at_most(least), least).unless(x.at_least(most), most))
}

fn clamp(call: &mut Call) -> Result<Tensor> {
    let dtype = call.arithmetic()?;
    let mut x = call.operand("self", dtype)?;
    for name in ["min", "max"] {
        if call.has(name) {
            let bound = call.operand(name, dtype)?;
            x = map(call.graph, [&x, &bound], |[x, bound]| {
                x.unless(if name == "min" { x.below(bound) } else { x.above(bound) }, bound)
            })?;
        }
    }
    Ok(x)
}

/// `function` of the size of `x`, with its sign. At zero it keeps its slope.
fn odd<'a>(x: Term<'a>, function: impl FnOnce(Term<'a>) -> Term<'a>) -> Term<'a> {
    let y = function(x.unless(x.below(0.0), -x));
    y.unless(x.below(0.0), -y)
}

/// Near zero, subtracting 1 would leave only rounding errors.
fn expm1(x: Term) -> Term {
    let is_small = x.abs().below(0.5);
    let half = x.unless(!is_small, 0.0).scale(0.5).tanh();
    (x.exp() - 1.0).unless(is_small, half.scale(2.0) / (1.0 - half))
}

/// Takes off what adding 1 has rounded.
pub(super) fn log1p(x: Term) -> Term {
    let sum = x + 1.0;
    let error = ((sum - 1.0 - x) / sum).detach();
    sum.log() - error.unless(!x.abs().below(0.5), 0.0).detach()
}

/// Abramowitz and Stegun's reduction to at most `tan(pi / 8)`, and there the Taylor series.
fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    odd(y, |y| {
        let across = x.unless(x.below(0.0), -x);
        let is_steep = y.above(across);
        let (small, large) = (y.unless(is_steep, across), across.unless(is_steep, y));
        let ratio = small / large.unless(large.equals(0.0), 1.0);
        let is_wide = ratio.above(SQRT_2 - 1.0);
        let t = ratio.unless(is_wide, (ratio - 1.0) / (ratio + 1.0));
        let square = t * t;
        let series =
            (0..9).rev().fold(t.number(0.0), |rest, term| 1.0 / f64::from(2 * term + 1) - square * rest) * t;
        let angle = series.unless(is_wide, series + FRAC_PI_4);
        let angle = angle.unless(is_steep, FRAC_PI_2 - angle);
        angle.unless(x.below(0.0), PI - angle)
    })
}
