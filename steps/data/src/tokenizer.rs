//! Text to token IDs and back.

use engine_core::{Digest, Error, Result, ResultExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use tokenizers::{DecodeOptions, EncodeOptions, TruncationParams};

/// A vocabulary fitted on a text column has at most this many words.
const MAX_WORDS: usize = 30_000;
const PIECE_BYTES: usize = 1 << 18;

/// Turns text into token IDs and back. Clones are cheap.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokenizer {
    #[serde(flatten)]
    rule: Rule,
    /// A Hugging Face tokenizer is a file of its own, beside the JSON that names it.
    #[serde(skip)]
    file: Option<Arc<HuggingFace>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Rule {
    Bytes,
    /// Sorted.
    Chars {
        chars: Vec<char>,
    },
    /// Sorted and in lower case. The ID after the last stands for every other word.
    Words {
        words: Vec<String>,
    },
    HuggingFace {
        blake3: String,
        vocabulary: usize,
    },
}

struct HuggingFace {
    json: String,
    tokenizer: tokenizers::Tokenizer,
}

impl Tokenizer {
    /// The name that Hugging Face gives the file.
    pub(crate) const FILE: &str = "tokenizer.json";

    /// Reads a Hugging Face `tokenizer.json`, or the one in a folder.
    pub fn from_file(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(Self::FILE) } else { path.into() };
        Self::from_json(engine_formats::read_text(&path, None)?).context(path.display())
    }

    fn from_json(json: String) -> Result<Self> {
        let tokenizer = tokenizers::from_str(&json).map_err(Error::new).context("not a usable tokenizer")?;
        let vocabulary = tokenizer.get_vocab(true).map(|(_, id)| id as usize + 1).max().unwrap_or(0);
        let rule = Rule::HuggingFace { blake3: Digest::of(json.as_bytes()).to_string(), vocabulary };
        Ok(Self { rule, file: Some(Arc::new(HuggingFace { json, tokenizer })) })
    }

    /// One token for each byte of UTF-8.
    pub(crate) fn bytes() -> Self {
        Self { rule: Rule::Bytes, file: None }
    }

    /// One token for each character that `texts` have.
    pub(crate) fn chars<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut seen = vec![false; char::MAX as usize + 1];
        texts.into_iter().flat_map(str::chars).for_each(|c| seen[c as usize] = true);
        let chars =
            seen.iter().zip(0..).filter(|(seen, _)| **seen).filter_map(|(_, code)| char::from_u32(code));
        Self { rule: Rule::Chars { chars: chars.collect() }, file: None }
    }

    /// One token for each of the commonest words that `texts` have at least twice.
    pub(crate) fn words<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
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
        Self { rule: Rule::Words { words }, file: None }
    }

    /// This tokenizer, or for characters, one that has all those of `texts`.
    pub(crate) fn covering(self, texts: &[&str]) -> Self {
        if matches!(self.rule, Rule::Chars { .. }) { Self::chars(texts.iter().copied()) } else { self }
    }

    /// The content of the `tokenizer.json` that must be stored with this tokenizer, if any.
    pub(crate) fn file(&self) -> Option<&str> {
        self.file.as_ref().map(|file| file.json.as_str())
    }

    /// Completes a tokenizer that was deserialised, with its [`file`](Self::file) if it has one.
    pub(crate) fn with_file(self, read: impl FnOnce() -> Result<String>) -> Result<Self> {
        if !matches!(self.rule, Rule::HuggingFace { .. }) {
            return Ok(self);
        }
        let loaded = Self::from_json(read()?)?;
        if loaded == self {
            Ok(loaded)
        } else {
            Err(Error::new(format!("{} is not the one that was stored", Self::FILE)))
        }
    }

    /// The number of token IDs.
    pub fn vocabulary(&self) -> usize {
        match &self.rule {
            Rule::Bytes => 256,
            Rule::Chars { chars } => chars.len(),
            Rule::Words { words } => words.len() + 1,
            Rule::HuggingFace { vocabulary, .. } => *vocabulary,
        }
    }

    /// The tokens of running text, with no special tokens added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match &self.rule {
            Rule::Bytes => Ok(text.bytes().map(u32::from).collect()),
            Rule::Chars { chars } => {
                let ids: HashMap<char, u32> = chars.iter().copied().zip(0..).collect();
                let ascii: [Option<u32>; 128] =
                    std::array::from_fn(|code| ids.get(&char::from(code as u8)).copied());
                let id = |c: char| ascii.get(c as usize).copied().unwrap_or_else(|| ids.get(&c).copied());
                let unknown = |c| Error::new(format!("the character {c:?} is not in the model's vocabulary"));
                text.chars().map(|c| id(c).ok_or_else(|| unknown(c))).collect()
            }
            Rule::Words { words } => {
                let id = |word| {
                    words.binary_search_by(|known| known.as_str().cmp(word)).unwrap_or(words.len()) as u32
                };
                Ok(split_words(&text.to_lowercase()).map(id).collect())
            }
            Rule::HuggingFace { .. } => {
                self.encode_with(text, EncodeOptions::no_specials().without_truncation())
            }
        }
    }

    /// The tokens of a text that is to be continued, after any that the tokenizer puts at the start.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        match self.rule {
            Rule::HuggingFace { .. } => {
                let (plain, mut marked) = (
                    self.encode(text)?,
                    self.encode_with(text, EncodeOptions::default().without_truncation())?,
                );
                // An end token would tell the model that the text is over.
                let start = (0..=marked.len()).find(|&start| marked[start..].starts_with(&plain));
                marked.truncate(start.filter(|_| !plain.is_empty()).map_or(1, |start| start + plain.len()));
                Ok(marked)
            }
            _ => self.encode(text),
        }
    }

    /// Hands over the tokens of a long text piece by piece, encoded on all cores.
    pub(crate) fn encode_in_pieces(
        &self,
        text: &str,
        mut take: impl FnMut(Vec<u32>) -> Result<()> + Send,
    ) -> Result<()> {
        let (mut rest, cuts_at_spaces) = (text, self.cuts_at_spaces());
        let pieces = std::iter::from_fn(|| {
            // Pre-tokenizers start a new word at a space between two letters, so no token spans this cut.
            let is_gap = |around: &[u8]| {
                around[0].is_ascii_alphabetic() && around[1] == b' ' && around[2].is_ascii_alphabetic()
            };
            let end = match self.rule {
                Rule::Bytes | Rule::Chars { .. } => Some(rest.ceil_char_boundary(PIECE_BYTES)),
                _ if !cuts_at_spaces => None,
                _ => {
                    let gap = rest
                        .as_bytes()
                        .get(PIECE_BYTES..)
                        .and_then(|after| after.windows(3).position(is_gap));
                    gap.map(|gap| PIECE_BYTES + gap + 1)
                }
            };
            let piece;
            (piece, rest) = rest.split_at(end.unwrap_or(rest.len()));
            Some(piece).filter(|piece| !piece.is_empty())
        });
        engine_formats::map_in_order(pieces, 4, |piece| self.encode(piece), |ids| take(ids?))
    }

    /// Some tokenizers put a mark before each text, and so must be given it whole.
    fn cuts_at_spaces(&self) -> bool {
        let encode = |text| self.encode(text).unwrap_or_default();
        self.file.is_none() || encode("one of the") == [encode("one of"), encode(" the")].concat()
    }

    /// The tokens of each text as one example: with any special tokens, at least one and at most `limit`.
    pub(crate) fn encode_examples(&self, texts: &[Option<&str>], limit: usize) -> Result<Vec<Vec<u32>>> {
        let encode = |text: &Option<&str>| {
            let text = text.unwrap_or_default();
            let mut ids = match self.rule {
                Rule::HuggingFace { .. } => self.encode_with(
                    text,
                    EncodeOptions::default().with_truncation(TruncationParams::new(limit)),
                )?,
                _ => self.encode(text)?,
            };
            ids.resize(ids.len().clamp(1, limit), self.vocabulary().saturating_sub(1) as u32);
            Ok(ids)
        };
        texts.par_iter().with_min_len(64).map(encode).collect::<Vec<_>>().into_iter().collect()
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let encodings =
            self.hugging_face()?.encode(text, &options.without_padding()).wait().map_err(Error::new)?;
        Ok(encodings.first().map_or(Vec::new(), |encoding| encoding.ids().into()))
    }

    /// The text of some tokens. An ID outside the vocabulary is left out.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        Ok(match &self.rule {
            Rule::Bytes => String::from_utf8_lossy(
                &ids.iter().filter_map(|&id| u8::try_from(id).ok()).collect::<Vec<_>>(),
            )
            .into(),
            Rule::Chars { chars } => ids.iter().filter_map(|&id| chars.get(id as usize)).collect(),
            Rule::Words { words } => ids
                .iter()
                .filter_map(|&id| words.get(id as usize).map(String::as_str))
                .collect::<Vec<_>>()
                .join(" "),
            Rule::HuggingFace { .. } => {
                self.hugging_face()?.decode(ids, &DecodeOptions::keep_specials()).map_err(Error::new)?
            }
        })
    }

    fn hugging_face(&self) -> Result<&tokenizers::Tokenizer> {
        let unloaded = || Error::new(format!("{} was not loaded; use `Preprocessing::load`", Self::FILE));
        self.file.as_ref().map(|file| &file.tokenizer).ok_or_else(unloaded)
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

impl PartialEq for Tokenizer {
    fn eq(&self, other: &Self) -> bool {
        self.rule == other.rule
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Tokenizer of {} tokens", self.vocabulary())
    }
}
