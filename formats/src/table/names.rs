//! Column names, matched as people mean them.

use crate::compose_accents;
use std::collections::HashMap;

/// What is left of a name without its letter case, spaces, dashes and underscores.
pub(super) fn letters(name: &str) -> String {
    compose_accents(name).replace([' ', '_', '-'], "").to_lowercase()
}

/// Whether two column names are the same but for letter case, spaces, dashes and underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    letters(a) == letters(b)
}

/// Finds columns by name, in a time that does not grow with their number.
#[derive(Debug, Default)]
pub struct NameIndex {
    exact: HashMap<String, usize>,
    /// `None` where several names have these letters.
    alike: HashMap<String, Option<usize>>,
}

impl NameIndex {
    /// Indexes names by their position.
    pub fn new(names: &[impl AsRef<str>]) -> Self {
        let mut index = Self::default();
        for (position, name) in names.iter().map(AsRef::as_ref).enumerate() {
            index.exact.entry(name.into()).or_insert(position);
            index.alike.entry(letters(name)).and_modify(|only| *only = None).or_insert(Some(position));
        }
        index
    }

    /// The position of an exact match, else of the only name that is the [`same_name`].
    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(name).copied().or_else(|| *self.alike.get(&letters(name))?)
    }
}
