//! One token for each common word.

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup, LineBreak, Script};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Words {
    /// Sorted and in lower case. The ID after the last stands for every other word.
    words: Vec<String>,
    #[serde(default)]
    splitting: Splitting,
}

/// How a text is cut into words.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Splitting {
    /// Runs of letters and digits, and each other visible character alone. A model that names none has this.
    #[default]
    Runs,
    /// The same after NFKC, but a letter keeps its marks, and scripts without spaces are cut as [`Class`] says.
    ByScript,
}

impl Words {
    /// The `most` commonest words that `texts` have at least twice.
    pub fn fit<'a>(texts: impl IntoIterator<Item = &'a str>, most: usize) -> Self {
        let (mut counts, splitting) = (BTreeMap::<String, usize>::new(), Splitting::ByScript);
        for text in texts {
            splitting.each_word(text, |word| match counts.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(counts.insert(word.into(), 1)),
            });
        }
        let mut common: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 1).collect();
        common.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut words: Vec<_> = common.into_iter().take(most).map(|(word, _)| word).collect();
        words.sort();
        Self { words, splitting }
    }

    pub fn vocabulary(&self) -> usize {
        self.words.len() + 1
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        let (words, mut ids) = (&self.words, Vec::new());
        self.splitting.each_word(text, |word| {
            ids.push(words.binary_search_by(|known| known.as_str().cmp(word)).unwrap_or(words.len()) as u32)
        });
        ids
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let words = ids.iter().filter_map(|&id| self.words.get(id as usize).map(String::as_str));
        words.collect::<Vec<_>>().join(" ")
    }
}

impl super::Tokenizer {
    /// About how many words a text has, in any script.
    pub fn count_words(text: &str) -> usize {
        let quarters = |c| match Class::of(c) {
            Class::Ideograph => 2,
            Class::Unspaced => 1,
            Class::Letter | Class::Mark | Class::Other => 0,
        };
        text.split_whitespace().map(|piece| (piece.chars().map(quarters).sum::<usize>() / 4).max(1)).sum()
    }
}

impl Splitting {
    fn each_word(self, text: &str, mut take: impl FnMut(&str)) {
        if self == Self::Runs || text.is_ascii() {
            return split_runs(&text.to_lowercase()).for_each(take);
        }
        let text = ComposingNormalizerBorrowed::new_nfkc().normalize(text).to_lowercase();
        for piece in text.split_whitespace() {
            // Where each character starts that is not a mark on the one before.
            let classes = piece.char_indices().map(|(start, c)| (start, Class::of(c)));
            let letters =
                Vec::from_iter(classes.filter(|&(start, class)| start == 0 || class != Class::Mark));
            let start = |letter: usize| letters.get(letter).map_or(piece.len(), |&(start, _)| start);
            let mut first = 0;
            for run in letters.chunk_by(|a, b| a.1 == b.1) {
                let size = match run[0].1 {
                    Class::Letter => run.len(),
                    Class::Unspaced => run.len().min(2),
                    Class::Ideograph | Class::Mark | Class::Other => 1,
                };
                (first..=first + run.len() - size).for_each(|at| take(&piece[start(at)..start(at + size)]));
                first += run.len();
            }
        }
    }
}

fn split_runs(text: &str) -> impl Iterator<Item = &str> {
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

/// A character's part in a word. Cutting unspaced scripts this way needs no dictionary, and is what search engines do.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// A letter or digit of a script with spaces. A run of them is a word.
    Letter,
    /// A Chinese character, which has a meaning by itself and so is a token.
    Ideograph,
    /// Kana, or a letter of Thai, Lao, Khmer, Burmese and their like. Each two neighbours are a token.
    Unspaced,
    /// An accent, a vowel sign or a joiner, which belongs to the character before it.
    Mark,
    Other,
}

impl Class {
    fn of(c: char) -> Self {
        if c.is_ascii() {
            return if c.is_ascii_alphanumeric() { Self::Letter } else { Self::Other };
        }
        let category = CodePointMapData::<GeneralCategory>::new().get(c);
        if GeneralCategoryGroup::Mark.contains(category) || matches!(c, '\u{200c}' | '\u{200d}') {
            return Self::Mark;
        }
        if !GeneralCategoryGroup::Letter.union(GeneralCategoryGroup::Number).contains(category) {
            return Self::Other;
        }
        match (CodePointMapData::<Script>::new().get(c), CodePointMapData::<LineBreak>::new().get(c)) {
            (Script::Han, _) => Self::Ideograph,
            (
                _,
                LineBreak::Ideographic | LineBreak::ConditionalJapaneseStarter | LineBreak::ComplexContext,
            ) => Self::Unspaced,
            _ => Self::Letter,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tokenizer;

    fn split(text: &str) -> String {
        let mut words = Vec::new();
        Splitting::ByScript.each_word(text, |word| words.push(word.to_owned()));
        words.join("|")
    }

    #[test]
    fn each_script_is_cut_in_its_own_way() {
        assert_eq!(split("Très bien, l'été!"), "très|bien|,|l|'|été|!");
        assert_eq!(split("iPhone15很好用。"), "iphone15|很|好|用|。");
        assert_eq!(split("ラーメンが好き"), "ラー|ーメ|メン|ンが|好|き");
        assert_eq!(split("อร่อย"), "อร่|ร่อ|อย");
        assert_eq!(split("अच्छी फ़िल्म।"), "अच्छी|फ\u{93c}िल्म|।");
        assert_eq!(split("می\u{200c}خواهم 좋은 영화"), "می\u{200c}خواهم|좋은|영화");
        assert_eq!(split("\u{301}a 👍👍"), "\u{301}|a|👍|👍");
    }

    #[test]
    fn other_encodings_of_a_word_are_that_word() {
        assert_eq!(split("cafe\u{301} ＡＢＣ ｶﾞｽ"), split("café abc ガス"));
    }

    #[test]
    fn a_stored_vocabulary_keeps_the_splitting_that_it_was_fitted_with() {
        let stored: Words = serde_json::from_str(r#"{"words": ["。", "很好"]}"#).unwrap();
        assert_eq!(stored.encode("很好。好"), [1, 0, 2]);
    }

    #[test]
    fn sentences_without_spaces_have_many_words_and_names_have_few() {
        let texts = ["a b  c", "这家餐厅的菜非常好吃，服务也很好", "王小明", "วันนี้อาหารร้านนี้อร่อยมากและบริการดี"];
        assert_eq!(texts.map(Tokenizer::count_words), [3, 7, 1, 7]);
    }
}
