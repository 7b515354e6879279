//! Models that do not suit their settings or their data.

use serde_json::json;

use super::fixtures::{images, masks, prose, reviews, small, train};
use crate::sandbox::Sandbox;

#[test]
fn wrong_settings_are_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    let data = prose(&sandbox);
    for (model, words) in [
        (small("gpt", json!({"heads": 3})), &["3 does not divide 16", "\"heads\": 3"][..]),
        (small("gpt", json!({"layers": 1u64 << 40})), &["at most 1024"]),
        (small("gpt", json!({"dropuot": 0.1})), &["did you mean `dropout`"]),
        (small("bert", json!({"attention_dropout": 1})), &["below 1"]),
        (small("llama", json!({"heads": 16})), &["even width"]),
        (small("llama", json!({"key_heads": 4})), &["4 does not divide 2"]),
        (json!({"type": "resnet", "depth": 20}), &["18, 34, 50"]),
        (json!({"type": "unet", "channels": []}), &["at least one level"]),
        (json!({"type": "cnn", "channels": [0]}), &["1 or more"]),
    ] {
        train(&sandbox, &data, model, json!({})).fails(2, words);
    }
}

#[test]
fn a_model_that_does_not_fit_the_data_says_where_and_what_would() {
    let sandbox = Sandbox::new();
    let (images, masks, prose, reviews) =
        (images(&sandbox, 4), masks(&sandbox, 4), prose(&sandbox), reviews(&sandbox));
    for (data, model, words) in [
        (&images, json!({"type": "cnn", "channels": [2, 2, 2, 2]}), &["`pools.3`", "[2, 2]", "1, 1, 2]"][..]),
        (&images, small("vit", json!({"patch": 3})), &["`vit.embeddings`", "[3, 3]", "[8, 8]"]),
        (&images, json!({"type": "unet", "channels": [2]}), &["predicts masks", "data::segmentation"]),
        (&images, small("bert", json!({})), &["takes text", "holds images", "`resnet`"]),
        (&images, json!({"type": "resnet", "width": 1u64 << 62}), &["numbers"]),
        (&masks, json!("resnet"), &["cannot predict masks", "`unet`"]),
        (&prose, small("bert", json!({})), &["cannot predict the next token", "`gpt`"]),
        (&prose, small("gpt", json!({"context": 4})), &["takes 4 tokens", "up to 8"]),
        (&prose, small("llama", json!({"vocabulary": 5})), &["for 5 tokens", "has 8"]),
        (&reviews, json!("resnet"), &["takes images", "`review` holds text"]),
    ] {
        let call = train(&sandbox, data, model, json!({})).fails(1, words);
        assert_eq!(call.step("model")["updates_run"], 0);
    }
}
