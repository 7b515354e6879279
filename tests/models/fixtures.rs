//! Small datasets of each kind, and pipelines that train on them.

use std::collections::BTreeMap;
use std::path::Path;

use engine_formats::safetensors::Reader;
use serde_json::{Value, json};

use super::formula::integers;
use crate::sandbox::{Call, Sandbox};

pub const WORDS: [&str; 8] = ["[PAD]", "[UNK]", "good", "bad", "film", "very", "a", "."];

/// `fields` over `base`.
pub fn with(mut base: Value, fields: Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

/// The steps `data` and `model`. `fields` go in the latter, which by default makes three updates.
pub fn steps(data: &Value, model: Value, fields: Value) -> Value {
    let optimizer = json!({"type": "adamw", "learning_rate": 0.01});
    let train = json!({"type": "train", "dataset": {"ref": "data"}, "model": model, "optimizer": optimizer, "train_steps": 3});
    json!({"data": data, "model": with(train, fields)})
}

pub fn train(sandbox: &Sandbox, data: &Value, model: Value, fields: Value) -> Call {
    sandbox.pipeline(steps(data, model, fields)).run(&[])
}

/// A transformer of this type that is quick to train.
pub fn small(family: &str, fields: Value) -> Value {
    with(json!({"type": family, "width": 16, "layers": 2, "heads": 2}), fields)
}

/// Writes a PNG whose value at `[row, column, channel]` is given, and the folders around it.
pub fn write_image(sandbox: &Sandbox, name: &str, shape: [usize; 3], value: impl Fn([usize; 3]) -> u8) {
    let image = ndarray::Array3::from_shape_fn(shape, |place| value(place.into()));
    engine_formats::image::write_png(&sandbox.write(name, "").path(name), image.view()).unwrap();
}

/// `count` noisy 8 by 8 images in the classes `dark` and `light`.
pub fn images(sandbox: &Sandbox, count: usize) -> Value {
    for index in 0..count {
        let (noise, (class, level)) =
            (integers(&index.to_string(), 192, 100), [("dark", 0), ("light", 150)][index % 2]);
        let pixel =
            |[row, column, channel]: [usize; 3]| level + noise[(row * 8 + column) * 3 + channel] as u8;
        write_image(sandbox, &format!("photos/{class}/{index:03}.png"), [8, 8, 3], pixel);
    }
    json!({"type": "data::images", "path": "photos"})
}

/// `count` 8 by 8 images, each with a bright band at its left, and masks of the bands.
pub fn masks(sandbox: &Sandbox, count: usize) -> Value {
    for index in 0..count {
        let in_band = |[_, column, _]: [usize; 3]| u8::from(column <= index % 6);
        write_image(sandbox, &format!("scans/{index:03}.png"), [8, 8, 1], |place| {
            200 * in_band(place) + place[0] as u8
        });
        write_image(sandbox, &format!("masks/{index:03}.png"), [8, 8, 1], |place| 255 * in_band(place));
    }
    json!({"type": "data::segmentation", "images": "scans", "masks": "masks"})
}

/// A table of reviews, whose `mood` is told by one word.
pub fn reviews(sandbox: &Sandbox) -> Value {
    let row = |index: usize| {
        let (word, mood) = [("good", "glad"), ("bad", "sad")][index % 2];
        format!("a {}{word} film,{mood}\n", "very ".repeat(index % 5))
    };
    sandbox.write("reviews.csv", "review,mood\n".to_owned() + &(0..64).map(row).collect::<String>());
    json!({"type": "data::table", "path": "reviews.csv", "text": ["review"], "target": "mood"})
}

/// A running text that repeats itself, in the words of a Hugging Face tokenizer.
pub fn prose(sandbox: &Sandbox) -> Value {
    let vocabulary: BTreeMap<_, _> = WORDS.into_iter().zip(0..).collect();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "normalizer": null, "post_processor": null,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": false},
        "model": {
            "type": "WordPiece", "vocab": vocabulary, "unk_token": "[UNK]",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    });
    sandbox
        .write("tokenizer.json", tokenizer.to_string())
        .write("prose.txt", "a very good film . ".repeat(120));
    json!({"type": "data::text", "path": "prose.txt", "tokenizer": "tokenizer.json", "context": 8})
}

/// Each tensor of the model in `folder`.
pub fn tensors(folder: &Path) -> BTreeMap<String, Vec<f32>> {
    let file = Reader::open(&folder.join("model.safetensors")).unwrap();
    file.names()
        .into_iter()
        .map(|name| (name.clone(), file.floats(&name).unwrap().into_iter().collect()))
        .collect()
}

/// The objects of JSON Lines.
pub fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_close(what: &str, found: &[f32], wanted: &[f32], tolerance: f32) {
    assert_eq!(found.len(), wanted.len(), "{what}");
    for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        assert!((found - wanted).abs() <= tolerance, "{what}, at {index}: {found}, and not {wanted}");
    }
}
