//! A tokenizer of Hugging Face's `tokenizers` library.

use super::{Rule, Tokenizer, saved};
use engine_core::{Digest, Error, Result, ResultExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use tokenizers::{DecodeOptions, EncodeOptions, TruncationDirection, TruncationParams};

/// What `clean_up_tokenization_spaces` joins to the word before it, in the order of transformers.
const CLEAN_UPS: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

/// A `tokenizer.json`, and the settings with which transformers calls it.
#[derive(Clone, Serialize, Deserialize)]
pub struct HuggingFaceTokenizer {
    blake3: String,
    vocabulary: usize,
    /// Whether a long example loses its start, and not its end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncates_left: bool,
    /// Whether the name of a special token in a text is read as any other text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub splits_special_tokens: bool,
    /// The token that is dropped from the end of an example, as a decoder's head reads the last one before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding: Option<u32>,
    /// What else a checkpoint said about its text, by the name of the file. It changes no token.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    companions: BTreeMap<String, Value>,
    /// It is a file of its own, beside the JSON that names it.
    #[serde(skip)]
    file: Option<Arc<File>>,
}

struct File {
    json: String,
    tokenizer: tokenizers::Tokenizer,
}

impl HuggingFaceTokenizer {
    /// All that decides a text's tokens.
    pub(crate) fn rules(&self) -> (&str, [bool; 2], Option<u32>) {
        (&self.blake3, [self.truncates_left, self.splits_special_tokens], self.padding)
    }

    /// The file in which transformers keeps a tokenizer's settings.
    pub const CONFIG: &str = "tokenizer_config.json";
    /// The folder in which it keeps the chat templates that have a name.
    pub const CHAT_TEMPLATES: &str = "additional_chat_templates";

    /// The tokenizer that `AutoTokenizer` makes of a checkpoint's folder. `model` is its `config.json`.
    pub fn of_checkpoint(folder: &Path, model: &Value) -> Result<Self> {
        saved::read(folder, Some(model), true)
    }

    /// The same for any class of tokenizer, which the caller has to compare with transformers' own.
    pub fn unchecked(folder: &Path, model: &Value) -> Result<Self> {
        saved::read(folder, Some(model), false)
    }

    /// Which of the files of a repository [`of_checkpoint`](Self::of_checkpoint) would read.
    pub fn files_among<'a>(names: &[&'a str]) -> Vec<&'a str> {
        saved::files_among(names)
    }

    pub(super) fn from_json(json: String) -> Result<Self> {
        let tokenizer = tokenizers::from_str(&json).map_err(Error::new).context("not a usable tokenizer")?;
        Ok(Self {
            blake3: Digest::of(json.as_bytes()).to_string(),
            vocabulary: tokenizer.get_vocab(true).map(|(_, id)| id as usize + 1).max().unwrap_or(0),
            truncates_left: false,
            splits_special_tokens: false,
            padding: None,
            companions: BTreeMap::new(),
            file: Some(Arc::new(File { json, tokenizer })),
        })
    }

    /// The content of its `tokenizer.json`.
    pub fn json(&self) -> Result<&str> {
        Ok(&self.loaded()?.json)
    }

    /// The same settings, for another `tokenizer.json`.
    pub fn with_json(self, json: String) -> Result<Self> {
        let Self { blake3, vocabulary, file, .. } = Self::from_json(json)?;
        Ok(Self { blake3, vocabulary, file, ..self })
    }

    /// Completes a tokenizer that was deserialised.
    pub(super) fn restore(self, json: String) -> Result<Self> {
        if Digest::of(json.as_bytes()).to_string() != self.blake3 {
            return Err(Error::new(format!("{} is not the one that was stored", Tokenizer::FILE)));
        }
        self.with_json(json)
    }

    /// What is kept of the checkpoint's file of this name, or null.
    pub fn companion(&self, name: &str) -> &Value {
        self.companions.get(name).unwrap_or(&Value::Null)
    }

    /// Keeps settings of a checkpoint's file, so that they reach each model that is trained from it.
    pub fn keep(&mut self, name: &str, settings: Value) {
        self.companions.insert(name.into(), settings);
    }

    /// The number of token IDs.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// The ID of a token.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.file.as_ref()?.tokenizer.token_to_id(token)
    }

    /// The token with this ID, if it is an added one, which is split off wherever it occurs.
    pub fn added_token(&self, id: u32) -> Option<String> {
        let mut added = self.file.as_ref()?.tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        added.find(|(known, _)| *known == id).map(|(_, token)| token.content)
    }

    /// Whether it puts special tokens around a text.
    pub fn frames_texts(&self) -> Result<bool> {
        Ok(!self.encode_with("", EncodeOptions::default().without_truncation())?.is_empty())
    }

    /// Whether a single text has `token_type_ids` other than 0.
    pub fn has_token_types(&self) -> Result<bool> {
        let encodings = self.loaded()?.tokenizer.encode("a", &EncodeOptions::default().without_padding());
        let encodings = encodings.wait().map_err(Error::new)?;
        Ok(encodings.iter().filter_map(|encoding| encoding.type_ids()).flatten().any(|&id| id != 0))
    }

    pub(super) fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::no_specials().without_truncation())
    }

    pub(super) fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let plain = self.encode(text)?;
        let mut marked = self.encode_with(text, EncodeOptions::default().without_truncation())?;
        // An end token would tell the model that the text is over.
        let start = (0..=marked.len()).find(|&start| marked[start..].starts_with(&plain));
        marked.truncate(start.filter(|_| !plain.is_empty()).map_or(1, |start| start + plain.len()));
        Ok(marked)
    }

    pub(super) fn encode_example(&self, text: &str, limit: usize) -> Result<Vec<u32>> {
        let side = if self.truncates_left { TruncationDirection::Left } else { TruncationDirection::Right };
        let truncation = TruncationParams::new(limit).with_direction(side);
        let mut ids = self.encode_with(text, EncodeOptions::default().with_truncation(truncation))?;
        // No token of a decoder sees those after it, so to drop them is to read the one before.
        ids.truncate(ids.iter().rposition(|&id| Some(id) != self.padding).map_or(1, |last| last + 1));
        Ok(ids)
    }

    /// Some tokenizers put a mark before each text, and so must be given it whole.
    pub(super) fn cuts_at_spaces(&self) -> bool {
        let encode = |text| self.encode(text).unwrap_or_default();
        encode("one of the") == [encode("one of"), encode(" the")].concat()
    }

    pub(super) fn decode(&self, ids: &[u32]) -> Result<String> {
        let text =
            self.loaded()?.tokenizer.decode(ids, &DecodeOptions::keep_specials()).map_err(Error::new)?;
        if self.companion(Self::CONFIG)[saved::CLEANS_UP] != true {
            return Ok(text);
        }
        Ok(CLEAN_UPS.iter().fold(text, |text, spaced| text.replace(spaced, spaced.trim())))
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let options = options.without_padding().with_encode_special_tokens(self.splits_special_tokens);
        let encodings = self.loaded()?.tokenizer.encode(text, &options).wait().map_err(Error::new)?;
        Ok(encodings.first().map_or(Vec::new(), |encoding| encoding.ids().into()))
    }

    fn loaded(&self) -> Result<&File> {
        let unloaded =
            || Error::new(format!("{} was not loaded; use `Preprocessing::load`", Tokenizer::FILE));
        self.file.as_deref().ok_or_else(unloaded)
    }

    /// Whether both give the same tokens for running text.
    pub(super) fn splits_like(&self, other: &Self) -> bool {
        self.blake3 == other.blake3 && self.splits_special_tokens == other.splits_special_tokens
    }
}

/// Two are equal if they give the same tokens, for running text and for examples.
impl PartialEq for HuggingFaceTokenizer {
    fn eq(&self, other: &Self) -> bool {
        self.splits_like(other)
            && (self.truncates_left, self.padding) == (other.truncates_left, other.padding)
    }
}

impl From<HuggingFaceTokenizer> for Tokenizer {
    fn from(tokenizer: HuggingFaceTokenizer) -> Self {
        Self { rule: Rule::HuggingFace(tokenizer) }
    }
}
