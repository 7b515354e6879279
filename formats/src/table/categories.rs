//! The different values of a column, numbered in the order in which the file first has them.

use crate::compose_accents;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

/// Beyond this, most names occur once, and remembering their spellings would only take memory.
const MOST_SHORT_NAMES: usize = 1 << 18;

/// A name of up to 15 bytes, which is hashed and compared as two numbers: its length, zeros, and its bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ShortName(u64, u64);

impl ShortName {
    #[inline]
    pub fn of(name: &str) -> Option<Self> {
        let (bytes, length) = (name.as_bytes(), name.len() as u64);
        match (bytes.first_chunk(), bytes.last_chunk()) {
            _ if length > 15 => None,
            (Some(&first), Some(&last)) => {
                let front = u64::from_le_bytes(first).unbounded_shl(8 * (16 - length as u32));
                Some(Self(front | length, u64::from_le_bytes(last)))
            }
            _ => Some(Self(length, bytes.iter().fold(0, |last, &byte| last >> 8 | u64::from(byte) << 56))),
        }
    }

    /// That of `bytes[name]`, without a copy. It declines a name that ends in the first 16 bytes.
    #[inline]
    pub fn within(bytes: &[u8], name: Range<usize>) -> Option<Self> {
        const LAST_BYTES: [u128; 16] = {
            let (mut masks, mut count) = ([0; 16], 1);
            while count < 16 {
                masks[count] = u128::MAX << (8 * (16 - count));
                count += 1;
            }
            masks
        };
        let length = name.end.wrapping_sub(name.start);
        let kept = u128::from_le_bytes(*bytes.get(..name.end)?.last_chunk()?) & LAST_BYTES.get(length)?;
        Some(Self(kept as u64 | length as u64, (kept >> 64) as u64))
    }
}

/// The order of the set is that of insertion, so hashing decides nothing.
#[derive(Default)]
pub(super) struct Categories {
    names: IndexSet<Box<str>, RandomState>,
    spellings: HashMap<ShortName, u32, RandomState>,
    /// The numbers of false and true, which each program writes in a letter case of its own.
    truths: [Option<usize>; 2],
    /// Whether names are reduced to their [`plain_spelling`].
    merges_spellings: bool,
}

impl Categories {
    pub fn new(merges_spellings: bool) -> Self {
        Self { merges_spellings, ..Self::default() }
    }

    /// The number of a cell that is spelled exactly like one that was added.
    #[inline]
    pub fn find_short(&self, spelling: ShortName) -> Option<f64> {
        self.spellings.get(&spelling).map(|&number| number.into())
    }

    /// The number of a name. It may decline one that [`add`](Self::add) knows in another spelling.
    pub fn find(&self, name: &str) -> Option<f64> {
        let short = ShortName::of(name).and_then(|short| self.find_short(short));
        short.or_else(|| Some(self.names.get_index_of(name)? as f64))
    }

    pub fn add(&mut self, spelling: &str) -> usize {
        let name = canonical(spelling);
        let name = if self.merges_spellings { plain_spelling(&name).into() } else { name };
        let mut insert = || self.names.insert_full((*name).into()).0;
        let number = match ["false", "true"].iter().position(|truth| name.eq_ignore_ascii_case(truth)) {
            Some(truth) => *self.truths[truth].get_or_insert_with(insert),
            None => insert(),
        };
        // In a file, the same bytes with a doubled quote may spell another name.
        if self.names.len() < MOST_SHORT_NAMES && !spelling.contains('"') {
            self.spellings.extend(ShortName::of(spelling).map(|short| (short, number as u32)));
        }
        number
    }

    pub fn name(&self, number: usize) -> &str {
        &self.names[number]
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }
}

/// One spelling for a category: accents composed, spaces plain, no invisible ends, and `1.0`, as pandas
/// writes 1 beside gaps, as `1`.
fn canonical(name: &str) -> Cow<'_, str> {
    match name.strip_suffix(".0") {
        Some(whole) if whole.parse::<i64>().is_ok() => whole.into(),
        _ if name.is_ascii() => name.into(),
        _ if name.contains(['\u{a0}', '\u{200b}', '\u{feff}']) => compose_accents(name)
            .replace('\u{a0}', " ")
            .trim_matches(['\u{200b}', '\u{feff}'])
            .to_owned()
            .into(),
        _ => compose_accents(name),
    }
}

/// A name in lower case and ordinary width, without a final full stop.
pub fn plain_spelling(name: &str) -> String {
    // East Asian keyboards type a full-width twin of each ASCII character.
    let narrow = |c: char| {
        if ('\u{ff01}'..='\u{ff5e}').contains(&c) { char::from((c as u32 - 0xfee0) as u8) } else { c }
    };
    let name = String::from_iter(name.chars().map(narrow));
    Some(name.trim_end_matches('.')).filter(|bare| !bare.is_empty()).unwrap_or(&name).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_the_same_alone_and_within_a_text() {
        let text = "abcdefghijklmnopqrstuvwxyz";
        for start in 0..=text.len() {
            let alone = ShortName::of(&text[start..]);
            assert!(alone == ShortName::within(text.as_bytes(), start..text.len()));
            assert_eq!(alone.is_some(), text.len() - start < 16);
        }
    }
}
