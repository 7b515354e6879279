//! The files with which transformers builds one of our models.

use std::path::Path;

use engine_core::Result;
use engine_data::{HuggingFaceTokenizer, InputKind, TargetKind};
use engine_train::Head;
use serde_json::{Value, json};

use super::families::{ACTIVATIONS, FAMILIES, literal};
use super::images;
use super::text::{self, Use};
use crate::checkpoint::{CONFIG, IMAGE_PROCESSOR, read_json, statistics_of};

/// `architecture` must have all its sizes. None if it has no such model.
pub fn write(
    architecture: &Value,
    head: &Head,
    tokenizer: Option<&HuggingFaceTokenizer>,
) -> Option<Vec<(&'static str, Value)>> {
    let family = FAMILIES.iter().find(|family| architecture["type"] == family.part)?;
    let target = &head.signature.target;
    let language_model = family.language_model.filter(|_| matches!(target, TargetKind::NextToken { .. }));
    let class = language_model.unwrap_or(family.classifier);
    let mut config = json!({"model_type": family.model_type, "architectures": [class]});
    for &[ours, theirs, _] in family.fields {
        config[theirs] = write_setting(ours, architecture[ours].clone());
    }
    // Their configs have no `is_causal` unless a user adds it.
    family
        .fixed
        .iter()
        .filter(|[name, _]| *name != "is_causal")
        .for_each(|&[name, only]| config[name] = literal(only));
    if language_model.is_none() {
        let labels = || target.labels().iter().enumerate();
        config["id2label"] = labels().map(|(index, label)| (index.to_string(), label.clone())).collect();
        config["label2id"] = labels().map(|(index, label)| (label.clone(), index)).collect();
        config["problem_type"] = json!(match target {
            TargetKind::Values { .. } => "regression",
            TargetKind::MultiLabel { .. } => "multi_label_classification",
            _ => "single_label_classification",
        });
    }

    let others = match head.signature.inputs[0].kind {
        InputKind::Image { height, width, channels } => {
            config["image_size"] = if height == width { json!(height) } else { json!([height, width]) };
            config["num_channels"] = channels.into();
            vec![(IMAGE_PROCESSOR, images::processor([height, width], statistics_of(head, channels)))]
        }
        InputKind::Tokens { max_length, .. } => {
            // Their defaults are the IDs of another vocabulary.
            (config["pad_token_id"], config["bos_token_id"]) = (Value::Null, Value::Null);
            let usage = if language_model.is_some() { Use::Generating } else { Use::Reading(max_length) };
            let write =
                |tokenizer| text::write(family, &mut config, tokenizer, (usage, &architecture["context"]));
            tokenizer.map(write).unwrap_or_default()
        }
        _ => return None,
    };
    Some([(CONFIG, config)].into_iter().chain(others).collect())
}

/// For a traced model, the files in `folder` that have to change so that transformers prepares inputs as the engine did.
pub fn inputs(folder: &Path, head: &Head) -> Result<Option<(&'static str, Value)>> {
    let settings = folder.join(HuggingFaceTokenizer::CONFIG);
    Ok(match (head.signature.inputs[0].kind, &head.signature.target) {
        (InputKind::Image { height, width, channels }, _) => {
            Some((IMAGE_PROCESSOR, images::processor([height, width], statistics_of(head, channels))))
        }
        (InputKind::Features { .. }, _) | (_, TargetKind::NextToken { .. }) => None,
        (InputKind::Tokens { max_length, .. }, _) => {
            let mut settings = if settings.exists() { read_json(&settings)? } else { json!({}) };
            (settings["model_max_length"], settings["padding_side"]) = (max_length.into(), "right".into());
            Some((HuggingFaceTokenizer::CONFIG, settings))
        }
    })
}

fn write_setting(ours: &str, mut value: Value) -> Value {
    match ours {
        "activation" => {
            ACTIVATIONS.iter().find(|[ours, _]| value == *ours).map_or(value, |[_, theirs]| json!(theirs))
        }
        "end_tokens" if value.get(1).is_none() => value[0].clone(),
        "rope_scaling" if value.is_object() => {
            value["rope_type"] = "llama3".into();
            value
        }
        _ => value,
    }
}
