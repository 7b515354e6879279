//! `tokenizer_config.json`, with what the files beside it add.

use std::num::NonZeroUsize;
use std::ops::Index;
use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::class::Class;
use super::{HuggingFaceTokenizer, read_object, read_text};

const FILE: &str = HuggingFaceTokenizer::CONFIG;
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";

pub const ADDED: &str = "added_tokens_decoder";
pub const EXTRA: &str = "extra_special_tokens";
const OLDER_EXTRA: &str = "additional_special_tokens";

/// Settings that put other code, files or rules in the place of those that are read here.
const REFUSED: [&str; 10] = [
    "auto_map",
    "fast_tokenizer_files",
    "fix_mistral_regex",
    "gguf_file",
    "init_inputs",
    "merges",
    "post_processor",
    "tokenizer_padding",
    "tokenizer_truncation",
    "vocab",
];

pub struct Config(Map<String, Value>);

pub fn is_read(name: &str) -> bool {
    [FILE, SPECIAL_TOKENS, CHAT_TEMPLATE].contains(&name)
        || name.starts_with(HuggingFaceTokenizer::CHAT_TEMPLATES) && name.ends_with(".jinja")
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut config = Self(read_object(folder, FILE)?.unwrap_or_default());
        if let Some(name) = REFUSED.into_iter().find(|name| is_set(&config[name])) {
            return Err(Error::new(format!("`{name}` is not supported")).context(FILE));
        }
        config.name_extra_tokens()?;
        // The map is from before the settings listed all added tokens.
        if !config.0.contains_key(ADDED) {
            for (name, token) in read_object(folder, SPECIAL_TOKENS)?.unwrap_or_default() {
                match (config.0.get_mut(&name), token) {
                    (Some(Value::Array(known)), Value::Array(more)) if name == EXTRA => known.extend(more),
                    (_, token) => drop(config.0.insert(name, token)),
                }
            }
            config.name_extra_tokens()?;
        }
        if let Some(templates) = chat_templates(folder)? {
            config.0.insert("chat_template".into(), templates);
        }
        Ok(config)
    }

    /// Leaves the special tokens that have a name among the settings, and the others as the list [`EXTRA`].
    fn name_extra_tokens(&mut self) -> Result<()> {
        if let Some(older) = self.0.shift_remove(OLDER_EXTRA).filter(|_| !is_set(&self[EXTRA])) {
            self.0.insert(EXTRA.into(), older);
        }
        if self[EXTRA].is_object() {
            let named: Option<Map<String, Value>> = self.get(EXTRA)?;
            self.0.shift_remove(EXTRA);
            let role = |name: String| if name.ends_with("_token") { name } else { name + "_token" };
            self.0.extend(named.into_iter().flatten().map(|(name, token)| (role(name), token)));
        }
        Ok(())
    }

    /// Fills in what is not said, from the class and then from the `saved` tokenizer.json.
    pub fn add_defaults(&mut self, class: Class, saved: Option<&Value>) {
        let saved = saved.unwrap_or(&Value::Null);
        let side = |part: &str| saved[part]["direction"].as_str().map(str::to_lowercase);
        let of_file = [
            ("truncation_side", json!(side("truncation"))),
            ("padding_side", json!(side("padding").or((class == Class::Llama).then(|| "left".into())))),
            ("pad_token", saved["padding"]["pad_token"].clone()),
            ("model_input_names", json!(class.inputs())),
        ];
        let tokens = class.special_tokens().iter().map(|&(role, token)| (role, json!(token)));
        for (name, value) in tokens.chain(of_file) {
            self.0.entry(name).or_insert(value);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// A setting that may be missing or null.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        serde_json::from_value(self[name].clone()).context(format!("`{name}`")).context(FILE)
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    pub fn is_left(&self, name: &str) -> Result<bool> {
        match self.get::<String>(name)?.as_deref() {
            None | Some("right") => Ok(false),
            Some("left") => Ok(true),
            Some(_) => Err(self.refusal(name, "is neither \"left\" nor \"right\"")),
        }
    }

    /// The most tokens of an example. Transformers writes a huge number for no limit.
    pub fn max_length(&self) -> Result<Option<NonZeroUsize>> {
        let name = if self.0.contains_key("model_max_length") { "model_max_length" } else { "max_len" };
        match self.get::<f64>(name)? {
            Some(limit) if limit < 1.0 => Err(self.refusal(name, "leaves no token")),
            limit => {
                Ok(limit.filter(|&it| it <= u32::MAX.into()).and_then(|it| NonZeroUsize::new(it as usize)))
            }
        }
    }

    pub fn refusal(&self, name: &str, why: &str) -> Error {
        Error::new(format!("`{name}` is {}, which {why}", self[name])).context(FILE)
    }
}

impl Index<&str> for Config {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }
}

fn is_set(value: &Value) -> bool {
    ![Value::Null, json!(false), json!([]), json!({})].contains(value)
}

/// The templates that are files, as the setting would have them.
fn chat_templates(folder: &Path) -> Result<Option<Value>> {
    let (default, more) =
        (read_text(folder, CHAT_TEMPLATE)?, folder.join(HuggingFaceTokenizer::CHAT_TEMPLATES));
    let mut named = Vec::new();
    for entry in more.read_dir().into_iter().flatten() {
        let file = entry?.file_name().display().to_string();
        if let Some(name) = file.strip_suffix(".jinja") {
            named.extend(read_text(&more, &file)?.map(|template| (name.to_owned(), template)));
        }
    }
    if named.is_empty() {
        return Ok(default.map(Value::String));
    }
    named.extend(default.map(|template| ("default".into(), template)));
    named.sort();
    Ok(Some(named.into_iter().map(|(name, template)| json!({"name": name, "template": template})).collect()))
}
