// Functions whose built-in forms are undefined at the edges, or too coarse.

fn infinity() -> f32 {
    return float(0x7f800000u);
}

fn not_a_number() -> f32 {
    return float(0x7fc00000u);
}

fn logarithm(x: f32) -> f32 {
    if is_nan(x) || x < 0f { return not_a_number(); }
    if x == 0f { return -infinity(); }
    return select(x, log(x), is_finite(x));
}

fn power(base: f32, exponent: f32) -> f32 {
    if !is_nan(exponent) && exponent == 0f { return 1f; }
    if is_nan(base) || is_nan(exponent) || (base < 0f && floor(exponent) != exponent) { return not_a_number(); }
    let size = select(exp2(exponent * log2(abs(base))), select(0f, infinity(), exponent < 0f), base == 0f);
    return select(size, -size, base < 0f && fract(exponent * 0.5f) != 0f);
}

// The sine of `x` and this many quarter turns. Rotary positions reach angles of 100,000, where the built-in fails.
fn sine(x: f32, quarters: i32) -> f32 {
    let turns = round(x * 0.63661977f);
    // The first two parts of a quarter turn are short, so their products with `turns` are exact.
    var rest = fma(turns, -1.5703125f, x);
    rest = fma(turns, -4.8446655e-4f, rest);
    rest = fma(turns, 6.3975784e-7f, rest);
    let square = rest * rest;
    let odd = rest + rest * square * (-1f / 6f + square * (1f / 120f + square * (-1f / 5040f + square / 362880f)));
    let even = 1f + square * (-0.5f + square * (1f / 24f + square * (-1f / 720f + square / 40320f)));
    let quadrant = i32(turns) + quarters;
    let size = select(odd, even, (quadrant & 1) == 1);
    return select(not_a_number(), select(size, -size, (quadrant & 2) == 2), is_finite(x));
}

// Python's `divmod`, and zeros where that would fail.
fn divide(a: i32, b: i32) -> vec2i {
    if b == 0 { return vec2i(); }
    let quotient = a / b;
    let rest = a - quotient * b;
    return select(vec2i(quotient, rest), vec2i(quotient - 1, rest + b), rest != 0 && (rest < 0) != (b < 0));
}
