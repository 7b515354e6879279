//! The `graph` model.

use serde_json::{Value, json};

use super::fixtures::{prose, small, steps, tensors, train, with, write_image};
use super::pretrained::{checkpoint, pretrained};
use crate::sandbox::Sandbox;

/// A table whose `score` is the sum of what a number, a word and a photo each tell.
fn listings(sandbox: &Sandbox) -> Value {
    let mut table = "size,note,photo,score,double\n".to_owned();
    for index in 0..64 {
        let [size, word, level] = [index % 4, index / 4 % 2, index / 8 % 2];
        write_image(sandbox, &format!("shop/{index}.png"), [4, 4, 1], |[row, ..]| (200 * level + row) as u8);
        let (note, score) = (["quite plain", "fine"][word], (size + 3 * word + 5 * level) as f64 + 0.5);
        table += &format!("{size},{note},{index}.png,{score},{}\n", 2.0 * score + 0.25);
    }
    sandbox.write("listings.csv", table);
    json!({
        "type": "data::table", "path": "listings.csv", "target": "score", "drop": ["double"],
        "text": ["note"], "images": {"photo": "shop"},
    })
}

fn branches() -> Vec<Value> {
    let block = json!(["layer_norm", {"type": "attention", "name": "seen", "heads": 2}, {"type": "add", "from": ["input", "seen"]}]);
    vec![
        json!({"type": "embedding", "from": "note", "width": 8, "positions": true}),
        json!({"type": "repeat", "name": "blocks", "times": 2, "layers": block}),
        json!({"type": "mean", "name": "words"}),
        json!({"type": "encoder", "name": "looks", "from": "photo", "model": {"type": "cnn", "channels": [4]}, "width": 4}),
        json!({"type": "concat", "name": "all", "from": ["words", "looks", "features"]}),
    ]
}

fn graph(last: Value) -> Value {
    json!({"type": "graph", "layers": ([branches(), last.as_array().unwrap().clone()].concat())})
}

#[test]
fn one_model_learns_from_text_numbers_and_images_together() {
    let sandbox = Sandbox::new();
    let mut steps = steps(&listings(&sandbox), graph(json!(["linear"])), json!({"train_steps": 250}));
    steps["score"] =
        json!({"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}, "split": "train"});
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    // Without any one of its inputs it would be off by more than 1.
    assert!(call.metrics("score")["rmse"].as_f64().unwrap() < 0.2, "{}", call.metrics("score"));
    let tensors = tensors(&call.result("model"));
    assert_ne!(tensors["blocks.0.seen.qkv.weight"], tensors["blocks.1.seen.qkv.weight"]);
    assert!(tensors.contains_key("looks.convolutions.0.weight") && tensors.contains_key("5.bias"));
}

#[test]
fn several_outputs_are_joined_and_together_form_the_head() {
    let sandbox = Sandbox::new();
    let data = with(listings(&sandbox), json!({"target": ["score", "double"], "drop": []}));
    let output = |name| json!({"type": "linear", "name": name, "from": "all", "width": 1});
    let model =
        with(graph(json!([output("first"), output("second")])), json!({"outputs": ["first", "second"]}));
    let after = |updates| {
        let fields = json!({"train_steps": updates, "freeze": [{"parameters": "backbone"}]});
        tensors(&train(&sandbox, &data, model.clone(), fields).succeeds().result("model"))
    };
    let (one, two) = (after(1), after(2));
    let changed: Vec<_> = one.keys().filter(|name| one[*name] != two[*name]).collect();
    assert_eq!(changed, ["first.bias", "first.weight", "second.bias", "second.weight"]);
}

#[test]
fn wrong_wiring_and_shapes_are_pointed_at() {
    let sandbox = Sandbox::new();
    let data = listings(&sandbox);
    let linear = |from| json!({"type": "linear", "from": from});
    for (last, status, words) in [
        (json!(["liner"]), 2, &["did you mean `linear`"][..]),
        (json!([{"type": "linear", "widht": 3}]), 2, &["did you mean `width`"]),
        (json!([{"type": "linear", "name": "all"}]), 2, &["named `all` too"]),
        (
            json!([{"type": "repeat", "times": 2, "layers": [{"type": "dropout", "rate": 2}]}]),
            2,
            &["below 1"],
        ),
        (json!([linear("al")]), 1, &["did you mean `all`", "\"from\": \"al\""]),
        (json!([linear("words")]), 1, &["no later layer reads `looks`"]),
        (json!([linear("note")]), 1, &["is given text", "`embedding`"]),
        (json!([{"type": "add", "from": ["words", "looks"]}]), 1, &["layer `5`", "[2, 8] and [2, 4]"]),
        (json!([{"type": "conv", "name": "oops"}]), 1, &["layer `oops`", "height, width", "[2, 13]"]),
        (json!([{"type": "batch_norm", "from": "blocks"}]), 1, &["`layer_norm`"]),
        (json!(["relu"]), 1, &["[2, 13]", "[2, 1]"]),
        (json!([{"type": "repeat", "times": 1u64 << 60, "layers": ["relu"]}]), 1, &["over 10000 layers"]),
    ] {
        train(&sandbox, &data, graph(last), json!({})).fails(status, words);
    }
    let alone = |first| json!({"type": "graph", "layers": [first]});
    train(&sandbox, &data, alone(json!("linear")), json!({})).fails(1, &["needs `from`", "`photo`"]);
    train(&sandbox, &data, alone(linear("features")), json!({})).fails(1, &["no layer reads the input"]);
}

#[test]
fn a_declared_language_model_generates() {
    let sandbox = Sandbox::new();
    let layers = json!([{"type": "embedding", "width": 16, "positions": true}, {"type": "attention", "heads": 2}, "linear"]);
    let mut steps =
        steps(&prose(&sandbox), json!({"type": "graph", "layers": layers}), json!({"train_steps": 200}));
    steps["text"] = json!({"type": "generate", "model": {"ref": "model"}, "prompt": "good", "tokens": 12, "temperature": 0});
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    assert_eq!(call.text("text", "generated.txt"), "good film . a very good film . a very good film .");
}

#[test]
fn each_task_may_have_a_branch_of_its_own() {
    let sandbox = Sandbox::new();
    let data = listings(&sandbox);
    let branches = json!([{"type": "linear", "name": "plain"}, {"type": "linear", "from": "all", "width": 3}, {"type": "linear", "name": "deep"}]);
    let model = with(graph(branches), json!({"outputs": {"low": "plain", "high": "deep"}}));
    let mut steps =
        steps(&data, model, json!({"dataset": {"low": {"ref": "data"}, "high": {"ref": "other"}}}));
    steps["other"] = with(data, json!({"target": "double", "drop": ["score"]}));
    let tensors = tensors(&sandbox.pipeline(steps).run(&[]).succeeds().result("model"));
    let in_heads: Vec<_> =
        tensors.keys().filter(|name| name.starts_with("heads.") && name.ends_with("bias")).collect();
    assert_eq!(in_heads, ["heads.high.deep.bias", "heads.low.plain.bias"]);
    assert!(tensors.contains_key("6.weight"));
}

#[test]
fn an_encoder_may_be_pretrained() {
    let sandbox = Sandbox::new();
    let before = checkpoint(&sandbox, &prose(&sandbox), small("gpt", json!({})));
    let data = with(listings(&sandbox), json!({"images": {}, "drop": ["photo", "double"]}));
    let encoder = json!({"type": "encoder", "name": "words", "from": "note", "model": pretrained(json!({})), "width": 4});
    let model = json!({"type": "graph", "layers": [encoder, {"type": "concat", "from": ["words", "features"]}, "linear"]});
    let call =
        train(&sandbox, &data, model, json!({"freeze": [{"parameters": "words.transformer"}]})).succeeds();
    let after = tensors(&call.result("model"));
    assert!(before.iter().all(|(name, values)| after[&format!("words.{name}")] == *values));

    std::fs::remove_dir_all(sandbox.path("checkpoint")).unwrap();
    assert_eq!(sandbox.engine(&["predict", "model", "listings.csv"]).succeeds().stdout.lines().count(), 65);
}
