//! The JSON files that steps leave in their results.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::{Files, Kind};

/// The kind of result that scores a model in its `metrics.json`. It goes wherever [`Files`] do.
pub enum Scores {}

impl Kind for Scores {
    const NAME: &str = Files::NAME;
    type Facts = ScoreFacts;
}

/// What a scoring step's config tells before it runs.
pub struct ScoreFacts {
    /// Whether it scores the test split only because it names no other.
    pub is_test_by_default: bool,
}

/// The numbers at the top level of a result's `metrics.json`, if it has a readable one.
pub fn read_metrics(result: &Path) -> Option<BTreeMap<String, f64>> {
    parse_metrics(&std::fs::read(result.join("metrics.json")).ok()?)
}

pub(crate) fn parse_metrics(bytes: &[u8]) -> Option<BTreeMap<String, f64>> {
    let metrics = parse_result_json(str::from_utf8(bytes).ok()?).ok()?;
    Some(
        metrics
            .as_object()?
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.as_f64()?)))
            .collect(),
    )
}

/// Parses JSON that a step wrote. Python's bare `NaN` and `Infinity` are read as null.
pub fn parse_result_json(text: &str) -> serde_json::Result<Value> {
    let (mut in_string, mut is_escaped) = (false, false);
    let quote = |c: char| {
        let is_quote = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_quote
    };
    let pieces = text.split(quote).map(|piece| {
        let words: &[&str] = if in_string { &[] } else { &["NaN", "-Infinity", "Infinity"] };
        in_string = !in_string;
        words.iter().fold(piece.to_owned(), |piece, word| piece.replace(word, "null"))
    });
    serde_json::from_str(&pieces.collect::<Vec<_>>().join("\""))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_bare_words_become_null() {
        let parsed = super::parse_result_json(r#"{"a\"NaN\\": [NaN, -Infinity], "Infinity": 1}"#).unwrap();
        assert_eq!(parsed, serde_json::json!({"a\"NaN\\": [null, null], "Infinity": 1}));
    }
}
