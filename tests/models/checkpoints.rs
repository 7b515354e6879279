//! Real checkpoints and exported models, against what timm and transformers compute from them.

use std::path::Path;

use engine_data::{
    BatchShape, Dataloader, Dataset, DefaultDataloader, ImageStatistics, InputKind, Purpose, Reading,
};
use engine_formats::image::{self, Fit};
use engine_formats::safetensors::Reader;
use engine_models::ReadyModel;
use engine_nn::{Key, Mode, Program, Shard};
use engine_train::Head;
use serde_json::{Value, json};

use super::fixtures::{assert_close, images, lines, prose, reviews, small, steps, with, write_image};
use super::formula::{integers, noise};
use crate::case::{Feed, solo};
use crate::sandbox::{Call, Sandbox};

const TOLERANCE: f32 = 1e-3;
const TEXT: &str = "The film was, in the end, very";

/// The outputs of the model in `folder` for `ids`, or if it takes images, for one of noise.
pub fn logits_of(folder: &Path, ids: &[u32]) -> Vec<f32> {
    let model = ReadyModel::open(folder, None, &engine_cli::registry()).unwrap();
    let pass = model.network.forward(0, BatchShape { rows: 1, length: ids.len() }, Mode::Evaluation).unwrap();
    let (input, integers) =
        (pass.inputs[0], |all: &[u32]| Vec::from_iter(all.iter().copied().map(f32::from_bits)));
    let inputs = if let InputKind::Image { height, width, channels } = input.kind {
        vec![(input.values, noise("x", height * width * channels).map(|value| value as f32).collect())]
    } else {
        vec![(input.values, integers(ids)), (input.lengths.unwrap(), integers(&[ids.len() as u32]))]
    };
    let (program, cpu) =
        (Program::new(pass.graph, &model.network.parameters, &[pass.outputs], &[]).unwrap(), &mut solo());
    Feed::new(cpu, &program, &inputs, Shard::whole(Key::new(0)))
        .unwrap()
        .evaluate(cpu, &model.weights)
        .remove(0)
}

/// Calls `engine` with the user's way to the network, and the hub's cache that Python uses.
pub fn online(sandbox: &Sandbox, arguments: &[&str]) -> Call {
    let is_needed = |name: &str| {
        name == "HOME"
            || ["HF_", "SSL_", "XDG_"].iter().any(|it| name.starts_with(it))
            || name.to_lowercase().ends_with("_proxy")
    };
    Call::of(sandbox.command(arguments).envs(std::env::vars().filter(|(name, _)| is_needed(name)))).succeeds()
}

fn run(sandbox: &Sandbox, steps: Value) -> Call {
    online(sandbox.pipeline(steps), &["run", "pipeline.json", "--json"])
}

/// What tests/reference/checkpoints.py gives for each job: logits, and an answer to [`TEXT`].
fn in_python<const N: usize>(sandbox: &Sandbox, jobs: [Value; N]) -> [(Vec<f32>, Value); N] {
    let answers =
        lines(&sandbox.python("tests/reference/checkpoints.py", &[TEXT, &json!(jobs[..]).to_string()]));
    let logits = Reader::open(&sandbox.path("logits")).unwrap();
    std::array::from_fn(|job| {
        (logits.floats(&job.to_string()).unwrap().into_iter().collect(), answers[job].clone())
    })
}

/// Checks the logits of the model in `folder`, and its answer to the text if Python had one.
fn assert_agrees(sandbox: &Sandbox, name: &str, folder: &Path, (logits, answer): (Vec<f32>, Value)) {
    let ours = logits_of(folder, &integers("x", 8, answer["vocabulary"].as_u64().unwrap_or(1)));
    assert_close(name, &ours, &logits, TOLERANCE);
    println!(
        "{name}: logits differ by at most {:e}",
        ours.iter().zip(logits).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
    );
    if let Some(continued) = answer["continued"].as_str() {
        let step =
            json!({"type": "generate", "model": folder, "prompt": TEXT, "tokens": 20, "temperature": 0});
        assert_eq!(run(sandbox, json!({"text": step})).text("text", "generated.txt"), continued, "{name}");
    }
    if let Some(label) = answer["label"].as_str() {
        let call = sandbox
            .write("new.txt", TEXT)
            .engine(&["predict", folder.to_str().unwrap(), "new.txt", "--jsonl"])
            .succeeds();
        assert_eq!(call.json()["label"], label, "{name}");
        assert!(
            (call.json()["probability"].as_f64().unwrap() - answer["score"].as_f64().unwrap()).abs() < 1e-4,
            "{name}"
        );
    }
}

fn from_hub(name: &str, fields: Value) -> Value {
    with(json!({"type": "pretrained", "path": format!("hf://{name}")}), fields)
}

#[test]
#[ignore = "needs Python and the Hugging Face hub"]
fn real_checkpoints_give_the_logits_that_pytorch_gives() {
    const BERT: &str = "sentence-transformers/all-MiniLM-L6-v2";
    const WHOLE: [&str; 4] = [
        "timm/resnet18.a1_in1k",
        "google/vit-base-patch16-224",
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ];
    let sandbox = Sandbox::new();
    // It has no head, so both sides use one that was trained here.
    let frozen = json!({"freeze": [{"parameters": "backbone"}]});
    let bert = run(&sandbox, steps(&reviews(&sandbox), from_hub(BERT, json!({})), frozen)).result("model");
    let [a, b, c, d] = WHOLE.map(|name| json!({"path": name}));
    let [with_head, whole @ ..] = in_python(&sandbox, [json!({"path": BERT, "head": bert}), a, b, c, d]);

    assert_agrees(&sandbox, BERT, &bert, with_head);
    for (name, theirs) in WHOLE.into_iter().zip(whole) {
        let folder = theirs.1["folder"].as_str().unwrap().to_owned();
        assert_agrees(&sandbox, name, folder.as_ref(), theirs);
    }
}

#[test]
#[ignore = "needs Python and the Hugging Face hub"]
fn exported_models_give_the_same_outputs_in_timm_and_transformers() {
    let sandbox = Sandbox::new();
    let (images, prose, reviews) = (images(&sandbox, 8), prose(&sandbox), reviews(&sandbox));
    // The generated text must fit in the positions that were trained.
    let long_prose = with(prose.clone(), json!({"context": 32}));
    let cases = [
        ("resnet", with(images.clone(), json!({"size": 64})), from_hub("timm/resnet18.a1_in1k", json!({}))),
        ("gpt2", prose, from_hub("distilbert/distilgpt2", json!({"lora": {}}))),
        ("bert", reviews, from_hub("sentence-transformers/all-MiniLM-L6-v2", json!({}))),
        ("gpt", long_prose.clone(), small("gpt", json!({"bias": false}))),
        ("llama", long_prose, small("llama", json!({"key_heads": 1}))),
        ("vit", images, small("vit", json!({"patch": 4}))),
    ];
    let fields = json!({"optimizer": {"type": "adamw", "learning_rate": 0.0003}, "train_dataloader": {"batch_size": 4}});
    let trained = cases.map(|(name, data, model)| {
        let folder = run(&sandbox, steps(&data, model, fields.clone())).result("model");
        sandbox.engine(&["export", "model", name]).succeeds();
        (name, folder)
    });
    write_image(&sandbox, "photo.png", [96, 192, 3], |[row, column, channel]| {
        [row, column, row / 2 + column][channel] as u8
    });
    let theirs = in_python(&sandbox, trained.each_ref().map(|(name, _)| json!({"path": name})));
    for ((name, folder), theirs) in trained.into_iter().zip(theirs) {
        if let Some(side) = [("resnet", 64), ("vit", 8)].iter().find_map(|it| (it.0 == name).then_some(it.1))
        {
            let ours = image::read(&sandbox.path("photo.png"), [side, side, 3], Fit::Crop).unwrap();
            let pixels: Vec<f32> = serde_json::from_value(theirs.1["photo"].clone()).unwrap();
            assert_close(name, &Vec::from_iter(ours.into_iter().map(f32::from)), &pixels, 1.01);
        }
        assert_agrees(&sandbox, name, &folder, theirs);
    }
}

#[test]
#[ignore = "needs Python"]
fn what_timm_and_transformers_save_today_gives_their_outputs() {
    const SAVED: [&str; 7] = ["llama", "vit", "deit", "bit", "resnet", "squashed", "oblong"];
    let sandbox = Sandbox::new();
    prose(&sandbox);
    sandbox.python("tests/reference/saved.py", &[]);
    // Stripes show the filter, and a shift of one pixel.
    write_image(&sandbox, "photo.png", [91, 150, 3], |[row, column, channel]| {
        [60 + row / 7 % 2 * 120, 60 + column / 11 % 2 * 120, row + column][channel] as u8
    });
    for (name, theirs) in SAVED.into_iter().zip(in_python(&sandbox, SAVED.map(|name| json!({"path": name}))))
    {
        if let Some(pixels) = theirs.1.get("photo") {
            let pixels: Vec<f32> = serde_json::from_value(pixels.clone()).unwrap();
            assert_close(name, &pixels_for(&sandbox.path(name), &sandbox.path("photo.png")), &pixels, 1.1);
        }
        assert_agrees(&sandbox, name, &sandbox.path(name), theirs);
    }
}

/// What the RGB model in `folder` sees of a photo, on the scale of bytes.
fn pixels_for(folder: &Path, photo: &Path) -> Vec<f32> {
    let model = ReadyModel::open(folder, None, &engine_cli::registry()).unwrap();
    let Head { preprocessing, signature, .. } = model.head();
    let InputKind::Image { height, width, .. } = signature.inputs[0].kind else {
        panic!("it takes no images")
    };
    let split = Dataset::from_input(photo, preprocessing, &Reading::default()).unwrap();
    let mut pixels = vec![0.0; height * width * 3];
    let loader = DefaultDataloader::default().build(&split, preprocessing, Purpose::Predict).unwrap();
    loader.fill_floats(0, 0..1, 0, &mut pixels);
    let ImageStatistics { mean, std } = preprocessing.image_statistics().unwrap();
    pixels
        .iter()
        .enumerate()
        .map(|(index, value)| (value * std[index % 3] + mean[index % 3]) * 255.0)
        .collect()
}
