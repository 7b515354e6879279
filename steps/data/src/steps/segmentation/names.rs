//! Patterns of file names, and the two by which an image's name and its mask's differ.

use engine_formats::image::is_image;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A file's path within its folder, with and without its extension.
pub(super) struct Name {
    pub whole: String,
    pub stem: String,
}

/// A name in which each `*` stands for text that an image and its mask have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Pattern(pub String);

impl Pattern {
    pub(super) fn any() -> Self {
        Self("*".into())
    }

    /// What the stars stand for in a name that fits. The extension counts only if the pattern has one.
    pub(super) fn key(&self, name: &Name) -> Option<String> {
        let name = if is_image(self.0.as_ref()) { &name.whole } else { &name.stem };
        let mut pieces = self.0.split('*');
        let rest = name.strip_prefix(pieces.next()?)?;
        let Some(last) = pieces.next_back() else { return rest.is_empty().then(String::new) };
        let (mut rest, mut key) = (rest.strip_suffix(last)?, String::new());
        for piece in pieces {
            let (before, after) = rest.split_once(piece)?;
            key += before;
            rest = after;
        }
        Some(key + rest)
    }

    fn add_star(&mut self) {
        if !self.0.ends_with('*') {
            self.0.push('*');
        }
    }
}

/// A name whose numbers have no zeros before them.
pub(super) fn unpadded(name: &str) -> String {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let zeros = |run: &[u8]| run[..run.len() - 1].iter().take_while(|&&byte| byte == b'0').count();
    String::from_utf8_lossy(&Vec::from_iter(runs.flat_map(|run| &run[zeros(run)..]).copied())).into()
}

/// Whether a name has one of the words by which datasets mark their masks.
pub(crate) fn names_masks(name: &str) -> bool {
    let name = name.to_lowercase();
    ["mask", "seg", "label", "annot", "truth", "trimap", "manual"].iter().any(|part| name.contains(part))
        || name.split(|c: char| !c.is_alphabetic()).any(|word| word.starts_with("gt") || word == "ann")
}

/// A name, cut into runs of letters and runs of digits.
pub(super) struct Words<'a> {
    name: &'a str,
    words: Vec<Range<usize>>,
}

impl<'a> Words<'a> {
    pub fn of(name: &'a str) -> Self {
        let mut words: Vec<Range<usize>> = Vec::new();
        for (at, c) in name.char_indices().filter(|(_, c)| c.is_alphanumeric()) {
            let is_alike =
                |word: &Range<usize>| name[word.clone()].starts_with(char::is_numeric) == c.is_numeric();
            match words.last_mut() {
                Some(word) if word.end == at && is_alike(word) => word.end += c.len_utf8(),
                _ => words.push(at..at + c.len_utf8()),
            }
        }
        Self { name, words }
    }

    /// A number is the same with or without zeros before it.
    fn word(&self, index: usize) -> &str {
        self.name[self.words[index].clone()].trim_start_matches('0')
    }

    /// The places, here and in `other`, of the longest sequence of words that both have.
    pub fn shared(&self, other: &Words) -> Vec<[Range<usize>; 2]> {
        let (rows, columns) = (self.words.len(), other.words.len());
        let same = |a: usize, b: usize| self.word(a) == other.word(b);
        // How many words the two have in common from each pair of places on.
        let (mut ahead, at) =
            (vec![0u16; (rows + 1) * (columns + 1)], |a: usize, b: usize| a * (columns + 1) + b);
        for a in (0..rows).rev() {
            for b in (0..columns).rev() {
                ahead[at(a, b)] = if same(a, b) {
                    ahead[at(a + 1, b + 1)] + 1
                } else {
                    ahead[at(a + 1, b)].max(ahead[at(a, b + 1)])
                };
            }
        }
        let (mut a, mut b, mut shared) = (0, 0, Vec::new());
        while a < rows && b < columns {
            if same(a, b) {
                shared.push([self.words[a].clone(), other.words[b].clone()]);
                (a, b) = (a + 1, b + 1);
            } else if ahead[at(a + 1, b)] > ahead[at(a, b + 1)] {
                a += 1;
            } else {
                b += 1;
            }
        }
        shared
    }

    /// The pattern of each name, with stars for what they share. There are none if a number of one stands in
    /// place of a number of the other and nothing else differs, as those are two examples of one kind.
    pub fn patterns(&self, other: &Words) -> Option<[Pattern; 2]> {
        let (names, mut ends) = ([self.name, other.name], [0, 0]);
        let mut patterns = [String::new(), String::new()].map(Pattern);
        for words in self.shared(other).into_iter().chain([names.map(|name| name.len()..name.len())]) {
            let gaps = [0, 1].map(|side| &names[side][ends[side]..words[side].start]);
            // Punctuation that both have here is shared too.
            let shorter = gaps[usize::from(gaps[1].len() < gaps[0].len())];
            let is_shared = !shorter.is_empty() && gaps.iter().all(|gap| gap.starts_with(shorter));
            let skipped =
                if is_shared && !shorter.contains(char::is_alphanumeric) { shorter.len() } else { 0 };
            for side in 0..2 {
                if skipped > 0 {
                    patterns[side].add_star();
                }
                patterns[side].0 += &gaps[side][skipped..];
                if !words[side].is_empty() {
                    patterns[side].add_star();
                }
                ends[side] = words[side].end;
            }
        }
        let [letters, others] = [0, 1].map(|side| patterns[side].0.replace(|c: char| !c.is_alphabetic(), ""));
        let are_numbered = patterns.iter().all(|pattern| pattern.0.contains(char::is_numeric));
        (!are_numbered || letters != others).then_some(patterns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_names_give_patterns_that_bring_both_to_one_key() {
        for (names, expected) in [
            (["f001", "f001_L"], "* *_L"),
            (["12_sat", "12_mask"], "*_sat *_mask"),
            (["ulm/ulm_3_leftImg8bit", "ulm/ulm_3_gtFine_labelIds"], "*_leftImg8bit *_gtFine_labelIds"),
            (["a/image_7", "a/mask_7"], "*/image_* */mask_*"),
            (["um_000004", "um_road_000004"], "* *road_*"),
            (["benign (1)", "benign (1)_mask"], "* *_mask"),
            (["t012", "man_seg012"], "t* man_seg*"),
            (["case_7_0000", "case_7"], "*_0000 *"),
            (["猫3_原图", "猫3_标注"], "*_原图 *_标注"),
        ] {
            let patterns = Words::of(names[0]).patterns(&Words::of(names[1])).unwrap();
            assert_eq!(format!("{} {}", patterns[0].0, patterns[1].0), expected);
            let keys = [0, 1]
                .map(|side| patterns[side].key(&Name { whole: String::new(), stem: names[side].into() }));
            assert!(keys[0].is_some() && keys[0] == keys[1], "{keys:?}");
        }
        assert_eq!(Words::of("tile_1").patterns(&Words::of("tile_10")), None);
    }
}
