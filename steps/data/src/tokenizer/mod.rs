//! Text to token IDs and back.

mod chars;
mod hugging_face;
mod saved;
mod words;

use chars::Chars;
use engine_core::{Result, ResultExt};
pub use hugging_face::HuggingFaceTokenizer;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::path::Path;
use words::Words;

const PIECE_BYTES: usize = 1 << 18;

/// Turns text into token IDs and back. Clones are cheap.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tokenizer {
    #[serde(flatten)]
    rule: Rule,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Rule {
    Bytes,
    Chars(Chars),
    Words(Words),
    HuggingFace(HuggingFaceTokenizer),
}

impl Tokenizer {
    /// The name that Hugging Face gives the file.
    pub(crate) const FILE: &str = "tokenizer.json";

    /// Reads a Hugging Face `tokenizer.json`, or the folder in which transformers saved a tokenizer.
    pub fn from_file(path: &Path) -> Result<Self> {
        let read = match path.is_dir() {
            true => saved::read(path, None, false),
            false => HuggingFaceTokenizer::from_json(engine_formats::read_text(path, None)?),
        };
        read.map(Self::from).context(path.display())
    }

    /// One token for each byte of UTF-8.
    pub(crate) fn bytes() -> Self {
        Self { rule: Rule::Bytes }
    }

    /// One token for each character that `texts` have.
    pub(crate) fn chars<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        Self { rule: Rule::Chars(Chars::fit(texts)) }
    }

    /// One token for each of the `most` commonest words that `texts` have at least twice.
    pub(crate) fn words<'a>(texts: impl IntoIterator<Item = &'a str>, most: usize) -> Self {
        Self { rule: Rule::Words(Words::fit(texts, most)) }
    }

    /// This tokenizer, or for characters, one that has all those of `texts`.
    pub(crate) fn covering(self, texts: &[&str]) -> Self {
        if matches!(self.rule, Rule::Chars(_)) { Self::chars(texts.iter().copied()) } else { self }
    }

    /// What it is, if it is one of Hugging Face's.
    pub fn hugging_face(&self) -> Option<&HuggingFaceTokenizer> {
        if let Rule::HuggingFace(tokenizer) = &self.rule { Some(tokenizer) } else { None }
    }

    /// Whether both give the same tokens for running text, however they cut an example.
    pub(crate) fn splits_like(&self, other: &Self) -> bool {
        self.hugging_face().zip(other.hugging_face()).map_or_else(|| self == other, |(a, b)| a.splits_like(b))
    }

    /// The content of the `tokenizer.json` that must be stored with this tokenizer, if any.
    pub(crate) fn file(&self) -> Option<&str> {
        self.hugging_face()?.json().ok()
    }

    /// Completes a tokenizer that was deserialised, with its [`file`](Self::file) if it has one.
    pub(crate) fn with_file(self, read: impl FnOnce() -> Result<String>) -> Result<Self> {
        match self.rule {
            Rule::HuggingFace(stored) => stored.restore(read()?).map(Self::from),
            rule => Ok(Self { rule }),
        }
    }

    /// The number of token IDs.
    pub fn vocabulary(&self) -> usize {
        match &self.rule {
            Rule::Bytes => 256,
            Rule::Chars(chars) => chars.vocabulary(),
            Rule::Words(words) => words.vocabulary(),
            Rule::HuggingFace(tokenizer) => tokenizer.vocabulary(),
        }
    }

    /// The ID for characters that training never had. It has no text, and so must not be generated.
    pub fn unknown_character(&self) -> Option<u32> {
        if let Rule::Chars(chars) = &self.rule { chars.other() } else { None }
    }

    /// The tokens of running text, with no special tokens added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match &self.rule {
            Rule::Bytes => Ok(text.bytes().map(u32::from).collect()),
            Rule::Chars(chars) => chars.encode(text),
            Rule::Words(words) => Ok(words.encode(text)),
            Rule::HuggingFace(tokenizer) => tokenizer.encode(text),
        }
    }

    /// The tokens of a text that is to be continued, after any that the tokenizer puts at the start.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        match &self.rule {
            Rule::HuggingFace(tokenizer) => tokenizer.encode_prompt(text),
            Rule::Chars(chars) => chars.encode_prompt(text),
            _ => self.encode(text),
        }
    }

    /// Hands over the tokens of a long text piece by piece, encoded on all cores.
    pub(crate) fn encode_in_pieces(
        &self,
        text: &str,
        mut take: impl FnMut(Vec<u32>) -> Result<()> + Send,
    ) -> Result<()> {
        let is_whole = matches!(&self.rule, Rule::HuggingFace(tokenizer) if !tokenizer.cuts_at_spaces());
        let mut rest = text;
        let pieces = std::iter::from_fn(|| {
            // Pre-tokenizers start a new word at a space between two letters, so no token spans this cut.
            let is_gap = |around: &[u8]| {
                around[0].is_ascii_alphabetic() && around[1] == b' ' && around[2].is_ascii_alphabetic()
            };
            let end = match self.rule {
                Rule::Bytes | Rule::Chars(_) => Some(rest.ceil_char_boundary(PIECE_BYTES)),
                _ if is_whole => None,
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

    /// The tokens of each text as one example: with any special tokens, at least one and at most `limit`.
    pub(crate) fn encode_examples(&self, texts: &[Option<&str>], limit: usize) -> Result<Vec<Vec<u32>>> {
        let encode = |text: &Option<&str>| {
            let text = text.unwrap_or_default();
            let mut ids = match &self.rule {
                Rule::HuggingFace(tokenizer) => tokenizer.encode_example(text, limit)?,
                _ => self.encode(text)?,
            };
            ids.resize(ids.len().clamp(1, limit), self.vocabulary().saturating_sub(1) as u32);
            Ok(ids)
        };
        texts.par_iter().with_min_len(64).map(encode).collect::<Vec<_>>().into_iter().collect()
    }

    /// The text of some tokens. An ID outside the vocabulary is left out.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        match &self.rule {
            Rule::Bytes => {
                let bytes: Vec<_> = ids.iter().filter_map(|&id| u8::try_from(id).ok()).collect();
                Ok(String::from_utf8_lossy(&bytes).into())
            }
            Rule::Chars(chars) => Ok(chars.decode(ids)),
            Rule::Words(words) => Ok(words.decode(ids)),
            Rule::HuggingFace(tokenizer) => tokenizer.decode(ids),
        }
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Tokenizer of {} tokens", self.vocabulary())
    }
}
