//! `pretrained`, on small checkpoints that `engine export` wrote. Those of other libraries are in checkpoints.rs.

use std::collections::BTreeMap;
use std::fs;

use engine_formats::image::{self, Fit};
use engine_formats::safetensors;
use serde_json::{Value, json};

use super::checkpoints::logits_of;
use super::fixtures::{images, prose, reviews, small, tensors, train, with, write_image};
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

/// Cuts a GPT-2 in `checkpoint` in two, with an index, and with the names of a model that has no head.
pub fn shard(sandbox: &Sandbox, shards: [&str; 2]) {
    let (path, mut places) = (sandbox.path("checkpoint/model.safetensors"), BTreeMap::new());
    let file = safetensors::Reader::open(&path).unwrap();
    let bare = |name: String| (file.floats(&name).unwrap(), name["transformer.".len()..].to_owned());
    let all = Vec::from_iter(file.names().into_iter().map(bare));
    for (shard, tensors) in shards.into_iter().zip(all.chunks(all.len().div_ceil(2))) {
        places.extend(tensors.iter().map(|(_, name)| (name, shard)));
        let views = tensors.iter().map(|(values, name)| (name, values.shape(), values.as_slice().unwrap()));
        safetensors::write(&path.with_file_name(shard), views).unwrap();
    }
    drop(file);
    fs::remove_file(path).unwrap();
    sandbox.write("checkpoint/model.safetensors.index.json", json!({"weight_map": places}).to_string());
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

    let [first, second] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    shard(&sandbox, [first, second]);
    let path = |name: &str| sandbox.path("checkpoint").join(name);
    // What an earlier save left there sorts last, and has other weights.
    let stale = [("wte.weight", [8, 16], &[0.5; 128][..])];
    safetensors::write(&path("model-00003-of-00003.safetensors"), stale).unwrap();
    assert_eq!(tuned(), whole);

    let refuses = |words| drop(train(&sandbox, &data, pretrained(json!({})), json!({})).fails(1, words));
    fs::rename(path(second), path("aside")).unwrap();
    refuses(&["lists `model-00002-of-00002.safetensors`"]);
    fs::rename(path("aside"), path(second)).unwrap();
    fs::remove_file(path("model.safetensors.index.json")).unwrap();
    refuses(&["`wte.weight` is in both"]);
    fs::remove_file(path("model-00003-of-00003.safetensors")).unwrap();
    assert_eq!(tuned(), whole);
}

#[test]
fn each_spelling_of_llamas_settings_is_read_as_transformers_reads_it() {
    let sandbox = Sandbox::new();
    let factors = json!({"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4});
    let scaling = with(factors.clone(), json!({"original_max_position_embeddings": 8}));
    let model = json!({"rope_theta": 50, "rope_scaling": scaling, "tie_embeddings": false});
    checkpoint(&sandbox, &prose(&sandbox), small("llama", model));
    let logits = || logits_of(&sandbox.path("checkpoint"), &[6, 5, 2, 4, 7]);
    let (wanted, all) = (logits(), with(factors, json!({"rope_type": "llama3", "rope_theta": 50})));
    for fields in [
        json!({"rope_parameters": null}),
        json!({"rope_theta": 10000, "rope_scaling": all}),
        json!({"rope_parameters": {"rope_type": "default", "rope_theta": 10000}}),
        json!({"rope_scaling": null, "rope_parameters": all}),
        json!({"tie_word_embeddings": true}),
    ] {
        edit_config(&sandbox, fields.clone());
        assert_eq!(logits(), wanted, "{fields}");
    }

    sandbox.write(
        "checkpoint/generation_config.json",
        json!({"eos_token_id": Vec::from_iter(0..8)}).to_string(),
    );
    let call = sandbox
        .pipeline(json!({"text": {"type": "generate", "model": "checkpoint", "prompt": "a"}}))
        .run(&[]);
    assert_eq!(call.succeeds().metrics("text")["tokens"], 0);
}

#[test]
fn a_checkpoint_stretches_or_crops_photos_as_its_image_processor_does() {
    let sandbox = Sandbox::new();
    checkpoint(&sandbox, &images(&sandbox, 8), small("vit", json!({"patch": 4})));
    write_image(
        &sandbox,
        "wide.png",
        [8, 64, 3],
        |[_, column, _]| if (20..44).contains(&column) { 200 } else { 0 },
    );
    write_image(&sandbox, "centre.png", [8, 8, 3], |_| 200);
    let stretched = image::read(&sandbox.path("wide.png"), [8, 8, 3], Fit::Stretch).unwrap();
    image::write_png(&sandbox.path("stretched.png"), stretched.view()).unwrap();
    let predict = |photo| sandbox.engine(&["predict", "checkpoint", photo]);
    let answer = |photo| predict(photo).succeeds().stdout;
    assert_eq!(answer("wide.png"), answer("centre.png"));
    sandbox.write("checkpoint/preprocessor_config.json", r#"{"size": 8, "resample": 3}"#);
    assert_eq!(answer("wide.png"), answer("stretched.png"));
    assert_ne!(answer("wide.png"), answer("centre.png"));
    let processor = |fields: Value| sandbox.write("checkpoint/preprocessor_config.json", fields.to_string());
    processor(json!({"size": 8}));
    assert_ne!(answer("wide.png"), answer("stretched.png"), "ViT's own filter is bilinear");

    let is_inside = |[row, column, _]: [usize; 3]| (2..10).contains(&row) && (2..10).contains(&column);
    write_image(&sandbox, "bordered.png", [12, 12, 3], |place| if is_inside(place) { 200 } else { 0 });
    processor(json!({"image_processor_type": "DeiTImageProcessor", "size": 12, "crop_size": 8}));
    assert_eq!(answer("bordered.png"), answer("centre.png"));
    processor(json!({"do_center_crop": true, "size": 4}));
    predict("wide.png").fails(2, &["preprocessor_config.json", "`size` is 4"]);
    processor(json!({"resample": 1}));
    predict("wide.png").fails(2, &["preprocessor_config.json", "`resample` is 1"]);
    train(&sandbox, &images(&sandbox, 8), pretrained(json!({})), json!({})).succeeds();
    processor(json!({}));

    edit_config(&sandbox, json!({"hidden_size": 1 << 15, "intermediate_size": 1 << 18}));
    predict("wide.png").fails(2, &["has the shape [16"]);
    edit_config(&sandbox, json!({"image_size": 1 << 20}));
    predict("wide.png").fails(2, &["1048576 by 1048576"]);
    fs::remove_file(sandbox.path("checkpoint/preprocessor_config.json")).unwrap();
    predict("wide.png").fails(2, &["no preprocessor_config.json", "`save_pretrained`"]);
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
            &["`checkpoint`", "config.json", "\"t5\" is not supported", "ENGINE_PYTHON"][..],
        ),
        (json!({"architecture": "convnext_tiny"}), &["`convnext_tiny` is not supported"]),
        (json!({"scale_attn_weights": false}), &["`scale_attn_weights` is false"]),
        (json!({"is_causal": false}), &["`is_causal` is false"]),
        (json!({"num_attention_heads": 3}), &["3 does not divide 16"]),
        (
            json!({"architecture": "resnet18", "model_args": {"global_pool": "max"}}),
            &["`global_pool` is \"max\""],
        ),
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
