//! What a checkpoint of transformers says about its model.

use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use engine_data::{HuggingFaceTokenizer, Pretrained};
use serde_json::{Value, json};

use super::families::{ACTIVATIONS, ALIASES, FAMILIES, Family, REFUSED, WINDOWS, literal};
use super::{images, text};
use crate::checkpoint::{
    CONFIG, Description, GENERATION, IMAGE_PROCESSOR, TRACED, field, read_json, unsupported,
};

pub fn read(config: &Value, folder: &Path) -> Result<Description> {
    let family = family_of(config).context(CONFIG)?;
    let mut architecture = architecture(family, config).context(CONFIG)?;
    let (preprocessing, framing) = match architecture.get("context").map(Value::as_u64) {
        Some(positions) => {
            let tokenizer = text::read(family, config, folder)?;
            if let Some(tokens) = architecture.get_mut("end_tokens") {
                *tokens = read_setting("end_tokens", tokenizer.companion(GENERATION)["eos_token_id"].clone());
            }
            (text::preprocessing(tokenizer, positions), None)
        }
        None => {
            if !folder.join(IMAGE_PROCESSOR).is_file() {
                let error = Error::new(format!("it has no {IMAGE_PROCESSOR}"));
                return Err(error.hint("save its image processor beside it, with `save_pretrained`"));
            }
            let processor = read_json(&folder.join(IMAGE_PROCESSOR))?;
            let size = images::size(config).context(CONFIG)?;
            let image_statistics = Some(images::standardising(config, &processor)?);
            let framing = images::framing(&processor, size).context(IMAGE_PROCESSOR);
            (Pretrained { image_size: Some(size), image_statistics, ..Pretrained::default() }, Some(framing))
        }
    };
    // A head that labels each token has the same names and shapes as one for whole texts.
    let is_per_token =
        config["architectures"][0].as_str().is_some_and(|class| class.ends_with("ForTokenClassification"));
    let chooses_one = config["problem_type"].as_str().is_none_or(|it| it == "single_label_classification");
    let other_task =
        if is_per_token { Some("architectures") } else { (!chooses_one).then_some("problem_type") };
    Ok(Description {
        other_task: other_task.map(|name| unsupported(name, &config[name]).context(CONFIG)),
        other_dropout: None,
        architecture,
        image_size: preprocessing.image_size,
        framing,
        preprocessing,
        labels: field(config, "id2label").context(CONFIG)?.unwrap_or_default(),
    })
}

/// The built-in model that a config describes, if it describes one.
pub fn built_in(config: &Value) -> Result<Value> {
    architecture(family_of(config)?, config)
}

/// What a checkpoint of any family dictates. Audio is taken as it is.
pub fn inputs_of_any(config: &Value, folder: &Path) -> Result<Pretrained> {
    if !folder.join(IMAGE_PROCESSOR).is_file() {
        let class = config["architectures"][0].as_str().unwrap_or_default();
        let generates = ["ForCausalLM", "LMHeadModel"].iter().any(|end| class.ends_with(end));
        let positions =
            ["max_position_embeddings", "n_positions"].iter().find_map(|name| config[name].as_u64());
        let tokenizer =
            text::with_settings(HuggingFaceTokenizer::unchecked(folder, config)?, config, folder, generates)?;
        return Ok(text::preprocessing(tokenizer, positions));
    }
    let processor = read_json(&folder.join(IMAGE_PROCESSOR))?;
    if processor.get("sampling_rate").is_some() {
        return Ok(Pretrained::default());
    } else if processor["do_normalize"] != false && processor["image_mean"].is_null() {
        return Err(Error::new("it has no `image_mean`, for which each class has its own default")
            .context(IMAGE_PROCESSOR));
    }
    // Only a model that names a size may depend on it. Some take the processor's, though they name another.
    let own = config.get("vision_config").unwrap_or(config);
    let image_size =
        own.get("image_size").map(|_| images::cropped(&processor).map_or_else(|| images::size(own), Ok));
    let image_statistics = Some(images::standardising(own, &processor)?);
    Ok(Pretrained {
        image_size: image_size.transpose().context(CONFIG)?,
        image_statistics,
        ..Pretrained::default()
    })
}

fn architecture(family: &Family, config: &Value) -> Result<Value> {
    let is_set = |value: &Value| !value.is_null() && *value != json!({});
    if let Some(name) = REFUSED.into_iter().find(|name| is_set(&config[name])) {
        return Err(Error::new(format!("`{name}` is not supported")));
    }
    for &[name, only] in family.fixed {
        if !config[name].is_null() && config[name] != literal(only) {
            return Err(Error::new(format!("`{name}` is {}, and only {only} is supported", config[name])));
        }
    }
    let mut architecture = json!({"type": family.part});
    for &[ours, theirs, default] in family.fields {
        let alias = ALIASES.iter().find(|[name, _]| *name == theirs).map_or(theirs, |[_, alias]| alias);
        let own = if ours == "rope_theta" { &rotations(config)[theirs] } else { &config[alias] };
        let value = [own, &config[theirs]].into_iter().find(|value| !value.is_null());
        architecture[ours] = match ours {
            "rope_scaling" => rope_scaling(config)?,
            _ => read_setting(ours, value.cloned().unwrap_or_else(|| literal(default))),
        };
    }
    let is_narrow = |name: &&str| {
        config[name].as_u64().is_some_and(|window| Some(window) < architecture["context"].as_u64())
    };
    match WINDOWS.into_iter().find(is_narrow).filter(|_| family.language_model.is_some()) {
        Some(name) => Err(unsupported(name, &config[name])),
        None => Ok(architecture),
    }
}

fn family_of(config: &Value) -> Result<&'static Family> {
    if config.get("quantization_config").is_some_and(|it| !it.is_null()) {
        return Err(Error::new("quantised checkpoints are not supported"));
    }
    FAMILIES.iter().find(|family| config["model_type"] == family.model_type).ok_or_else(|| {
        let supported = FAMILIES.map(|family| family.model_type).join("`, `");
        Error::new(format!("the `model_type` {} is not supported", config["model_type"]))
            .hint(format!("`{supported}` and timm's ResNets are built in; {TRACED}"))
    })
}

fn read_setting(ours: &str, value: Value) -> Value {
    match (ours, value) {
        ("activation", name) => {
            ACTIVATIONS.iter().find(|[_, theirs]| name == *theirs).map_or(name, |[ours, _]| json!(ours))
        }
        ("end_tokens", Value::Null) => json!([]),
        ("end_tokens", Value::Number(token)) => json!([token]),
        (_, value) => value,
    }
}

/// The settings of rotary positions. Transformers 5 writes `rope_parameters`, and still prefers the older name.
fn rotations(config: &Value) -> &Value {
    let is_older = config["rope_scaling"].as_object().is_some_and(|fields| !fields.is_empty());
    &config[if is_older { "rope_scaling" } else { "rope_parameters" }]
}

fn rope_scaling(config: &Value) -> Result<Value> {
    const CONTEXT: &str = "original_max_position_embeddings";
    const SHARE: &str = "partial_rotary_factor";
    let mut fields = rotations(config).as_object().cloned().unwrap_or_default();
    let shares = [fields.shift_remove(SHARE).unwrap_or_default(), config[SHARE].clone()];
    if let Some(share) = shares.iter().find(|share| !share.is_null() && share.as_f64() != Some(1.0)) {
        return Err(unsupported(SHARE, share));
    }
    let [kind, old_kind, _] = ["rope_type", "type", "rope_theta"].map(|name| fields.shift_remove(name));
    match kind.or(old_kind).as_ref().and_then(Value::as_str) {
        None | Some("default") => Ok(Value::Null),
        Some("llama3") => {
            let context =
                config.get(CONTEXT).or(fields.get(CONTEXT)).unwrap_or(&config["max_position_embeddings"]);
            fields.insert(CONTEXT.into(), context.clone());
            Ok(fields.into())
        }
        Some(other) => Err(Error::new(format!("`{other}` scaling of rotary positions is not supported"))),
    }
}
