//! Wording that several messages share.

/// The first few names in backticks, and how many more there are.
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    engine_core::first_names(names, 10)
}

/// The ends of a range, to a few more digits than tell them apart.
pub(crate) fn range([low, high]: [f64; 2]) -> String {
    let spread = (high - low) / low.abs().max(high.abs());
    let digits = if spread > 0.0 { 4 + (-libm::log10(spread)) as usize } else { 15 };
    let [low, high] = [low, high].map(|end| format!("{end:.digits$e}").parse().unwrap_or(end));
    format!("{low} to {high}")
}

pub(crate) const UNCLIPPED: &str =
    r#"if they are real, train with `preprocessing.scaling` set to "standard""#;
