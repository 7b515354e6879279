//! `engine export`. That other libraries load the result is shown in checkpoints.rs.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::checkpoints::logits_of;
use super::fixtures::{assert_close, images, lines, prose, small, steps, tensors, train, with};
use super::pretrained::{checkpoint, pretrained};
use crate::sandbox::Sandbox;

#[test]
fn the_card_tells_the_pipeline_the_data_the_metrics_and_the_digests() {
    let sandbox = Sandbox::new();
    let data = images(&sandbox, 8);
    fs::rename(sandbox.path("photos/dark"), sandbox.path("photos/[dark]")).unwrap();
    let mut steps = steps(&data, json!({"type": "cnn", "channels": [4]}), json!({}));
    steps["score"] =
        json!({"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}, "split": "train"});
    let run = sandbox.pipeline(steps).run(&[]).succeeds();
    assert_eq!(
        sandbox.engine(&["export", "model", "out/net", "--json"]).succeeds().json()["library"],
        Value::Null
    );

    let card = fs::read_to_string(sandbox.path("out/net/README.md")).unwrap();
    let sha256 = Sha256::digest(fs::read(sandbox.path("out/net/model.safetensors")).unwrap());
    for wanted in [
        format!(
            "| model.safetensors | {} |",
            sha256.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        ),
        format!("| data | {} |", run.step("data")["id"].as_str().unwrap()),
        format!("| loss | {} |", run.metrics("score")["loss"]),
        r#""learning_rate": 0.01"#.into(),
        r#""$content": "#.into(),
        "one of &#91;dark&#93;, light".into(),
    ] {
        assert!(card.contains(&wanted), "no {wanted} in {card}");
    }
    assert!(!card.contains(sandbox.path("").to_str().unwrap()));

    let predict = |model| sandbox.engine(&["predict", model, "photos"]).succeeds().stdout;
    assert_eq!(predict("out/net"), predict("model"));
    sandbox.engine(&["export", "model", "photos"]).fails(2, &["`photos` is already there"]);
    sandbox.engine(&["export", "data", "out/data"]).fails(2, &["not a trained model"]);
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 1);
}

#[test]
fn merged_adapters_compute_what_they_did_apart() {
    for model in [small("gpt", json!({"bias": false})), small("llama", json!({"key_heads": 1}))] {
        let sandbox = Sandbox::new();
        let data = prose(&sandbox);
        let before = checkpoint(&sandbox, &data, model);
        let tuned = train(&sandbox, &data, pretrained(json!({"lora": {"rank": 3, "alpha": 5}})), json!({}))
            .succeeds();
        sandbox.engine(&["export", "model", "merged"]).succeeds();
        assert!(tensors(&sandbox.path("merged")).keys().eq(before.keys()));

        let [apart, merged, base] =
            [tuned.result("model"), sandbox.path("merged"), sandbox.path("checkpoint")]
                .map(|it| logits_of(&it, &[6, 5, 2]));
        assert_close("the logits", &merged, &apart, 1e-5);
        assert!(base.iter().zip(apart).any(|(base, apart)| (base - apart).abs() > 1e-2));
    }
}

#[test]
fn a_regression_leaves_in_the_units_of_its_data() {
    let sandbox = Sandbox::new();
    sandbox.write("prices.csv", "review,price\ngood film,1000.5\nbad film,1300\ngood,1100\nbad,900\n");
    let data = json!({"type": "data::table", "path": "prices.csv", "text": ["review"], "target": "price"});
    let price = |model| {
        lines(&sandbox.engine(&["predict", model, "prices.csv", "--jsonl"]).stdout)[2]["price"]
            .as_f64()
            .unwrap() as f32
    };
    let export = |family| {
        train(&sandbox, &data, small(family, json!({})), json!({})).succeeds();
        let library = sandbox.engine(&["export", "model", family, "--json"]).json()["library"].clone();
        assert_close(family, &[price(family)], &[price("model")], 1e-3);
        library
    };
    assert_eq!(export("bert"), "transformers");
    assert_close("the raw output", &logits_of(&sandbox.path("bert"), &[2]), &[price("model")], 1e-3);
    // Its head has no bias to take the mean.
    assert_eq!(export("gpt"), Value::Null);
}

#[test]
fn only_a_special_token_is_named_as_the_end_or_the_padding() {
    let sandbox = Sandbox::new();
    let data = prose(&sandbox);
    let read = |name: &str| serde_json::from_slice::<Value>(&fs::read(sandbox.path(name)).unwrap()).unwrap();
    let special = json!({
        "id": 0, "content": "[PAD]", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    sandbox.write(
        "tokenizer.json",
        with(read("tokenizer.json"), json!({"added_tokens": [special]})).to_string(),
    );
    for (folder, end, named) in [("special", 0, json!(["[PAD]", 0])), ("plain", 7, json!([null, null]))] {
        train(&sandbox, &data, small("gpt", json!({"end_tokens": [end]})), json!({})).succeeds();
        sandbox.engine(&["export", "model", folder]).succeeds();
        let [tokenizer, config] =
            ["tokenizer_config", "config"].map(|it| read(&format!("{folder}/{it}.json")));
        assert_eq!(json!([tokenizer["pad_token"], config["pad_token_id"]]), named);
        assert_eq!(config["eos_token_id"], end);
    }
}
