//! The pointwise functions that have no formula: those of integers, and those that come from `libm`.

use engine_ir::{DType, Pointwise};
use engine_kernels::rounding::to_fp16;

use super::blocks::Function;

pub(super) fn to_integer(stored: f32) -> i32 {
    stored.to_bits().cast_signed()
}

pub(super) fn from_integer(value: i32) -> f32 {
    f32::from_bits(value.cast_unsigned())
}

/// `function` of the first two operands. A lone operand is both.
fn each(is_binary: bool, function: impl Fn(f32, f32) -> f32 + Send + Sync + 'static) -> Function {
    Box::new(move |_, inputs, output| {
        let operands = inputs[0].iter().zip(inputs[usize::from(is_binary)]);
        output.iter_mut().zip(operands).for_each(|(to, (&a, &b))| *to = function(a, b));
    })
}

pub(super) fn function(op: Pointwise, dtype: DType) -> Function {
    if dtype == DType::I32 {
        return of_integers(op);
    }
    let unary = |function: fn(f32) -> f32| each(false, move |x, _| function(x));
    match op {
        Pointwise::Floor => unary(libm::floorf),
        Pointwise::Log => unary(libm::logf),
        Pointwise::Sin => unary(libm::sinf),
        Pointwise::Cos => unary(libm::cosf),
        Pointwise::Cast(_) => unary(|x| from_integer(x as i32)),
        Pointwise::Power => each(true, libm::powf),
        Pointwise::Remainder => each(true, |a, b| {
            let rest = libm::fmodf(a, b);
            if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
        }),
        Pointwise::RoundToHalf => Box::new(|team, inputs, output| to_fp16(team, inputs[0], output)),
        _ => unreachable!("{op:?} has a formula"),
    }
}

fn of_integers(op: Pointwise) -> Function {
    let unary = |function: fn(i32) -> f32| each(false, move |x, _| function(to_integer(x)));
    let binary = |function: fn(i32, i32) -> i32| {
        each(true, move |a, b| from_integer(function(to_integer(a), to_integer(b))))
    };
    let compare =
        |holds: fn(&i32, &i32) -> bool| each(true, move |a, b| holds(&to_integer(a), &to_integer(b)).into());
    match op {
        Pointwise::Negate => unary(|x| from_integer(x.wrapping_neg())),
        Pointwise::Abs => unary(|x| from_integer(x.wrapping_abs())),
        Pointwise::Sign => unary(|x| from_integer(x.signum())),
        Pointwise::Cast(DType::F32) => unary(|x| x as f32),
        Pointwise::Cast(DType::I32) => unary(from_integer),
        Pointwise::Cast(DType::Bool) => unary(|x| (x != 0).into()),
        Pointwise::Add => binary(i32::wrapping_add),
        Pointwise::Subtract => binary(i32::wrapping_sub),
        Pointwise::Multiply => binary(i32::wrapping_mul),
        Pointwise::Divide => binary(|a, b| divide(a, b)[0]),
        Pointwise::Remainder => binary(|a, b| divide(a, b)[1]),
        Pointwise::Maximum => binary(i32::max),
        Pointwise::Minimum => binary(i32::min),
        Pointwise::Equal => compare(i32::eq),
        Pointwise::Less => compare(i32::lt),
        Pointwise::LessOrEqual => compare(i32::le),
        Pointwise::Select => Box::new(|_, inputs, output| {
            output
                .iter_mut()
                .enumerate()
                .for_each(|(at, to)| *to = inputs[if inputs[0][at] > 0.0 { 1 } else { 2 }][at]);
        }),
        _ => unreachable!("{op:?} takes no integers"),
    }
}

/// Python's `divmod`, and zeros where that would fail.
fn divide(a: i32, b: i32) -> [i32; 2] {
    if b == 0 {
        return [0; 2];
    }
    let (quotient, rest) = (a.wrapping_div(b), a.wrapping_rem(b));
    if rest != 0 && (rest < 0) != (b < 0) { [quotient - 1, rest + b] } else { [quotient, rest] }
}
