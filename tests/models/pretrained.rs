//! `pretrained`, on small checkpoints that `engine export` wrote. Those of other libraries are in checkpoints.rs.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::fixtures::{images, prose, reviews, small, tensors, train, with};
use crate::sandbox::Sandbox;

type Tensors = BTreeMap<String, Vec<f32>>;

/// Trains a model and leaves it in `checkpoint`, as transformers would have saved it.
pub fn checkpoint(sandbox: &Sandbox, data: &Value, model: Value) -> Tensors {
    train(sandbox, data, model, json!({})).succeeds();
    sandbox.engine(&["export", "model", "checkpoint"]).succeeds();
    fs::remove_file(sandbox.path("checkpoint/model.json")).unwrap();
    tensors(&sandbox.path("checkpoint"))
}

pub fn pretrained(fields: Value) -> Value {
    with(json!({"type": "pretrained", "path": "checkpoint"}), fields)
}

fn edit_config(sandbox: &Sandbox, fields: Value) {
    let config = serde_json::from_slice(&fs::read(sandbox.path("checkpoint/config.json")).unwrap()).unwrap();
    sandbox.write("checkpoint/config.json", with(config, fields).to_string());
}

fn changed<'a>(before: &Tensors, after: &'a Tensors) -> Vec<&'a str> {
    after
        .iter()
        .filter(|(name, values)| before.get(*name) != Some(values))
        .map(|(name, _)| name.as_str())
        .collect()
}

#[test]
fn a_head_is_kept_for_the_same_labels_in_any_order_and_new_for_others() {
    let sandbox = Sandbox::new();
    let data = images(&sandbox, 8);
    let before = checkpoint(&sandbox, &data, small("vit", json!({"patch": 4})));
    let tune = |frozen| {
        let call = train(&sandbox, &data, pretrained(json!({})), json!({"freeze": [{"parameters": frozen}]}));
        tensors(&call.succeeds().result("model"))
    };
    assert_eq!(changed(&before, &tune("backbone")), ["classifier.bias", "classifier.weight"]);
    assert_eq!(tune("head")["classifier.weight"], before["classifier.weight"]);

    edit_config(&sandbox, json!({"id2label": {"0": "light", "1": "dark"}}));
    let (first, second) = before["classifier.weight"].split_at(16);
    assert_eq!(tune("head")["classifier.weight"], [second, first].concat());
    edit_config(&sandbox, json!({"id2label": {"0": "cat", "1": "dark"}}));
    assert_eq!(tune("head")["classifier.bias"], [0.0; 2]);
}

#[test]
fn lora_trains_only_its_adapters_and_a_new_head() {
    let sandbox = Sandbox::new();
    let before = checkpoint(&sandbox, &prose(&sandbox), small("llama", json!({"layers": 1})));
    let model = |targets| pretrained(json!({"lora": {"rank": 2, "targets": targets}}));
    let after = tensors(
        &train(&sandbox, &reviews(&sandbox), model(json!(["v_proj"])), json!({})).succeeds().result("model"),
    );
    let [down, up] = ["A", "B"].map(|matrix| format!("model.layers.0.self_attn.v_proj.lora_{matrix}.weight"));
    assert_eq!(changed(&before, &after), [&down, &up, "score.weight"]);
    assert!(after[&up].len() == 16 * 2 && after[&up].iter().all(|&value| value != 0.0));
    train(&sandbox, &reviews(&sandbox), model(json!(["v_prj"])), json!({}))
        .fails(1, &["did you mean `v_proj`"]);
}

#[test]
fn shards_and_names_without_their_first_part_give_the_same_model() {
    let sandbox = Sandbox::new();
    let data = prose(&sandbox);
    checkpoint(&sandbox, &data, small("gpt", json!({})));
    let tuned =
        || tensors(&train(&sandbox, &data, pretrained(json!({})), json!({})).succeeds().result("model"));
    let whole = tuned();

    let path = sandbox.path("checkpoint/model.safetensors");
    let file = engine_formats::safetensors::Reader::open(&path).unwrap();
    let all: Vec<_> = file.names().into_iter().map(|name| (file.floats(&name).unwrap(), name)).collect();
    for (number, shard) in (1..).zip(all.chunks(all.len().div_ceil(2))) {
        let bare = shard.iter().map(|(values, name)| {
            (&name["transformer.".len()..], values.shape(), values.as_slice().unwrap())
        });
        engine_formats::safetensors::write(
            &path.with_file_name(format!("model-0000{number}-of-00002.safetensors")),
            bare,
        )
        .unwrap();
    }
    drop(file);
    fs::remove_file(path).unwrap();
    assert_eq!(tuned(), whole);
}

#[test]
fn an_unsupported_checkpoint_is_named_with_the_cause() {
    let sandbox = Sandbox::new();
    let data = prose(&sandbox);
    checkpoint(&sandbox, &data, small("gpt", json!({})));
    let refuses =
        |words: &[&str]| drop(train(&sandbox, &data, pretrained(json!({})), json!({})).fails(1, words));
    let config = fs::read(sandbox.path("checkpoint/config.json")).unwrap();
    for (fields, words) in [
        (
            json!({"model_type": "t5"}),
            &["`checkpoint`", "config.json", "\"t5\" is not supported", "`llama`"][..],
        ),
        (json!({"architecture": "convnext_tiny"}), &["`convnext_tiny` is not supported"]),
        (json!({"scale_attn_weights": false}), &["`scale_attn_weights` is false"]),
        (json!({"quantization_config": {"bits": 4}}), &["quantised"]),
        (json!({"n_head": "two"}), &["config.json", "two"]),
        (json!({"n_layer": 3}), &["`transformer.h.2.ln_1.weight` is not in model.safetensors"]),
        (json!({"n_inner": 32}), &["mlp.c_fc.weight", "[16, 64]", "[16, 32]"]),
    ] {
        edit_config(&sandbox, fields);
        refuses(words);
        sandbox.write("checkpoint/config.json", &config);
    }
    sandbox.write("checkpoint/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    refuses(&["model.safetensors", "not a whole safetensors file"]);
    for (file, words) in [
        ("model.safetensors", "pytorch_model.bin"),
        ("tokenizer.json", "no tokenizer.json"),
        ("config.json", "`init`"),
    ] {
        fs::remove_file(sandbox.path("checkpoint").join(file)).unwrap();
        refuses(&[words]);
    }
}
