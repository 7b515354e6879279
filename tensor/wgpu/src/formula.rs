//! Traced formulas as WGSL.

use engine_ir::Term;

/// Statements that name each term `t0`, `t1` and so on, given an expression for each input and constant.
pub fn statements(
    terms: &[Term],
    input: impl Fn(usize) -> String,
    constant: impl Fn(usize) -> String,
) -> String {
    let statement = |(index, term): (usize, &Term)| {
        let value = match *term {
            Term::Input(position) => input(position),
            Term::Constant(position) => constant(position),
            Term::Add([a, b]) => format!("t{a} + t{b}"),
            Term::Subtract([a, b]) => format!("t{a} - t{b}"),
            Term::Multiply([a, b]) => format!("t{a} * t{b}"),
            Term::Divide([a, b]) => format!("t{a} / t{b}"),
            Term::Negate(a) => format!("-t{a}"),
            Term::MultiplyAdd([a, b, c]) => format!("fma(t{a}, t{b}, t{c})"),
            Term::SquareRoot(a) => format!("sqrt(t{a})"),
            Term::Magnitude(a) => format!("abs(t{a})"),
            Term::Exponential(a) => format!("exponential(t{a})"),
            Term::IfBelow([a, bound, then, otherwise]) => {
                format!("select(t{otherwise}, t{then}, is_below(t{a}, t{bound}))")
            }
            Term::LowBitsAsExponent(a) => format!("float(bitcast<u32>(t{a}) << 23u)"),
        };
        format!("let t{index} = {value};\n")
    };
    terms.iter().enumerate().map(statement).collect()
}

/// An expression for exactly this value. It is constant if the value is finite.
pub fn literal(value: f32) -> String {
    if value.is_finite() { format!("{value:e}f") } else { format!("float({}u)", value.to_bits()) }
}

/// The last arguments of `dropout` for this rate.
pub fn dropout_arguments(rate: f32) -> String {
    format!("{}u, {}", (f64::from(rate) * 4_294_967_296.0) as u32, literal(1.0 / (1.0 - rate)))
}
