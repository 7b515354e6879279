//! The tokens that are split off wherever they occur: special ones, and those that a user added.

use std::collections::BTreeMap;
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
        let is_sound = |entry: &Value| entry.is_object() && !starts_anew;
        let mut added =
            Added { model: &file["model"], entries: saved.into_iter().filter(is_sound).collect() };
        for mut token in listed {
            token.special |= self.by_role.iter().any(|(_, named)| named.content == token.content);
            added.insert(&token);
        }
        for token in self.by_role.iter().map(|(_, token)| token).chain(&self.extra) {
            // A class names its usual tokens whether or not the model has an embedding for them.
            let has_embedding = embeddings.is_none_or(|count| added.id(&token.content) < count);
            if added.position(&token.content).is_none() && has_embedding {
                added.insert(token);
            }
        }
        let mut entries = added.entries;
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
        for (content, id) in ids.transpose().context(FILE)?.unwrap_or_default() {
            let mut named = self.by_role.iter().map(|(_, token)| token).chain(&self.extra);
            let special = named.any(|token| token.content == content);
            listed.insert(Some(id), Token { content, special, ..Token::default() });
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
    model: &'a Value,
    entries: Vec<Value>,
}

impl Added<'_> {
    fn position(&self, content: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry["content"] == content)
    }

    /// Its ID in the vocabulary, or else the next that is free.
    fn id(&self, content: &str) -> u64 {
        let (known, size) = match &self.model["vocab"] {
            Value::Object(ids) => (ids.get(content).and_then(Value::as_u64), ids.len()),
            Value::Array(pieces) => {
                (pieces.iter().rposition(|piece| piece[0] == content).map(|id| id as u64), pieces.len())
            }
            _ => (None, 0),
        };
        let taken = self.entries.iter().filter_map(|entry| entry["id"].as_u64());
        known.unwrap_or_else(|| taken.map(|id| id.saturating_add(1)).fold(size as u64, u64::max))
    }

    fn insert(&mut self, token: &Token) {
        if token.content.is_empty() {
            return;
        }
        let position = self.position(&token.content).unwrap_or_else(|| {
            self.entries.push(json!({"id": self.id(&token.content)}));
            self.entries.len() - 1
        });
        token.write(&mut self.entries[position]);
    }
}
