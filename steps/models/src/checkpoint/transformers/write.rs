//! The files with which transformers builds one of our models.

use engine_data::{InputKind, TargetKind};
use engine_train::Head;
use serde_json::{Value, json};

use super::families::{ACTIVATIONS, FAMILIES, literal};
use super::images;
use crate::checkpoint::{CONFIG, IMAGE_PROCESSOR, statistics_of};

/// `architecture` must have all its sizes, and `tokenizer` is any `tokenizer.json`. None if it has no such model.
pub fn write(
    architecture: &Value,
    head: &Head,
    tokenizer: Option<&Value>,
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

    let preprocessing = match head.signature.inputs[0].kind {
        InputKind::Image { height, width, channels } => {
            config["image_size"] = if height == width { json!(height) } else { json!([height, width]) };
            config["num_channels"] = channels.into();
            Some((IMAGE_PROCESSOR, images::processor([height, width], statistics_of(head, channels))))
        }
        _ => {
            // A token that is named here is split off wherever it occurs, so it must be one that already is.
            let added =
                tokenizer.and_then(|file| file["added_tokens"].as_array()).map_or(&[][..], Vec::as_slice);
            let find = |id: &Value| added.iter().find(|token| token["id"] == *id).unwrap_or(&Value::Null);
            // Decoders pad with their end token, and BERT's vocabularies start with the padding.
            let end = find(&architecture["end_tokens"][0]);
            let padding = if family.language_model.is_some() { end } else { find(&json!(0)) };
            (config["pad_token_id"], config["bos_token_id"]) = (padding["id"].clone(), Value::Null);
            // The general class takes tokenizer.json as it is. A family's own would put its defaults over it.
            let settings = json!({
                "tokenizer_class": "PreTrainedTokenizerFast",
                "model_max_length": architecture["context"],
                "pad_token": padding["content"],
                "eos_token": end["content"],
            });
            tokenizer.map(|_| ("tokenizer_config.json", settings))
        }
    };
    Some([(CONFIG, config)].into_iter().chain(preprocessing).collect())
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
