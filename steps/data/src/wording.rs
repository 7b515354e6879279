//! Wording that several messages share.

/// The first few names in backticks, and how many more there are.
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    engine_core::first_names(names, 10)
}
