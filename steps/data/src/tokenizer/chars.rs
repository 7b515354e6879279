//! One token for each character.

use engine_core::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Chars {
    /// Sorted.
    chars: Vec<char>,
    /// Whether the ID after the last stands for every other character.
    #[serde(default)]
    other: bool,
}

impl Chars {
    /// The characters that `texts` have.
    pub fn fit<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut seen = vec![false; char::MAX as usize + 1];
        texts.into_iter().flat_map(str::chars).for_each(|c| seen[c as usize] = true);
        let chars =
            seen.iter().zip(0..).filter(|(seen, _)| **seen).filter_map(|(_, code)| char::from_u32(code));
        Self { chars: chars.collect(), other: true }
    }

    pub fn vocabulary(&self) -> usize {
        self.chars.len() + usize::from(self.other)
    }

    /// The ID that stands for every other character.
    pub fn other(&self) -> Option<u32> {
        self.other.then_some(self.chars.len() as u32)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids: HashMap<char, u32> = self.chars.iter().copied().zip(0..).collect();
        let ascii: [Option<u32>; 128] = std::array::from_fn(|code| ids.get(&char::from(code as u8)).copied());
        let id = |c: char| ascii.get(c as usize).copied().unwrap_or_else(|| ids.get(&c).copied());
        let unknown = |c| Error::new(format!("the character {c:?} is not in the model's vocabulary"));
        let other = self.other();
        text.chars().map(|c| id(c).or(other).ok_or_else(|| unknown(c))).collect()
    }

    /// Refuses a character that the model could only guess at.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        Self { chars: self.chars.clone(), other: false }.encode(text)
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let known = ids.iter().filter(|&&id| (id as usize) < self.vocabulary());
        known.map(|&id| self.chars.get(id as usize).copied().unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}
