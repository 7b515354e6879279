//! The settings of tokenizers and of generation, from transformers to the engine and back.

use engine_models::ReadyModel;
use serde_json::{Value, json};

use super::fixtures::{assert_close, lines, small, train, with};
use super::formula::integers;
use super::pretrained::pretrained;
use crate::sandbox::Sandbox;

const SCRIPT: &str = "tests/reference/settings.py";
const PROMPT: &str = "a very good film";

/// Texts of up to 60 pieces, so that many are cut, and some start or end with a special token.
fn texts(sandbox: &Sandbox) -> Vec<String> {
    const PIECES: &str = "a |very |Very |good |film |bad |GOOD film|. |, |don't |é|Über |電影|😀|2024 |15% |  |\t|\n|\u{a0}|\
        [MASK]|[SEP] |<s>|</s>|<mask>|<user>|ﬁne |e\u{301}|İ";
    let pieces: Vec<&str> = PIECES.split('|').chain(["<|endoftext|>", "<|im_end|>"]).collect();
    let text = |index: usize| {
        let chosen = integers(&format!("text {index}"), 1 + index * index % 61, pieces.len() as u64);
        let text: String = chosen.into_iter().map(|piece| pieces[piece as usize]).collect();
        format!("{}{}", text.trim(), ["a", "</s>", "<|endoftext|>", "."][index % 4])
    };
    let texts: Vec<String> = (0..60).map(text).chain(["<|endoftext|>".into(), "</s>".into()]).collect();
    let row =
        |(index, text)| json!({"text": text, "label": (["no", "yes"][index % 2usize])}).to_string() + "\n";
    sandbox.write("texts.json", json!(texts).to_string());
    sandbox.write("texts.jsonl", texts.iter().enumerate().map(row).collect::<String>());
    sandbox.write("prose.txt", texts.concat());
    texts
}

/// Checks the model in `folder` against what transformers answered.
fn assert_agrees(sandbox: &Sandbox, texts: &[String], folder: &str, theirs: &Value) {
    let opened = ReadyModel::open(&sandbox.path(folder), None, &engine_cli::registry());
    let model = opened.unwrap_or_else(|error| panic!("{folder}: {error}"));
    let tokenizer = model.head().preprocessing.tokenizer().unwrap();
    for (text, ids) in texts.iter().zip(theirs["ids"].as_array().unwrap()) {
        assert_eq!(json!(tokenizer.encode(text).unwrap()), *ids, "{folder}: {text:?}");
    }
    if let Some(continued) = theirs["continued"].as_str() {
        let mut step =
            json!({"type": "generate", "model": folder, "prompt": PROMPT, "tokens": theirs["tokens"]});
        if ["ending", "scratch"].iter().any(|silent| folder.ends_with(silent)) {
            step["temperature"] = 0.into();
        }
        let call = sandbox.pipeline(json!({"text": step})).run(&[]).succeeds();
        return assert_eq!(call.text("text", "generated.txt"), continued, "{folder}");
    }
    let rows = lines(&sandbox.engine(&["predict", folder, "texts.jsonl", "--jsonl"]).succeeds().stdout);
    let column = format!("probability_{}", model.head().signature.target.labels()[0]);
    let ours: Vec<f32> = rows.iter().map(|row| row[&column].as_f64().unwrap() as f32).collect();
    for wanted in ["probabilities", "batched"].iter().filter_map(|name| theirs.get(name)) {
        assert_close(folder, &ours, &serde_json::from_value::<Vec<f32>>(wanted.clone()).unwrap(), 1e-4);
    }
}

/// Compares each checkpoint that the script's `job` writes, trains it, and compares its export.
fn there_and_back(sandbox: &Sandbox, job: &str, more: &[(&str, Value, Value)]) {
    let (texts, saved) = (texts(sandbox), lines(&sandbox.python(SCRIPT, &[job])));
    let table = json!({"type": "data::table", "path": "texts.jsonl", "text": ["text"], "target": "label"});
    let prose = json!({"type": "data::text", "path": "prose.txt", "context": 16});
    let export = |name: &str, data: &Value, model: &Value| {
        train(sandbox, data, model.clone(), json!({"train_dataloader": {"batch_size": 4}})).succeeds();
        sandbox.engine(&["export", "model", &format!("exported/{name}")]).succeeds();
    };
    for theirs in &saved {
        let name = theirs["name"].as_str().unwrap();
        let (folder, is_writer) = (format!("saved/{name}"), theirs.get("continued").is_some());
        assert_agrees(sandbox, &texts, &folder, theirs);
        export(name, if is_writer { &prose } else { &table }, &pretrained(json!({"path": folder})));
    }
    for (name, fields, model) in more {
        export(
            name,
            &if fields.is_null() { table.clone() } else { with(prose.clone(), fields.clone()) },
            model,
        );
    }

    let exported = lines(&sandbox.python(SCRIPT, &["ask"]));
    assert_eq!(exported.len(), saved.len() + more.len());
    for theirs in exported {
        let name = theirs["name"].as_str().unwrap();
        assert_agrees(sandbox, &texts, &format!("exported/{name}"), &theirs);
        let Some(before) = saved.iter().find(|it| it["name"] == name) else { continue };
        for kept in ["ids", "inputs", "chat", "generation"] {
            assert_eq!(theirs[kept], before[kept], "{name}: {kept}");
        }
        for (role, token) in before["special"].as_object().unwrap() {
            assert_eq!(theirs["special"][role], *token, "{name}: {role}");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn each_setting_is_followed_and_survives_training_and_export() {
    let more = [
        ("new-head", Value::Null, pretrained(json!({"path": "saved/ending"}))),
        ("new-llama-head", Value::Null, pretrained(json!({"path": "saved/chat", "lora": {}}))),
        ("scratch", json!({"tokenizer": "framing.json", "context": 32}), small("llama", json!({}))),
    ];
    there_and_back(&Sandbox::new(), "save", &more);
}

#[test]
#[ignore = "needs Python and the Hugging Face hub"]
fn public_tokenizers_give_the_tokens_that_transformers_gives() {
    there_and_back(&Sandbox::new(), "download", &[]);
}
