//! Ten updates of a small model of each family, against those that tests/reference/models.py got from PyTorch.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::fixtures::{assert_close, lines, tensors, train};
use super::formula::{first_values, integers, noise};
use crate::sandbox::Sandbox;

const EXAMPLES: usize = 16;
const CLASSES: u32 = 3;
const WORDS: u64 = 11;
const TOLERANCE: f32 = 1e-4;

#[derive(Deserialize)]
struct Case {
    model: Value,
    data: String,
    side: usize,
    learning_rate: f64,
    losses: Vec<f32>,
    /// Each tensor's shape, and its final values projected on one direction.
    tensors: BTreeMap<String, (Vec<usize>, f32)>,
}

/// The element type, the shape and the bits of an array.
type Array<'a> = (&'a str, &'a [usize], Vec<u32>);

fn arrays(sandbox: &Sandbox, x: Array, y: Array) -> Value {
    let (middle, end) = (4 * x.2.len(), 4 * (x.2.len() + y.2.len()));
    let header = json!({
        "x": {"dtype": x.0, "shape": x.1, "data_offsets": [0, middle]},
        "y": {"dtype": y.0, "shape": y.1, "data_offsets": [middle, end]},
    });
    let header = header.to_string().into_bytes();
    let values = x.2.into_iter().chain(y.2).flat_map(u32::to_le_bytes).collect();
    sandbox
        .write("data.safetensors", [(header.len() as u64).to_le_bytes().to_vec(), header, values].concat());
    json!({"type": "data::arrays", "path": "data.safetensors"})
}

fn data(sandbox: &Sandbox, kind: &str, side: usize) -> Value {
    let labels: Vec<u32> = (0..EXAMPLES as u32).map(|example| example % CLASSES).collect();
    let (images, masks, tokens) = ([EXAMPLES, 3, side, side], [EXAMPLES, side, side], [EXAMPLES, side]);
    let pixels = noise("x", images.iter().product()).map(|value| (value as f32).to_bits()).collect();
    let ids = integers("x", EXAMPLES * side, WORDS);
    match kind {
        "images" => arrays(sandbox, ("F32", &images, pixels), ("I32", &[EXAMPLES], labels)),
        "masks" => {
            let classes = integers("y", masks.iter().product(), CLASSES.into());
            arrays(sandbox, ("F32", &images, pixels), ("I32", &masks, classes))
        }
        "tokens" => {
            arrays(sandbox, ("I32", &tokens, ids), ("I32", &tokens, integers("y", EXAMPLES * side, WORDS)))
        }
        _ => {
            let row = |(example, ids): (usize, &[u32])| {
                let words: Vec<_> = ids[..=5 * example % side].iter().map(|id| format!("w{id:02}")).collect();
                format!("{},c{}\n", words.join(" "), labels[example])
            };
            sandbox.write(
                "data.csv",
                "text,label\n".to_owned() + &ids.chunks(side).enumerate().map(row).collect::<String>(),
            );
            json!({"type": "data::table", "path": "data.csv", "text": ["text"], "target": "label"})
        }
    }
}

fn agrees(name: &str) {
    let mut cases: BTreeMap<String, Case> =
        serde_json::from_str(include_str!("../reference/models.json")).unwrap();
    let (case, sandbox) = (cases.remove(name).unwrap(), Sandbox::new());
    let first: Vec<_> =
        case.tensors.iter().map(|(name, (shape, _))| (name, shape, first_values(name, shape))).collect();
    let first = first.iter().map(|(name, shape, values)| (*name, &shape[..], &values[..]));
    engine_formats::safetensors::write(&sandbox.path("first.safetensors"), first).unwrap();

    let fields = json!({
        "init": "first.safetensors",
        "optimizer": {"type": "sgd", "learning_rate": case.learning_rate},
        "train_dataloader": {"batch_size": 8, "shuffle": false},
        "train_steps": case.losses.len(),
    });
    let call = train(&sandbox, &data(&sandbox, &case.data, case.side), case.model, fields).succeeds();
    let losses: Vec<_> = lines(&call.text("model", "history.jsonl"))
        .iter()
        .map(|it| it["loss"].as_f64().unwrap() as f32)
        .collect();
    assert_close("the losses", &losses, &case.losses, TOLERANCE);

    let tensors = tensors(&call.result("model"));
    assert!(tensors.keys().eq(case.tensors.keys()), "{:?}", tensors.keys());
    for (name, values) in tensors {
        let product: f64 = noise("check", values.len()).zip(&values).map(|(a, &b)| a * f64::from(b)).sum();
        assert_close(
            &name,
            &[(product / (values.len() as f64).sqrt()) as f32],
            &[case.tensors[&name].1],
            TOLERANCE,
        );
    }
}

macro_rules! cases {
    ($($name:ident),+) => {
        $(#[test]
        fn $name() {
            agrees(stringify!($name));
        })+
    };
}

cases!(cnn, resnet18, resnet50, unet, graph, gpt, gpt_classifier, llama, bert, vit);
