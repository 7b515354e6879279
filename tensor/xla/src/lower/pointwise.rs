//! Functions of each element. Those that XLA has no operation for are the CPU's own formulas.

use engine_ir::{DType, Expression, Pointwise, Term};

use super::to_words;
use crate::hlo::{Element, Tensor};

/// `dtype` is that of the first operand.
pub fn lower<'m>(function: Pointwise, operands: &[Tensor<'m>], dtype: DType) -> Tensor<'m> {
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    match function {
        Pointwise::Negate => -a,
        Pointwise::Abs => a.unary("abs"),
        Pointwise::Sign if dtype == DType::I32 => a.unary("sign"),
        Pointwise::Floor => a.unary("floor"),
        Pointwise::Sqrt => a.unary("sqrt"),
        Pointwise::Exp => a.unary("exponential"),
        Pointwise::Log => a.unary("log"),
        Pointwise::Sin => a.unary("sine"),
        Pointwise::Cos => a.unary("cosine"),
        Pointwise::Not => !a,
        Pointwise::Add => a + b,
        Pointwise::Subtract => a - b,
        Pointwise::Multiply => a * b,
        Pointwise::Divide if dtype == DType::F32 => a / b,
        Pointwise::Divide => {
            (a / b - is_truncated(a, b).convert(Element::I32)).masked(b.differs(b.like(0.0)))
        }
        Pointwise::Remainder => {
            let rest = is_truncated(a, b).select(a % b + b, a % b);
            if dtype == DType::I32 { rest.masked(b.differs(b.like(0.0))) } else { rest }
        }
        Pointwise::Power => a.binary("power", b),
        Pointwise::Maximum => a.binary("maximum", b),
        Pointwise::Minimum => a.binary("minimum", b),
        Pointwise::And => a & b,
        Pointwise::Or => a | b,
        Pointwise::Equal => a.equals(b),
        Pointwise::Less => a.below(b),
        Pointwise::LessOrEqual => a.at_most(b),
        Pointwise::Select => a.select(b, operands[2]),
        Pointwise::Cast(DType::Bool) => a.differs(a.like(0.0)),
        Pointwise::Cast(to) => a.convert(to.into()),
        Pointwise::RoundToHalf => a.convert(Element::F16).materialised().convert(Element::F32),
        Pointwise::InverseSqrt(epsilon) => (a + a.like(epsilon.into())).unary("rsqrt"),
        _ => with_own_constants(&function.expression(dtype).expect("the others have a formula"), operands),
    }
}

/// Whether XLA's division, which rounds towards zero, has rounded up.
fn is_truncated<'m>(a: Tensor<'m>, b: Tensor<'m>) -> Tensor<'m> {
    let (rest, zero) = (a % b, a.like(0.0));
    rest.differs(zero) & (rest.below(zero) ^ b.below(zero))
}

/// A user's formula, of which a shorter operand repeats.
pub fn map<'m>(formula: &Expression, operands: &[Tensor<'m>], axes: &[usize]) -> Tensor<'m> {
    let len = engine_ir::count(axes);
    let repeated = |operand: &Tensor<'m>| {
        let (own, floats) = (operand.len(), to_words(*operand).bitcast(Element::F32));
        floats.broadcast(&[len.div_ceil(own), own]).flatten().slice(0, 0..len).reshape(axes)
    };
    with_own_constants(formula, &Vec::from_iter(operands.iter().map(repeated))).broadcast(axes)
}

fn with_own_constants<'m>(formula: &Expression, operands: &[Tensor<'m>]) -> Tensor<'m> {
    let constant = |at: usize| operands[0].like(formula.constants[at].into());
    evaluate(&formula.terms, |at| operands[at], constant)[formula.results[0]]
}

/// The value of each term.
pub fn evaluate<'m>(
    terms: &[Term],
    input: impl Fn(usize) -> Tensor<'m>,
    constant: impl Fn(usize) -> Tensor<'m>,
) -> Vec<Tensor<'m>> {
    let mut all = Vec::new();
    terms.iter().for_each(|term| all.push(term_value(*term, &all, &input, &constant)));
    all
}

/// The value of one term, given `all` those before it.
pub fn term_value<'m>(
    term: Term,
    all: &[Tensor<'m>],
    input: impl Fn(usize) -> Tensor<'m>,
    constant: impl Fn(usize) -> Tensor<'m>,
) -> Tensor<'m> {
    match term {
        Term::Input(at) => input(at),
        Term::Constant(at) => constant(at),
        Term::Add([a, b]) => all[a] + all[b],
        Term::Subtract([a, b]) => all[a] - all[b],
        Term::Multiply([a, b]) => all[a] * all[b],
        Term::Divide([a, b]) => all[a] / all[b],
        Term::Negate(a) => -all[a],
        Term::MultiplyAdd([a, b, c]) => all[a] * all[b] + all[c],
        Term::SquareRoot(a) => all[a].unary("sqrt"),
        Term::Magnitude(a) => all[a].unary("abs"),
        Term::Exponential(a) => all[a].unary("exponential"),
        Term::IfBelow([a, bound, then, otherwise]) => {
            all[a].below(all[bound]).select(all[then], all[otherwise])
        }
        Term::LowBitsAsExponent(a) => {
            let bits = all[a].bitcast(Element::I32);
            bits.binary("shift_left", bits.like(23.0)).bitcast(Element::F32)
        }
    }
}
