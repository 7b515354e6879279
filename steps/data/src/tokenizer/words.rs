//! One token for each common word.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A vocabulary fitted on a text column has at most this many words.
const MAX_WORDS: usize = 30_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Words {
    /// Sorted and in lower case. The ID after the last stands for every other word.
    words: Vec<String>,
}

impl Words {
    /// The commonest words that `texts` have at least twice.
    pub fn fit<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut counts = BTreeMap::<String, usize>::new();
        for text in texts {
            for word in split_words(&text.to_lowercase()) {
                match counts.get_mut(word) {
                    Some(count) => *count += 1,
                    None => drop(counts.insert(word.into(), 1)),
                }
            }
        }
        let mut common: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 1).collect();
        common.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut words: Vec<_> = common.into_iter().take(MAX_WORDS).map(|(word, _)| word).collect();
        words.sort();
        Self { words }
    }

    pub fn vocabulary(&self) -> usize {
        self.words.len() + 1
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        let words = &self.words;
        let id =
            |word| words.binary_search_by(|known| known.as_str().cmp(word)).unwrap_or(words.len()) as u32;
        split_words(&text.to_lowercase()).map(id).collect()
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let words = ids.iter().filter_map(|&id| self.words.get(id as usize).map(String::as_str));
        words.collect::<Vec<_>>().join(" ")
    }
}

/// Runs of letters and digits, and each other visible character alone.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let first = rest.chars().next()?;
        let run = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len());
        let word;
        (word, rest) = rest.split_at(run.max(first.len_utf8()));
        Some(word)
    })
}
