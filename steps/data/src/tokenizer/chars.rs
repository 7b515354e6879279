//! One token for each character.

use engine_core::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Chars {
    /// Sorted.
    chars: Vec<char>,
}

impl Chars {
    /// The characters that `texts` have.
    pub fn fit<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut seen = vec![false; char::MAX as usize + 1];
        texts.into_iter().flat_map(str::chars).for_each(|c| seen[c as usize] = true);
        let chars =
            seen.iter().zip(0..).filter(|(seen, _)| **seen).filter_map(|(_, code)| char::from_u32(code));
        Self { chars: chars.collect() }
    }

    pub fn vocabulary(&self) -> usize {
        self.chars.len()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids: HashMap<char, u32> = self.chars.iter().copied().zip(0..).collect();
        let ascii: [Option<u32>; 128] = std::array::from_fn(|code| ids.get(&char::from(code as u8)).copied());
        let id = |c: char| ascii.get(c as usize).copied().unwrap_or_else(|| ids.get(&c).copied());
        let unknown = |c| Error::new(format!("the character {c:?} is not in the model's vocabulary"));
        text.chars().map(|c| id(c).ok_or_else(|| unknown(c))).collect()
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        ids.iter().filter_map(|&id| self.chars.get(id as usize)).collect()
    }
}
