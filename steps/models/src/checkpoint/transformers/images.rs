//! The settings of transformers' image processors.

use engine_core::{Error, Result, ResultExt};
use engine_data::ImageStatistics;
use engine_formats::image::Framing;
use serde_json::{Value, json};

use crate::checkpoint::{CONFIG, IMAGE_PROCESSOR, field, statistics, unsupported};

/// Pillow's numbers for its filters.
const BILINEAR: u8 = 2;
const BICUBIC: u8 = 3;

/// The height and width that a model takes.
pub fn size(config: &Value) -> Result<[usize; 2]> {
    Ok(match field(config, "image_size") {
        Ok(side) => [side.unwrap_or(224); 2],
        Err(_) => field(config, "image_size")?.unwrap_or_default(),
    })
}

/// The height and width of what a processor gives, if it says both.
pub fn cropped(processor: &Value) -> Option<[usize; 2]> {
    let size = &processor[if processor["do_center_crop"] == true { "crop_size" } else { "size" }];
    let [height, width] = ["height", "width"].map(|side| size[side].as_u64().or(size.as_u64()));
    Some([height? as usize, width? as usize])
}

pub fn standardising(config: &Value, processor: &Value) -> Result<ImageStatistics> {
    let channels = field(config, "num_channels").context(CONFIG)?.unwrap_or(3).min(4);
    let factor = processor["rescale_factor"].as_f64().map_or(1.0, |factor| factor * 255.0);
    if processor["do_rescale"] == false || (factor - 1.0).abs() > 1e-6 {
        return Err(Error::new("only pixels rescaled by 1/255 are supported").context(IMAGE_PROCESSOR));
    }
    let each = |name, unchanged| match processor["do_normalize"].as_bool() {
        Some(false) => Ok(vec![unchanged; channels]),
        _ => field(processor, name).map(|given| given.unwrap_or(vec![0.5; channels])),
    };
    let read = || statistics(each("image_mean", 0.0)?, each("image_std", 1.0)?);
    read().context(IMAGE_PROCESSOR)
}

/// How `processor` scales and crops for a model that takes `size`. Each class has defaults of its own.
pub fn framing(processor: &Value, size: [usize; 2]) -> Result<Framing> {
    let class =
        ["image_processor_type", "feature_extractor_type"].iter().find_map(|it| processor[it].as_str());
    let is = |family| class.unwrap_or("ViT").starts_with(family);
    let keeps_proportions = is("Bit") || is("CLIP");
    let refusal = |name| Err(unsupported(name, &processor[name]));
    let is_bilinear = match field(processor, "resample")? {
        None => is("ViT"),
        Some(filter @ (BILINEAR | BICUBIC)) => filter == BILINEAR,
        Some(_) => return refusal("resample"),
    };
    let whole = Framing { scaled: size, stretches: true, is_bilinear, rounds_margin_to_even: false };
    if is("ConvNext") {
        return refusal("crop_pct");
    } else if !field(processor, "do_center_crop")?.unwrap_or(keeps_proportions || is("DeiT")) {
        return Ok(whole);
    } else if processor["do_resize"] == false {
        return refusal("do_resize");
    }

    let given = &processor["size"];
    let side = |value: &Value| value.as_u64().map(|side| side as usize);
    let both = |height, width| side(height).zip(side(width)).map(|(height, width)| [height, width]);
    let (scaled, stretches) = match given {
        Value::Null => (Some([if is("DeiT") { 256 } else { 224 }; 2]), !keeps_proportions),
        Value::Number(_) => (both(given, given), !keeps_proportions),
        Value::Array(_) => (both(&given[0], &given[1]), true),
        _ if !given["longest_edge"].is_null() => (None, false),
        _ if given["shortest_edge"].is_null() => (both(&given["height"], &given["width"]), true),
        _ => (side(&given["shortest_edge"]).map(|side| [side; 2]), false),
    };
    // Transformers would pad an image that it has scaled to less than the crop.
    match scaled.filter(|scaled| scaled[0] >= size[0] && scaled[1] >= size[1]) {
        Some(scaled) => Ok(Framing { scaled, stretches, ..whole }),
        None => refusal("size"),
    }
}

/// ViT's own processor stretches. BiT's scales and crops as the engine does, but only to a square.
pub fn processor([height, width]: [usize; 2], ImageStatistics { mean, std }: ImageStatistics) -> Value {
    let size = json!({"height": height, "width": width});
    json!({
        "image_processor_type": "BitImageProcessor",
        "size": if height == width { json!({"shortest_edge": height}) } else { size.clone() },
        "crop_size": size,
        "do_convert_rgb": mean.len() == 3,
        "resample": BICUBIC,
        "image_mean": mean,
        "image_std": std,
    })
}
