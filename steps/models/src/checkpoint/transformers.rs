//! The JSON files of transformers, read and written.

use std::collections::BTreeMap;
use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use engine_data::{ImageStatistics, InputKind, Pretrained, TargetKind, Tokenizer};
use engine_train::Head;
use serde_json::{Value, json};

use super::families::{ACTIVATIONS, FAMILIES, Family};
use super::{CONFIG, Description, IMAGE_PROCESSOR, TOKENIZER, field, read_json, statistics};

pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

pub(super) fn read(config: &Value, folder: &Path) -> Result<Description> {
    let architecture = architecture(config).context(CONFIG)?;
    let preprocessing = match architecture["context"].as_u64() {
        Some(context) => {
            if !folder.join(TOKENIZER).is_file() {
                let error = Error::new(format!("it has no {TOKENIZER}"));
                return Err(error.hint("save its tokenizer beside it, with `save_pretrained`"));
            }
            let tokenizer = Some(Tokenizer::from_file(folder)?);
            Pretrained { tokenizer, max_length: Some(context as usize), ..Pretrained::default() }
        }
        None => image_preprocessing(config, folder)?,
    };
    let labels: BTreeMap<usize, String> = field(config, "id2label").context(CONFIG)?.unwrap_or_default();
    // A head that labels each token has the same names and shapes as one for whole texts.
    let is_per_token =
        config["architectures"][0].as_str().is_some_and(|class| class.ends_with("ForTokenClassification"));
    let chooses_one =
        !is_per_token && config["problem_type"].as_str().is_none_or(|it| it == "single_label_classification");
    Ok(Description {
        chooses_one,
        architecture,
        image_size: preprocessing.image_size,
        preprocessing,
        labels: labels.into_values().collect(),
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
        // Since its fifth version, transformers keeps both settings of the rotations in one object.
        let newer = match ours {
            "rope_theta" => config["rope_parameters"].get(theirs),
            "rope_scaling" => config.get("rope_parameters"),
            _ => None,
        };
        let value = newer.or(config.get(theirs)).filter(|value| !value.is_null());
        architecture[ours] = read_setting(ours, value.cloned().unwrap_or_else(|| literal(default)))?;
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

fn read_setting(ours: &str, value: Value) -> Result<Value> {
    Ok(match (ours, value) {
        ("activation", name) => {
            ACTIVATIONS.iter().find(|[_, theirs]| name == *theirs).map_or(name, |[ours, _]| json!(ours))
        }
        ("end_tokens", Value::Null) => json!([]),
        ("end_tokens", Value::Number(token)) => json!([token]),
        ("rope_scaling", Value::Object(mut fields)) => {
            let [kind, old_kind, _] =
                ["rope_type", "type", "rope_theta"].map(|name| fields.shift_remove(name));
            match kind.or(old_kind).as_ref().and_then(Value::as_str) {
                None | Some("default") => Value::Null,
                Some("llama3") => fields.into(),
                Some(other) => {
                    return Err(Error::new(format!(
                        "`{other}` scaling of rotary positions is not supported"
                    )));
                }
            }
        }
        (_, value) => value,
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

fn literal(json: &str) -> Value {
    serde_json::from_str(json).expect("the table of families holds JSON")
}

fn image_preprocessing(config: &Value, folder: &Path) -> Result<Pretrained> {
    let size = match field(config, "image_size") {
        Ok(side) => [side.unwrap_or(224); 2],
        Err(_) => field(config, "image_size").context(CONFIG)?.unwrap_or_default(),
    };
    let channels = field(config, "num_channels").context(CONFIG)?.unwrap_or(3).min(4);
    let processor = if folder.join(IMAGE_PROCESSOR).is_file() {
        read_json(folder, IMAGE_PROCESSOR)?
    } else {
        Value::Null
    };
    let factor = processor["rescale_factor"].as_f64().map_or(1.0, |factor| factor * 255.0);
    if processor["do_rescale"] == false || (factor - 1.0).abs() > 1e-6 {
        return Err(Error::new("only pixels rescaled by 1/255 are supported").context(IMAGE_PROCESSOR));
    }
    let each = |name, unchanged| match processor["do_normalize"].as_bool() {
        Some(false) => Ok(vec![unchanged; channels]),
        _ => field(&processor, name).map(|given| given.unwrap_or(vec![0.5; channels])),
    };
    let read = || statistics(each("image_mean", 0.0)?, each("image_std", 1.0)?);
    Ok(Pretrained {
        image_size: Some(size),
        image_statistics: Some(read().context(IMAGE_PROCESSOR)?),
        ..Pretrained::default()
    })
}

/// The files with which transformers builds `architecture`, whose sizes must all be given. None if it cannot.
pub fn write(architecture: &Value, head: &Head) -> Option<Vec<(&'static str, Value)>> {
    let family = FAMILIES.iter().find(|family| architecture["type"] == family.part)?;
    let target = &head.signature.target;
    let language_model = family.language_model.filter(|_| matches!(target, TargetKind::NextToken { .. }));
    let class = language_model.unwrap_or(family.classifier);
    let mut config = json!({"model_type": family.model_type, "architectures": [class]});
    for &[ours, theirs, _] in family.fields {
        config[theirs] = write_setting(ours, architecture[ours].clone());
    }
    family.fixed.iter().for_each(|&[name, only]| config[name] = literal(only));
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
            Some((IMAGE_PROCESSOR, image_processor([height, width], statistics_of(head, channels))))
        }
        _ => {
            // Decoders pad with their end token, and BERT's vocabularies start with the padding.
            let end = architecture["end_tokens"][0].as_u64().map(|token| token as u32);
            let padding = if family.language_model.is_some() { end } else { Some(0) };
            (config["pad_token_id"], config["bos_token_id"]) = (json!(padding), Value::Null);
            let tokenizer = head.preprocessing.tokenizer();
            tokenizer.map(|tokenizer| {
                (TOKENIZER_CONFIG, tokenizer_config(tokenizer, architecture, [padding, end]))
            })
        }
    };
    Some([(CONFIG, config)].into_iter().chain(preprocessing).collect())
}

/// What a head's images are standardised with. Arrays are taken as they are.
pub(super) fn statistics_of(head: &Head, channels: usize) -> ImageStatistics {
    let unchanged = ImageStatistics { mean: vec![0.0; channels], std: vec![1.0; channels] };
    head.preprocessing.image_statistics().cloned().unwrap_or(unchanged)
}

/// ViT's own processor stretches. BiT's scales and crops as the engine does, but only to a square.
fn image_processor([height, width]: [usize; 2], ImageStatistics { mean, std }: ImageStatistics) -> Value {
    const PILLOW_BICUBIC: u8 = 3;
    let size = json!({"height": height, "width": width});
    json!({
        "image_processor_type": "BitImageProcessor",
        "size": if height == width { json!({"shortest_edge": height}) } else { size.clone() },
        "crop_size": size,
        "do_convert_rgb": mean.len() == 3,
        "resample": PILLOW_BICUBIC,
        "image_mean": mean,
        "image_std": std,
    })
}

fn tokenizer_config(tokenizer: &Tokenizer, architecture: &Value, [padding, end]: [Option<u32>; 2]) -> Value {
    let text = |token: Option<u32>| tokenizer.decode(&[token?]).ok();
    // The general class takes tokenizer.json as it is. A family's own would put its defaults over it.
    json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": architecture["context"],
        "pad_token": text(padding),
        "eos_token": text(end),
    })
}
