//! A text model's tokenizer and special tokens, from transformers and back to it.

use std::path::Path;

use engine_core::{Error, Result};
use engine_data::{HuggingFaceTokenizer, Pretrained};
use serde_json::{Value, json};

use super::families::Family;
use super::generation::{self, TOKEN_IDS};
use crate::checkpoint::{CONFIG, GENERATION};

const TOKENIZER_CONFIG: &str = HuggingFaceTokenizer::CONFIG;
const INPUTS: &str = "model_input_names";
const TOKEN_TYPES: &str = "token_type_ids";

/// The checkpoint's tokenizer, which keeps what a model that is trained from it must hand on.
pub fn with_settings(
    mut tokenizer: HuggingFaceTokenizer,
    config: &Value,
    folder: &Path,
    generates: bool,
) -> Result<HuggingFaceTokenizer> {
    let given = TOKEN_IDS.into_iter().filter(|name| !config[name].is_null());
    tokenizer.keep(CONFIG, given.map(|name| (name, config[name].clone())).collect());
    if generates {
        tokenizer.keep(GENERATION, generation::settings(folder, config)?);
    }
    Ok(tokenizer)
}

/// The same for a built-in family.
pub fn read(family: &Family, config: &Value, folder: &Path) -> Result<HuggingFaceTokenizer> {
    let tokenizer = HuggingFaceTokenizer::of_checkpoint(folder, config)?;
    let mut tokenizer = with_settings(tokenizer, config, folder, family.language_model.is_some())?;
    if family.language_model.is_some() {
        tokenizer.padding = id(&config["pad_token_id"]);
    }

    let inputs = tokenizer.companion(TOKENIZER_CONFIG)[INPUTS].as_array();
    let passes_types = inputs.is_some_and(|inputs| inputs.contains(&json!(TOKEN_TYPES)));
    let uses_types = match family.part {
        "bert" => tokenizer.has_token_types()?,
        // It adds the embedding of the token whose ID is the type, even if that is 0.
        "gpt" => config["architectures"][0] == family.classifier,
        _ => false,
    };
    if passes_types && uses_types {
        let problem = format!("`{INPUTS}` has `{TOKEN_TYPES}`, whose use by this model is not supported");
        return Err(Error::new(problem).context(TOKENIZER_CONFIG));
    }
    Ok(tokenizer)
}

/// What a model with this `tokenizer` and this many `positions` dictates.
pub fn preprocessing(tokenizer: HuggingFaceTokenizer, positions: Option<u64>) -> Pretrained {
    let limit = tokenizer.companion(TOKENIZER_CONFIG)["model_max_length"].as_u64();
    let max_length = limit.into_iter().chain(positions).min().map(|length| length as usize);
    Pretrained { tokenizer: Some(tokenizer.into()), max_length, ..Pretrained::default() }
}

/// The token that a new head of a decoder skips: the first of the usual ones that transformers can pad with.
pub fn padding_for_new_head(tokenizer: &HuggingFaceTokenizer, architecture: &Value) -> Option<u32> {
    let named =
        tokenizer.companion(TOKENIZER_CONFIG)["pad_token"].as_str().and_then(|token| tokenizer.id(token));
    let usual = [tokenizer.padding, named, id(&architecture["end_tokens"][0])];
    usual.into_iter().flatten().find(|&id| tokenizer.added_token(id).is_some())
}

/// What a model is used for.
#[derive(Clone, Copy)]
pub enum Use {
    Generating,
    /// Reading whole texts of up to this many tokens.
    Reading(usize),
}

/// Puts the IDs of special tokens in `config`, and gives the files that go beside tokenizer.json.
pub fn write(
    family: &Family,
    config: &mut Value,
    tokenizer: &HuggingFaceTokenizer,
    (usage, context): (Use, &Value),
) -> Vec<(&'static str, Value)> {
    let mut settings = tokenizer.companion(TOKENIZER_CONFIG).clone();
    // The generic class takes tokenizer.json as it is. A family's own would put its defaults over it.
    settings["tokenizer_class"] = json!("PreTrainedTokenizerFast");
    settings["truncation_side"] = json!(if tokenizer.truncates_left { "left" } else { "right" });
    settings["split_special_tokens"] = json!(tokenizer.splits_special_tokens);

    // A token that is named is split off wherever it occurs, so it must be one that already is.
    let added = |id: Option<u32>| json!(id.and_then(|id| tokenizer.added_token(id)));
    let (is_decoder, ends) = (family.language_model.is_some(), config["eos_token_id"].clone());
    let end = id(&ends).or(id(&ends[0]));
    fill(&mut settings["eos_token"], added(end));
    // Decoders pad with their end token, and BERT's vocabularies start with the padding.
    fill(&mut settings["pad_token"], added(if is_decoder { end } else { Some(0) }));
    if is_decoder {
        settings[INPUTS] = json!(["input_ids", "attention_mask"]);
    }
    fill(&mut settings[INPUTS], json!(["input_ids", TOKEN_TYPES, "attention_mask"]));
    for name in TOKEN_IDS {
        let token = settings[name.trim_end_matches("_id")].as_str();
        let known = [tokenizer.companion(CONFIG)[name].clone(), config[name].clone()];
        let first = known.into_iter().find(|id| !id.is_null());
        config[name] = first.unwrap_or_else(|| json!(token.and_then(|token| tokenizer.id(token))));
    }

    let Use::Reading(max_length) = usage else {
        fill(&mut settings["model_max_length"], context.clone());
        let mut generation = tokenizer.companion(GENERATION).clone();
        if generation.is_null() {
            generation = TOKEN_IDS.into_iter().map(|name| (name, config[name].clone())).collect();
        }
        generation["eos_token_id"] = ends;
        return vec![(TOKENIZER_CONFIG, settings), (GENERATION, generation)];
    };
    settings["model_max_length"] = json!(max_length);
    // Padding on the left would move the positions of a text, and so change its answer.
    settings["padding_side"] = json!("right");
    if is_decoder {
        // Transformers skips the padding, so a model that skips no token gets one that no text has.
        let unused =
            (0..).map(|count| format!("<|pad{}|>", "_".repeat(count))).find(|it| tokenizer.id(it).is_none());
        (settings["pad_token"], config["pad_token_id"]) = match tokenizer.padding {
            Some(id) => (added(Some(id)), json!(id)),
            None => (json!(unused), json!(tokenizer.vocabulary())),
        };
    }
    vec![(TOKENIZER_CONFIG, settings)]
}

fn fill(setting: &mut Value, default: Value) {
    if setting.is_null() {
        *setting = default;
    }
}

fn id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
