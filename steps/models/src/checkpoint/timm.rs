//! timm's `config.json`.

use std::collections::BTreeMap;

use engine_core::{Error, Result, ResultExt};
use engine_data::{InputKind, Pretrained};
use engine_formats::image::Framing;
use engine_nn::models::ResNet;
use engine_train::Head;
use serde_json::{Map, Value, json};

use super::{CONFIG, Description, TRACED, field, statistics, statistics_of, unsupported};

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];
const IMAGENET_CROP: f64 = 0.875;

pub(super) fn wrote(config: &Value) -> bool {
    config.get("architecture").is_some()
}

/// The built-in model, if it is a plain ResNet.
pub(super) fn architecture(config: &Value) -> Result<Value> {
    let name = config["architecture"].as_str().unwrap_or_default();
    let depth = name.strip_prefix("resnet").and_then(|depth| depth.parse().ok());
    let Some(depth) = depth.filter(|&depth| ResNet { depth, ..ResNet::default() }.stages().is_some()) else {
        let error = Error::new(format!("timm's `{name}` is not supported"));
        return Err(error.hint(format!("its resnet18 to resnet152 are built in; {TRACED}")));
    };
    let arguments: Map<String, Value> = field(config, "model_args")?.unwrap_or_default();
    for (name, value) in
        arguments.iter().chain(config.as_object().and_then(|it| it.get_key_value("global_pool")))
    {
        let is_supported = match name.as_str() {
            "global_pool" => value == "avg" || value.is_null(),
            name => ["in_chans", "num_classes"].contains(&name) || name.starts_with("drop_"),
        };
        if !is_supported {
            return Err(unsupported(name, value));
        }
    }
    let dropout: f64 = field(&config["model_args"], "drop_rate")?.unwrap_or_default();
    Ok(json!({"type": "resnet", "depth": depth, "stem": "large", "dropout": dropout}))
}

/// Older releases kept these settings at the top.
fn data_settings(config: &Value) -> Result<(&Value, [usize; 2])> {
    let data = config.get("pretrained_cfg").unwrap_or(config);
    Ok((
        data,
        field::<[usize; 3]>(data, "input_size")?.map_or([224; 2], |[_, height, width]| [height, width]),
    ))
}

pub(super) fn inputs(config: &Value) -> Result<Pretrained> {
    let (data, size) = data_settings(config)?;
    let mean = field(data, "mean")?.unwrap_or(IMAGENET_MEAN.into());
    let image_statistics = Some(statistics(mean, field(data, "std")?.unwrap_or(IMAGENET_DEVIATION.into()))?);
    let image_size = Some(size).filter(|_| data["fixed_input_size"] == true);
    Ok(Pretrained { image_statistics, image_size, ..Pretrained::default() })
}

pub(super) fn read(config: &Value) -> Result<Description> {
    let (architecture, (data, size)) = (architecture(config)?, data_settings(config)?);
    let arguments: Map<String, Value> = field(config, "model_args")?.unwrap_or_default();
    let is_other_dropout = |&(name, rate): &(&String, &Value)| {
        name.starts_with("drop_") && name != "drop_rate" && rate.as_f64().is_some_and(|rate| rate > 0.0)
    };
    Ok(Description {
        architecture,
        preprocessing: inputs(config)?,
        image_size: Some(size),
        framing: Some(framing(data, size).context(CONFIG)),
        labels: labels(config)?,
        other_task: None,
        other_dropout: arguments
            .iter()
            .find(is_other_dropout)
            .map(|(name, rate)| unsupported(name, rate).context(CONFIG)),
    })
}

/// What `create_transform` makes of these settings for evaluation.
fn framing(data: &Value, size: [usize; 2]) -> Result<Framing> {
    let is_other = |name: &str, default: &str, other: &str| match &data[name] {
        value if value.is_null() || value == default => Ok(false),
        value if value == other => Ok(true),
        value => Err(unsupported(name, value)),
    };
    let share = field(data, "crop_pct")?.unwrap_or(IMAGENET_CROP);
    if !(0.01..=1.0).contains(&share) {
        return Err(unsupported("crop_pct", &data["crop_pct"]));
    }
    Ok(Framing {
        scaled: size.map(|side| (side as f64 / share) as usize),
        stretches: is_other("crop_mode", "center", "squash")?,
        is_bilinear: is_other("interpolation", "bicubic", "bilinear")?,
        rounds_margin_to_even: true,
    })
}

/// They are a list, or an object if some outputs have none. Older releases called them `labels`.
fn labels(config: &Value) -> Result<BTreeMap<usize, String>> {
    let name = if config["label_names"].is_null() { "labels" } else { "label_names" };
    if config[name].is_object() {
        return Ok(field(config, name)?.unwrap_or_default());
    }
    Ok(field::<Vec<String>>(config, name)?.into_iter().flatten().enumerate().collect())
}

/// The config under which timm builds this network, if it can.
pub fn write(resnet: &ResNet, head: &Head, [height, width, channels]: [usize; 3]) -> Option<Value> {
    if resnet.width != ResNet::default().width || resnet.stem.is_small_for([height, width]) {
        return None;
    }
    let labels = head.signature.target.labels();
    let mut config = json!({
        "architecture": format!("resnet{}", resnet.depth),
        "num_classes": labels.len(),
        "label_names": labels,
        "model_args": {"in_chans": channels},
        "pretrained_cfg": {"num_classes": labels.len(), "classifier": "fc"},
    });
    describe_inputs(&mut config, head);
    Some(config)
}

/// Has timm prepare images as the engine did for this head.
pub fn describe_inputs(config: &mut Value, head: &Head) {
    let InputKind::Image { height, width, channels } = head.signature.inputs[0].kind else { return };
    let statistics = statistics_of(head, channels);
    let settings = json!({
        "input_size": [channels, height, width],
        "test_input_size": null,
        "crop_pct": 1.0,
        "test_crop_pct": null,
        "crop_mode": "center",
        "interpolation": "bicubic",
        "mean": statistics.mean,
        "std": statistics.std,
    });
    settings
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| config["pretrained_cfg"][name] = value.clone());
}
