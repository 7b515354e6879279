//! Numbers in messages. `Display` would write `1e300` with all its zeros.

/// With all its digits, and an exponent if it is very large or small.
pub fn exact(value: f64) -> String {
    format!("{value:?}").trim_end_matches(".0").to_owned()
}

/// About four significant digits, and whole numbers in full.
pub fn rounded(value: f64) -> String {
    match value.abs() {
        size if size >= 1e15 || size > 0.0 && size < 1e-3 => format!("{value:.3e}"),
        size if size >= 1000.0 || value.fract() == 0.0 => format!("{value:.0}"),
        size if size >= 10.0 => format!("{value:.2}"),
        _ => format!("{value:.4}"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_of_any_size_are_short_and_exact_ones_read_back() {
        for exponent in -320..=307 {
            for digits in ["1", "-1.2345678901234567"] {
                let value: f64 = format!("{digits}e{exponent}").parse().unwrap();
                let (exact, rounded) = (super::exact(value), super::rounded(value));
                assert!(exact.len() <= 24 && rounded.len() <= 16, "{exact} {rounded}");
                assert_eq!(exact.parse(), Ok(value));
            }
        }
        assert_eq!([0.0, 100.0, -0.25].map(super::exact), ["0", "100", "-0.25"]);
    }
}
