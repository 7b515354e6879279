//! `engine export MODEL FILE.onnx` for each built-in family.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use engine_core::{Config, Part, Result};
use engine_data::{BatchShape, InputKind, TargetKind};
use engine_models::ReadyModel;
use engine_models::export::export_onnx;
use engine_nn::{Graph, Key, Linear, Mode};
use engine_train::model::{Model, Ports};
use engine_train::{HeadConfig, Network};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::runtime::{Run, TOLERANCE, Tensor, assert_agree, evaluate};
use crate::case::mix;
use crate::models::fixtures::{images, masks, prose, reviews, small, steps, tensors, train, with};
use crate::sandbox::Sandbox;

/// Seeded inputs with padding in PyTorch's layouts, and the engine's outputs for them.
fn run_at(model: &ReadyModel, file: &str, shape @ BatchShape { rows, length }: BatchShape) -> Run {
    let pass = model.network.forward(model.head, shape, Mode::Evaluation).unwrap();
    let texts = pass.inputs.iter().filter(|port| port.lengths.is_some()).count();
    let (mut inputs, mut given) = (BTreeMap::new(), Vec::new());
    for (position, port) in pass.inputs.iter().enumerate() {
        let (shape, noise) = (pass.graph.shape(port.values), |at| f64::from(mix(at + 100 * position)));
        let mut values = Tensor::new(&shape, noise);
        if let InputKind::Tokens { vocabulary, .. } = port.kind {
            let end = |row: usize| length - (3 * row + position) % length;
            let is_real = |at: usize| f64::from(at % length < end(at / length));
            values = Tensor::new(&shape, |at| is_real(at) * (noise(at).abs() * vocabulary as f64).floor());
            given.push((port.lengths.unwrap(), Tensor::new(&[rows], |row| end(row) as f64)));
            let mask = format!("{}_mask", if texts == 1 { "attention" } else { port.name });
            inputs.insert(mask, Tensor::new(&shape, is_real));
        }
        inputs.insert(
            port.name.to_owned(),
            if shape.len() == 4 { values.channels_first() } else { values.clone() },
        );
        given.push((port.values, values));
    }
    let logits =
        evaluate(&pass.graph, (&model.network.parameters, &model.weights), &given, &[pass.outputs]).remove(0);
    let expected = if let TargetKind::Pixels { .. } = model.head().signature.target {
        logits.channels_first()
    } else {
        let raw = Vec::from_iter(logits.values.iter().map(|value| value.0 as f32));
        let unscaled = Vec::from_iter(model.head().unscaled(&raw));
        Tensor::new(&logits.shape, |at| unscaled[at])
    };
    Run { name: format!("{file} at {rows} by {length}"), file: file.into(), inputs, expected: vec![expected] }
}

#[track_caller]
fn check(sandbox: &Sandbox, data: &Value, model: Value, fields: Value) {
    compare(sandbox, &train(sandbox, data, model, fields).succeeds().result("model"), &[None]);
}

/// Compares the export of each of `heads` of the latest model, which is in `folder`.
#[track_caller]
fn compare(sandbox: &Sandbox, folder: &Path, heads: &[Option<&str>]) {
    let mut runs = Vec::new();
    for &head in heads {
        let file = format!("{}.onnx", head.unwrap_or("model"));
        let _ = fs::remove_file(sandbox.path(&file));
        let arguments =
            [vec!["export", "model", &file], head.map_or(Vec::new(), |head| vec!["--head", head])];
        assert_eq!(sandbox.engine(&arguments.concat()).succeeds().stderr, "");
        let model = ReadyModel::open(folder, head, &engine_cli::registry()).unwrap();
        let longest = model.head().max_length();
        let shapes = [(1, 1), (4, 1), (1, 6), (7, 5), (2, longest)];
        runs.extend(
            shapes.map(|(rows, length)| {
                run_at(&model, &file, BatchShape { rows, length: length.min(longest) })
            }),
        );
    }
    assert_agree(sandbox, &runs, TOLERANCE);
}

fn houses(sandbox: &Sandbox, target: Value, dropped: Value) -> Value {
    let row =
        |at: usize| format!("{},{}.5,{},{}.25\n", at % 7, at % 5, ["flat", "farm"][at % 2], at * at % 97);
    sandbox.write("houses.csv", "rooms,age,kind,price\n".to_owned() + &String::from_iter((0..64).map(row)));
    json!({"type": "data::table", "path": "houses.csv", "target": target, "drop": dropped})
}

#[test]
#[ignore = "needs onnxruntime"]
fn regressions_in_their_units_and_several_heads() {
    let (sandbox, mlp) = (Sandbox::new(), json!({"type": "mlp", "hidden": [8]}));
    for transform in ["none", "log", "log1p"] {
        let (data, fields) = (
            houses(&sandbox, json!(["price", "age"]), json!([])),
            json!({"preprocessing": {"target_transform": transform}}),
        );
        check(&sandbox, &data, mlp.clone(), fields);
    }
    let fields = json!({"dataset": {"kind": {"ref": "data"}, "price": {"ref": "prices"}}});
    let mut steps = steps(&houses(&sandbox, json!("kind"), json!(["price"])), mlp, fields);
    steps["prices"] = houses(&sandbox, json!("price"), json!(["kind"]));
    compare(
        &sandbox,
        &sandbox.pipeline(steps).run(&[]).succeeds().result("model"),
        &[Some("kind"), Some("price")],
    );
    sandbox.engine(&["export", "model", "which.onnx"]).fails(2, &["several heads"]);
}

#[test]
#[ignore = "needs onnxruntime"]
fn models_of_images() {
    let sandbox = Sandbox::new();
    let photos = images(&sandbox, 16);
    let cnn = json!({"type": "cnn", "channels": [4, 6], "hidden": [8], "batch_norm": true, "dropout": 0.1});
    for model in [cnn, json!({"type": "resnet", "width": 4}), small("vit", json!({"patch": 4}))] {
        check(&sandbox, &photos, model, json!({}));
    }
    check(&sandbox, &masks(&sandbox, 16), json!({"type": "unet", "channels": [4, 8]}), json!({}));
}

#[test]
#[ignore = "needs onnxruntime"]
fn models_of_text() {
    let sandbox = Sandbox::new();
    let (reviews, prose) = (reviews(&sandbox), prose(&sandbox));
    check(&sandbox, &reviews, small("bert", json!({})), json!({}));
    for data in [&reviews, &prose] {
        for model in [small("llama", json!({"key_heads": 1})), small("gpt", json!({}))] {
            check(&sandbox, data, model, json!({}));
        }
    }
    sandbox.engine(&["export", "model", "checkpoint"]).succeeds();
    fs::remove_file(sandbox.path("checkpoint/model.json")).unwrap();
    let adapted = json!({"type": "pretrained", "path": "checkpoint", "lora": {"rank": 3, "alpha": 5}});
    check(&sandbox, &prose, adapted, json!({}));
}

#[test]
#[ignore = "needs onnxruntime"]
fn a_graph_of_two_texts_and_numbers() {
    let sandbox = Sandbox::new();
    let row = |at: usize| {
        format!(
            "{at}.5,a {}film,{}good,{}\n",
            "very ".repeat(at % 9),
            "so ".repeat(at % 9),
            at.is_multiple_of(2)
        )
    };
    sandbox.write("pairs.csv", "size,title,body,liked\n".to_owned() + &String::from_iter((0..64).map(row)));
    let data =
        json!({"type": "data::table", "path": "pairs.csv", "text": ["title", "body"], "target": "liked"});
    let layers = json!([
        {"type": "embedding", "from": "title", "width": 8, "positions": true}, {"type": "attention", "heads": 2},
        {"type": "mean", "name": "first"},
        {"type": "embedding", "from": "body", "width": 4}, {"type": "mean", "name": "second"},
        {"type": "concat", "from": ["first", "second", "features"]}, "batch_norm", "linear",
    ]);
    check(&sandbox, &data, json!({"type": "graph", "layers": layers}), json!({}));
}

#[test]
fn the_file_is_new_whole_and_the_same_each_time() {
    let sandbox = Sandbox::new();
    let model = with(small("bert", json!({})), json!({"dropout": 0.1}));
    let folder = train(&sandbox, &reviews(&sandbox), model, json!({})).succeeds().result("model");
    let said = sandbox.engine(&["export", "model", "out/first.onnx"]).succeeds().stdout;
    let wanted = "exported to out/first.onnx
  input   review: int64 [batch, length]
  input   attention_mask: int64 [batch, length]
  output  logits: float32 [batch, 2]\n";
    assert_eq!(said, wanted);
    let json = sandbox.engine(&["export", "model", "out/second.onnx", "--json"]).succeeds().json();
    assert_eq!(json["outputs"], json!([{"name": "logits", "dtype": "float32", "shape": ["batch", 2]}]));

    let [first, second] =
        ["out/first.onnx", "out/second.onnx"].map(|file| fs::read(sandbox.path(file)).unwrap());
    assert!(first == second);
    let text = String::from_utf8_lossy(&first);
    assert!(text.contains(r#"["glad","sad"]"#) && tensors(&folder).keys().all(|name| text.contains(name)));

    sandbox
        .write("out/mine.onnx", "mine")
        .engine(&["export", "model", "out/mine.onnx"])
        .fails(2, &["is already there"]);
    assert_eq!(fs::read(sandbox.path("out/mine.onnx")).unwrap(), b"mine");
    sandbox.engine(&["export", "data", "out/data.onnx"]).fails(2, &["not a trained model"]);
    sandbox.engine(&["export", "model", "out/folder", "--head", "mood"]).fails(2, &["ends in .onnx"]);
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 3);
}

#[test]
fn further_outputs_follow_the_logits_under_names_of_their_own() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Talkative {}
    impl Config for Talkative {
        const NAME: &str = "talkative";
        const VERSION: Option<u32> = Some(1);
    }
    impl Model for Talkative {
        fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<engine_nn::Value> {
            let hidden = graph.linear("hidden", ports.inputs[0].values, Linear::new(5))?;
            let [_, strongest] = graph.top_k(hidden, 1, 3)?;
            graph.set_output("features", hidden);
            graph.set_output("strongest", strongest);
            Ok(graph.linear("head", hidden, Linear::new(2))?)
        }
    }
    let sandbox = Sandbox::new();
    let data = houses(&sandbox, json!("kind"), json!([]));
    let folder =
        train(&sandbox, &data, json!({"type": "mlp", "hidden": [2]}), json!({})).succeeds().result("model");
    let preprocessing =
        ReadyModel::open(&folder, None, &engine_cli::registry()).unwrap().head().preprocessing.clone();
    let head = HeadConfig { name: None, preprocessing, task: None };
    let network = Network::new(Part::new(Talkative {}, |part| part), vec![head]).unwrap();
    let model = ReadyModel { weights: network.parameters.initial(Key::new(0)), network, head: 0 };
    let file = export_onnx(&model, &sandbox.path("model.onnx")).unwrap();
    assert_eq!(
        Vec::from_iter(file.outputs.iter().map(ToString::to_string)),
        ["logits: float32 [batch, 2]", "features_: float32 [batch, 5]", "strongest: int64 [batch, 3]"]
    );
}
