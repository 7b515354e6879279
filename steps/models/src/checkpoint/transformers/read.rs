//! What a checkpoint of transformers says about its model.

use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use engine_data::{Pretrained, Tokenizer};
use serde_json::{Value, json};

use super::families::{ACTIVATIONS, ALIASES, FAMILIES, Family, literal};
use super::images;
use crate::checkpoint::{CONFIG, Description, GENERATION, IMAGE_PROCESSOR, TOKENIZER, field, read_json};

pub fn read(config: &Value, folder: &Path) -> Result<Description> {
    let mut architecture = architecture(config).context(CONFIG)?;
    if let Some(tokens) = architecture.get_mut("end_tokens").filter(|_| folder.join(GENERATION).is_file()) {
        let given = read_json(&folder.join(GENERATION))?["eos_token_id"].clone();
        if !given.is_null() {
            *tokens = read_setting("end_tokens", given);
        }
    }
    let saved = |name: &str, what: &str| {
        let hint = format!("save its {what} beside it, with `save_pretrained`");
        Some(folder.join(name))
            .filter(|path| path.is_file())
            .ok_or_else(|| Error::new(format!("it has no {name}")).hint(hint))
    };
    let (preprocessing, framing) = match architecture.get("context") {
        Some(context) => {
            let tokenizer = Some(Tokenizer::from_file(&saved(TOKENIZER, "tokenizer")?)?);
            let max_length = context.as_u64().map(|context| context as usize);
            (Pretrained { tokenizer, max_length, ..Pretrained::default() }, None)
        }
        None => {
            let processor = read_json(&saved(IMAGE_PROCESSOR, "image processor")?)?;
            let size = images::size(config).context(CONFIG)?;
            let image_statistics = Some(images::standardising(config, &processor)?);
            let framing = images::framing(&processor, size).context(IMAGE_PROCESSOR);
            (Pretrained { image_size: Some(size), image_statistics, ..Pretrained::default() }, Some(framing))
        }
    };
    // A head that labels each token has the same names and shapes as one for whole texts.
    let is_per_token =
        config["architectures"][0].as_str().is_some_and(|class| class.ends_with("ForTokenClassification"));
    let chooses_one =
        !is_per_token && config["problem_type"].as_str().is_none_or(|it| it == "single_label_classification");
    Ok(Description {
        chooses_one,
        architecture,
        image_size: preprocessing.image_size,
        framing,
        preprocessing,
        labels: field(config, "id2label").context(CONFIG)?.unwrap_or_default(),
    })
}

fn architecture(config: &Value) -> Result<Value> {
    let family = family_of(config)?;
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
    Ok(architecture)
}

fn family_of(config: &Value) -> Result<&'static Family> {
    if config.get("quantization_config").is_some_and(|it| !it.is_null()) {
        return Err(Error::new("quantised checkpoints are not supported"));
    }
    FAMILIES.iter().find(|family| config["model_type"] == family.model_type).ok_or_else(|| {
        let supported = FAMILIES.map(|family| family.model_type).join("`, `");
        Error::new(format!("the `model_type` {} is not supported", config["model_type"]))
            .hint(format!("`{supported}` and timm's ResNets are"))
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
    let mut fields = rotations(config).as_object().cloned().unwrap_or_default();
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
