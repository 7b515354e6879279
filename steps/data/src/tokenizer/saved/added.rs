//! The tokens that are split off wherever they occur: special ones, and those that a user added.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use engine_core::{Result, ResultExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::config::{ADDED, Config, EXTRA};
use super::{Tokenizer, read_text};

pub const FILE: &str = "added_tokens.json";

/// In the order in which those that a vocabulary lacks get their IDs.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

#[derive(Clone, Default, Deserialize)]
struct Token {
    content: String,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    /// By default, those that are not special.
    normalized: Option<bool>,
    #[serde(default)]
    special: bool,
}

impl Token {
    /// A special token, which is written as its text or as an object.
    fn special(value: &Value) -> Option<Self> {
        let token = match value {
            Value::String(content) => Self { content: content.clone(), ..Self::default() },
            _ => Self::deserialize(value).ok()?,
        };
        Some(Self { special: true, ..token })
    }

    fn write(&self, entry: &mut Value) {
        entry["content"] = json!(self.content);
        entry["single_word"] = json!(self.single_word);
        entry["lstrip"] = json!(self.lstrip);
        entry["rstrip"] = json!(self.rstrip);
        entry["normalized"] = json!(self.normalized.unwrap_or(!self.special));
        entry["special"] = json!(self.special);
    }
}

/// The tokens that the settings name.
pub struct SpecialTokens {
    by_role: Vec<(String, Token)>,
    extra: Vec<Token>,
}

impl SpecialTokens {
    pub fn of(config: &Config) -> Result<Self> {
        let refusal = |name| config.refusal(name, "is no token");
        let mut by_role = Vec::new();
        for role in ROLES.into_iter().filter(|role| !config[role].is_null()) {
            by_role.push((role.to_owned(), Token::special(&config[role]).ok_or_else(|| refusal(role))?));
        }
        // A model may have roles of its own. Flags such as `add_bos_token` end in the same way.
        let own = config.names().filter(|name| name.ends_with("_token") && !ROLES.contains(name));
        by_role.extend(own.filter_map(|role| Some((role.to_owned(), Token::special(&config[role])?))));
        let extra: Vec<Value> = config.get(EXTRA)?.unwrap_or_default();
        let extra = extra.iter().map(Token::special).collect::<Option<_>>().ok_or_else(|| refusal(EXTRA))?;
        Ok(Self { by_role, extra })
    }

    pub fn get(&self, role: &str) -> Option<&str> {
        self.by_role.iter().find(|(known, _)| known == role).map(|(_, token)| token.content.as_str())
    }

    fn all(&self) -> impl Iterator<Item = &Token> {
        self.by_role.iter().map(|(_, token)| token).chain(&self.extra)
    }

    /// The settings that name those which `exist`.
    pub fn names(&self, exist: impl Fn(&str) -> bool) -> Value {
        let by_role = self.by_role.iter().filter(|(_, token)| exist(&token.content));
        let mut names: Value = by_role.map(|(role, token)| (role, token.content.as_str())).collect();
        let extra =
            Vec::from_iter(self.extra.iter().map(|token| &token.content).filter(|token| exist(token)));
        if !extra.is_empty() {
            names[EXTRA] = json!(extra);
        }
        names
    }

    /// Gives `file` all its added tokens. A class that `starts_anew` takes over none but those that are listed.
    pub fn add_to(
        &self,
        file: &mut Value,
        config: &Config,
        folder: &Path,
        (starts_anew, embeddings): (bool, Option<u64>),
    ) -> Result<()> {
        let saved = file["added_tokens"].as_array().cloned().unwrap_or_default();
        let listed = self.listed(&saved, config, folder)?;
        let mut added = Added::new(&file["model"]["vocab"]);
        if !starts_anew {
            saved.into_iter().for_each(|entry| added.keep(entry));
        }
        for mut token in listed {
            token.special |= self.by_role.iter().any(|(_, named)| named.content == token.content);
            added.insert(&token);
        }
        for token in self.all() {
            // A class names its usual tokens whether or not the model has an embedding for them.
            let has_embedding = embeddings.is_none_or(|count| added.id(&token.content) < count);
            if !added.entries.contains_key(&token.content) && has_embedding {
                added.insert(token);
            }
        }
        let mut entries = Vec::from_iter(added.entries.into_values());
        entries.sort_by_key(|entry| entry["id"].as_u64());
        if file.get("added_tokens").is_some() || !entries.is_empty() {
            file["added_tokens"] = entries.into();
        }
        Ok(())
    }

    /// The tokens that have an ID in one of the files, in that order.
    fn listed(&self, saved: &[Value], config: &Config, folder: &Path) -> Result<Vec<Token>> {
        if let Some(listed) = config.get::<BTreeMap<u64, Token>>(ADDED)? {
            return Ok(listed.into_values().collect());
        }
        let ids = read_text(folder, FILE)?.map(|text| serde_json::from_str::<BTreeMap<String, u64>>(&text));
        let mut listed = BTreeMap::new();
        let named = BTreeSet::from_iter(self.all().map(|token| &token.content));
        for (content, id) in ids.transpose().context(FILE)?.unwrap_or_default() {
            listed.insert(Some(id), Token { special: named.contains(&content), content, ..Token::default() });
        }
        for entry in saved {
            let token = Token::deserialize(entry).context("`added_tokens`").context(Tokenizer::FILE)?;
            listed.insert(entry["id"].as_u64(), token);
        }
        Ok(listed.into_values().collect())
    }
}

/// The `added_tokens` of a tokenizer.json, while they grow.
struct Added<'a> {
    vocabulary: HashMap<&'a str, u64>,
    entries: BTreeMap<String, Value>,
    next_id: u64,
}

impl<'a> Added<'a> {
    fn new(vocabulary: &'a Value) -> Self {
        let by_name =
            vocabulary.as_object().into_iter().flatten().map(|(token, id)| Some((&**token, id.as_u64()?)));
        // Unigram's is a list. Of a piece that is there twice, the last counts.
        let pieces = vocabulary.as_array().into_iter().flatten().zip(0..);
        let ids = Vec::from_iter(by_name.chain(pieces.map(|(piece, id)| Some((piece[0].as_str()?, id)))));
        Self {
            next_id: ids.len() as u64,
            vocabulary: ids.into_iter().flatten().collect(),
            entries: BTreeMap::new(),
        }
    }

    /// Its ID in the vocabulary, or else the next that is free.
    fn id(&self, content: &str) -> u64 {
        self.vocabulary.get(content).copied().unwrap_or(self.next_id)
    }

    fn keep(&mut self, entry: Value) {
        if let (Some(content), Some(id)) = (entry["content"].as_str(), entry["id"].as_u64()) {
            self.next_id = self.next_id.max(id.saturating_add(1));
            self.entries.insert(content.to_owned(), entry);
        }
    }

    fn insert(&mut self, token: &Token) {
        if !token.content.is_empty() {
            let known = self.entries.remove(&token.content);
            let mut entry = known.unwrap_or_else(|| json!({"id": self.id(&token.content)}));
            token.write(&mut entry);
            self.keep(entry);
        }
    }
}
