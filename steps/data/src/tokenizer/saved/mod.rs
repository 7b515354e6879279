//! A tokenizer as transformers saves it: several files, which come to one `tokenizer.json` and a few settings.

mod added;
mod class;
mod config;
mod vocabulary;

use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use serde_json::{Value, json};

use self::added::SpecialTokens;
use self::class::Class;
use self::config::Config;
use super::{HuggingFaceTokenizer, Tokenizer};

pub(super) const CLEANS_UP: &str = "clean_up_tokenization_spaces";
const CLEANS_UP_BPE: &str = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";

/// Settings of features that the engine leaves to transformers, to which an export hands them back.
const HANDED_ON: [&str; 4] =
    ["chat_template", "response_template", "chat_control_tokens", "sanitize_control_tokens"];

pub(super) fn files_among<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let is_whole = names.contains(&Tokenizer::FILE);
    let is_read = |name: &&str| {
        [Tokenizer::FILE, added::FILE].contains(name)
            || config::is_read(name)
            || !is_whole && vocabulary::FILES.contains(name)
    };
    names.iter().copied().filter(is_read).collect()
}

/// `model` is the `config.json` of the checkpoint whose tokenizer this is, unless a new model will learn it. Unless it
/// `is_strict`, a class that the engine does not know takes tokenizer.json as it is.
pub(super) fn read(folder: &Path, model: Option<&Value>, is_strict: bool) -> Result<HuggingFaceTokenizer> {
    let mut config = Config::read(folder)?;
    let text = read_text(folder, Tokenizer::FILE)?;
    let saved = text.as_deref().map(|text| parse(text, Tokenizer::FILE)).transpose()?;
    let class = Class::choose(&config, model, saved.as_ref(), is_strict)?;
    config.add_defaults(class, saved.as_ref());

    let mut file = saved.clone().map_or_else(|| vocabulary::read(folder, class), Ok)?;
    if !file["model"].is_object() {
        return Err(Error::new("not a usable tokenizer: it has no `model`").context(Tokenizer::FILE));
    }
    let special = SpecialTokens::of(&config)?;
    let embeddings = model.and_then(|model| model["vocab_size"].as_u64());
    special.add_to(&mut file, &config, folder, (class != Class::Generic, embeddings))?;
    class.rebuild(&mut file, &config, &special, saved.is_some())?;
    if file["model"]["dropout"].as_f64().is_some_and(|rate| rate > 0.0) {
        return Err(
            Error::new("`dropout` makes tokens random, and is not supported").context(Tokenizer::FILE)
        );
    }

    // A file that needs no change keeps its digest, by which a dataset's tokens are known to be the model's.
    let json = text.filter(|_| saved.as_ref() == Some(&file)).unwrap_or_else(|| file.to_string());
    let mut tokenizer = HuggingFaceTokenizer::from_json(json).context(Tokenizer::FILE)?;
    tokenizer.truncates_left = config.is_left("truncation_side")?;
    tokenizer.splits_special_tokens = config.is_on("split_special_tokens")?;

    let mut kept = special.names(|token| tokenizer.id(token).is_some());
    let is_bpe = file["model"].get("merges").is_some();
    kept[CLEANS_UP] = json!(config.is_on(CLEANS_UP)? && (!is_bpe || config.is_on(CLEANS_UP_BPE)?));
    if is_bpe && kept[CLEANS_UP] == true {
        kept[CLEANS_UP_BPE] = json!(true);
    }
    kept["padding_side"] = json!(if config.is_left("padding_side")? { "left" } else { "right" });
    kept["model_input_names"] = json!(config.get::<Vec<String>>("model_input_names")?);
    if let Some(limit) = config.max_length()? {
        kept["model_max_length"] = json!(limit);
    }
    for name in HANDED_ON.into_iter().filter(|name| !config[name].is_null()) {
        kept[name] = config[name].clone();
    }
    tokenizer.keep(HuggingFaceTokenizer::CONFIG, kept);
    Ok(tokenizer)
}

fn read_text(folder: &Path, name: &str) -> Result<Option<String>> {
    let path = folder.join(name);
    Ok((path.is_file() || path.is_symlink()).then(|| engine_formats::read_text(&path, None)).transpose()?)
}

fn read_object(folder: &Path, name: &str) -> Result<Option<serde_json::Map<String, Value>>> {
    read_text(folder, name)?.map(|text| serde_json::from_str(&text).context(name)).transpose()
}

fn parse(text: &str, name: &str) -> Result<Value> {
    serde_json::from_str(text).map(Value::Object).context("not a usable tokenizer").context(name)
}
