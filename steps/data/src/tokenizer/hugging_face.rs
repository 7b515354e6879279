//! A tokenizer of Hugging Face's `tokenizers` library.

use super::Tokenizer;
use engine_core::{Digest, Error, Result, ResultExt};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tokenizers::{DecodeOptions, EncodeOptions, TruncationParams};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HuggingFace {
    blake3: String,
    vocabulary: usize,
    /// It is a file of its own, beside the JSON that names it.
    #[serde(skip)]
    file: Option<Arc<File>>,
}

struct File {
    json: String,
    tokenizer: tokenizers::Tokenizer,
}

impl HuggingFace {
    pub fn from_json(json: String) -> Result<Self> {
        let tokenizer = tokenizers::from_str(&json).map_err(Error::new).context("not a usable tokenizer")?;
        let vocabulary = tokenizer.get_vocab(true).map(|(_, id)| id as usize + 1).max().unwrap_or(0);
        let blake3 = Digest::of(json.as_bytes()).to_string();
        Ok(Self { blake3, vocabulary, file: Some(Arc::new(File { json, tokenizer })) })
    }

    pub fn json(&self) -> Option<&str> {
        self.file.as_ref().map(|file| file.json.as_str())
    }

    /// Completes a tokenizer that was deserialised.
    pub fn with_json(self, json: String) -> Result<Self> {
        let loaded = Self::from_json(json)?;
        if loaded == self {
            Ok(loaded)
        } else {
            Err(Error::new(format!("{} is not the one that was stored", Tokenizer::FILE)))
        }
    }

    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::no_specials().without_truncation())
    }

    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let plain = self.encode(text)?;
        let mut marked = self.encode_with(text, EncodeOptions::default().without_truncation())?;
        // An end token would tell the model that the text is over.
        let start = (0..=marked.len()).find(|&start| marked[start..].starts_with(&plain));
        marked.truncate(start.filter(|_| !plain.is_empty()).map_or(1, |start| start + plain.len()));
        Ok(marked)
    }

    pub fn encode_example(&self, text: &str, limit: usize) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::default().with_truncation(TruncationParams::new(limit)))
    }

    /// Some tokenizers put a mark before each text, and so must be given it whole.
    pub fn cuts_at_spaces(&self) -> bool {
        let encode = |text| self.encode(text).unwrap_or_default();
        encode("one of the") == [encode("one of"), encode(" the")].concat()
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.loaded()?.decode(ids, &DecodeOptions::keep_specials()).map_err(Error::new)
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let encodings = self.loaded()?.encode(text, &options.without_padding()).wait().map_err(Error::new)?;
        Ok(encodings.first().map_or(Vec::new(), |encoding| encoding.ids().into()))
    }

    fn loaded(&self) -> Result<&tokenizers::Tokenizer> {
        let unloaded =
            || Error::new(format!("{} was not loaded; use `Preprocessing::load`", Tokenizer::FILE));
        self.file.as_ref().map(|file| &file.tokenizer).ok_or_else(unloaded)
    }
}

impl PartialEq for HuggingFace {
    fn eq(&self, other: &Self) -> bool {
        (&self.blake3, self.vocabulary) == (&other.blake3, other.vocabulary)
    }
}
