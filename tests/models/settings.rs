//! The settings beside a checkpoint's weights. against_transformers.rs shows that they mean there what they do here.

use std::fs;

use engine_data::{HuggingFaceTokenizer, Tokenizer};
use serde_json::{Value, json};

use super::fixtures::{WORDS, lines, prose, reviews, small, train, with};
use super::pretrained::{checkpoint, pretrained};
use crate::sandbox::{Call, Sandbox};

fn read(sandbox: &Sandbox, name: &str) -> Value {
    fs::read(sandbox.path(name)).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap())
}

fn edit(sandbox: &Sandbox, name: &str, fields: Value) {
    sandbox.write(name, with(read(sandbox, name), fields).to_string());
}

/// Leaves a GPT-2 of 8 positions in `checkpoint`, whose end token is the full stop.
fn language_model() -> Sandbox {
    let sandbox = Sandbox::new();
    checkpoint(&sandbox, &prose(&sandbox), small("gpt", json!({"end_tokens": [7]})));
    edit(&sandbox, "checkpoint/tokenizer_config.json", json!({"eos_token": "."}));
    sandbox
}

/// Trains `path` on reviews, and leaves it in `folder` as transformers would have saved it.
fn classifier(sandbox: &Sandbox, path: &str, folder: &str) {
    train(sandbox, &reviews(sandbox), pretrained(json!({"path": path})), json!({})).succeeds();
    sandbox.engine(&["export", "model", folder]).succeeds();
    fs::remove_file(sandbox.path(folder).join("model.json")).unwrap();
}

fn predict(sandbox: &Sandbox, model: &str, text: &str) -> Value {
    let call = sandbox.write("new.txt", text).engine(&["predict", model, "new.txt", "--jsonl"]).succeeds();
    lines(&call.stdout)[0]["probability_glad"].clone()
}

fn generate(sandbox: &Sandbox, model: &str, fields: Value) -> Call {
    let step = with(json!({"type": "generate", "model": model, "prompt": "a"}), fields);
    sandbox.pipeline(json!({"text": step})).run(&[])
}

#[test]
fn a_long_text_is_cut_where_the_tokenizer_says_also_after_training_and_export() {
    let sandbox = language_model();
    edit(
        &sandbox,
        "checkpoint/tokenizer_config.json",
        json!({"truncation_side": "left", "model_max_length": 3}),
    );
    classifier(&sandbox, "checkpoint", "tuned");
    let settings = read(&sandbox, "tuned/tokenizer_config.json");
    assert_eq!(json!([settings["truncation_side"], settings["model_max_length"]]), json!(["left", 3]));
    let long = "very bad film a good film";
    for model in ["model", "tuned"] {
        assert_eq!(predict(&sandbox, model, long), predict(&sandbox, model, "a good film"));
    }
    edit(&sandbox, "tuned/tokenizer_config.json", json!({"truncation_side": "right"}));
    assert_eq!(predict(&sandbox, "tuned", long), predict(&sandbox, "tuned", "very bad film"));
    edit(&sandbox, "tuned/tokenizer_config.json", json!({"model_max_length": 1e30}));
    assert_ne!(predict(&sandbox, "tuned", long), predict(&sandbox, "tuned", "very bad film"));
}

#[test]
fn a_decoders_head_reads_the_last_token_that_is_not_padding() {
    let sandbox = language_model();
    classifier(&sandbox, "checkpoint", "tuned");
    assert_eq!(read(&sandbox, "tuned/config.json")["pad_token_id"], 7);
    for model in ["model", "tuned"] {
        assert_eq!(predict(&sandbox, model, "a . good . ."), predict(&sandbox, model, "a . good"));
        assert_ne!(predict(&sandbox, model, "a . good"), predict(&sandbox, model, "a good"));
        assert_eq!(predict(&sandbox, model, ". ."), predict(&sandbox, model, "."));
    }

    // One that skips nothing leaves with a token of its own to pad with.
    edit(&sandbox, "tuned/config.json", json!({"pad_token_id": null}));
    assert_ne!(predict(&sandbox, "tuned", "good ."), predict(&sandbox, "tuned", "good"));
    classifier(&sandbox, "tuned", "again");
    let config = read(&sandbox, "again/config.json");
    assert_eq!(json!([config["pad_token_id"], config["vocab_size"]]), json!([8, 9]));
    sandbox.engine(&["export", "model", "whole"]).succeeds();
    for model in ["again", "whole"] {
        assert_eq!(predict(&sandbox, model, "good ."), predict(&sandbox, "model", "good ."));
    }
}

#[test]
fn an_export_hands_on_what_its_checkpoint_had() {
    let sandbox = language_model();
    let generation = json!({"bos_token_id": 1, "eos_token_id": [7, 0], "num_beams": 4, "custom": "kept"});
    sandbox.write("checkpoint/generation_config.json", generation.to_string());
    sandbox.write("checkpoint/chat_template.jinja", "{{ messages }}");
    sandbox.write("checkpoint/special_tokens_map.json", r#"{"bos_token": {"content": "[UNK]"}}"#);
    edit(&sandbox, "checkpoint/config.json", json!({"embd_pdrop": 0.25}));
    train(&sandbox, &prose(&sandbox), pretrained(json!({"lora": {}})), json!({})).succeeds();
    sandbox.engine(&["export", "model", "tuned"]).succeeds();

    assert_eq!(read(&sandbox, "tuned/generation_config.json"), generation);
    let [settings, config] =
        ["tokenizer_config", "config"].map(|it| read(&sandbox, &format!("tuned/{it}.json")));
    assert_eq!([&settings["chat_template"], &settings["bos_token"]], ["{{ messages }}", "[UNK]"]);
    assert_eq!(
        json!([config["bos_token_id"], config["embd_pdrop"], config["resid_pdrop"]]),
        json!([1, 0.25, 0.0])
    );
    generate(&sandbox, "tuned", json!({})).fails(1, &["`num_beams` is 4", "`model_settings`"]);
    generate(&sandbox, "tuned", json!({"model_settings": false})).succeeds();
}

#[test]
fn generation_follows_the_checkpoint_where_the_step_says_nothing() {
    let sandbox = language_model();
    let words = |settings: Value, fields: Value| {
        sandbox.write("checkpoint/generation_config.json", settings.to_string());
        let text = generate(&sandbox, "checkpoint", fields).succeeds().text("text", "generated.txt");
        Vec::from_iter(text.split_whitespace().map(|word| WORDS.iter().position(|it| *it == word).unwrap()))
    };
    let greedy = words(json!({}), json!({"temperature": 0, "tokens": 20}));
    assert_eq!(words(json!({"max_new_tokens": 20}), json!({})), greedy);
    assert_eq!(words(json!({"max_length": 5, "do_sample": true, "top_k": 1}), json!({})), greedy[..5]);
    assert_eq!(
        words(json!({"max_length": 5, "do_sample": true}), json!({"temperature": 0, "tokens": 20})),
        greedy
    );
    assert_ne!(words(json!({"max_new_tokens": 20}), json!({"top_p": 0.99})), greedy);

    let mut unique = words(json!({"no_repeat_ngram_size": 1, "max_length": 8}), json!({}));
    unique.sort();
    assert_eq!(unique, Vec::from_iter(0..8));
    let only_ends = json!({"eos_token_id": [0, 1, 2, 3, 4, 5, 7], "min_new_tokens": 3});
    assert_eq!(words(only_ends, json!({"tokens": 3})), [6; 4]);
    let banned =
        json!({"suppress_tokens": [0, 1, 2, 3, 4, 7], "bad_words_ids": [[6, 6], [5, 5]], "max_length": 4});
    assert_eq!(words(banned, json!({})), [6, 5, 6, 5]);
}

#[test]
fn a_setting_that_is_not_followed_is_refused_by_name() {
    let sandbox = language_model();
    for (file, fields, words) in [
        (
            "tokenizer_config",
            json!({"tokenizer_class": "BertJapaneseTokenizer"}),
            "\"BertJapaneseTokenizer\" is not",
        ),
        ("tokenizer_config", json!({"tokenizer_class": "LlamaTokenizerFast"}), "does not fit tokenizer.json"),
        ("tokenizer_config", json!({"auto_map": {"AutoTokenizer": ["own.Own", null]}}), "`auto_map`"),
        ("tokenizer_config", json!({"truncation_side": "middle"}), "`truncation_side` is \"middle\""),
        ("tokenizer_config", json!({"model_max_length": 0}), "`model_max_length` is 0"),
        ("tokenizer_config", json!({"bos_token": 3}), "`bos_token` is 3"),
        ("tokenizer", json!({"model": 3}), "no `model`"),
        ("tokenizer", json!({"added_tokens": [3]}), "`added_tokens`"),
        ("config", json!({"auto_map": {"AutoModel": "own.Own"}}), "`auto_map`"),
        ("config", json!({"sliding_window": 4}), "`sliding_window` is 4"),
        ("generation_config", json!({"stop_strings": ["."]}), "`stop_strings`"),
        ("generation_config", json!({"do_sample": true, "typical_p": 0.5}), "`typical_p` is 0.5"),
        ("generation_config", json!({"do_sample": true, "top_p": 2}), "generation_config.json: top_p"),
        ("generation_config", json!({"top_k": "all"}), "`top_k`"),
        ("generation_config", json!({"max_length": 1}), "`max_length` is 1"),
        ("generation_config", json!({"suppress_tokens": Vec::from_iter(0..9)}), "no token to choose"),
    ] {
        let name = format!("checkpoint/{file}.json");
        let before = read(&sandbox, &name);
        edit(&sandbox, &name, fields);
        generate(&sandbox, "checkpoint", json!({})).fails(1, &[words]);
        sandbox.write(&name, before.to_string());
    }
    let idle = json!({"num_beams": 1, "guidance_scale": 1.0, "typical_p": 0.5, "do_sample": false, "use_cache": false});
    edit(&sandbox, "checkpoint/generation_config.json", idle);
    generate(&sandbox, "checkpoint", json!({})).succeeds();
}

#[test]
fn older_vocabularies_and_regular_expressions_are_read() {
    let sandbox = Sandbox::new();
    let ids = |folder: &str, config: Value, text: &str| {
        let tokenizer = HuggingFaceTokenizer::of_checkpoint(&sandbox.path(folder), &config).unwrap();
        Tokenizer::from(tokenizer).encode_prompt(text).unwrap()
    };
    let bert = |size: usize| json!({"model_type": "bert", "vocab_size": size});
    sandbox.write("bert/vocab.txt", "[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\nplay\r\n##ing\r\nPlay\r\n");
    assert_eq!(ids("bert", bert(8), "Playing[MASK]"), [2, 4, 5, 7]);
    assert_eq!(ids("bert", bert(7), "[MASK]"), [2, 1, 1, 1], "the model has no embedding for it");
    edit(&sandbox, "bert/tokenizer_config.json", json!({"do_lower_case": false}));
    assert_eq!(ids("bert", bert(8), "Playing"), [2, 6, 5]);

    // Byte-level vocabularies spell the bytes that are not visible with the letters from U+0100 on.
    let letters = ('!'..='~').chain('¡'..='¬').chain('®'..='\u{143}').map(String::from);
    let tokens: Value = letters.chain(["Ġa".into(), "Ġab".into()]).zip(0..).collect();
    sandbox.write("gpt/vocab.json", tokens.to_string()).write("gpt/merges.txt", "#version: 0.2\nĠ a\nĠa b\n");
    edit(&sandbox, "gpt/tokenizer_config.json", json!({"add_bos_token": true, "add_prefix_space": true}));
    assert_eq!(ids("gpt", json!({"model_type": "gpt2"}), "ab a"), [258, 257, 256]);
    sandbox.write("gpt/merges.txt", "#version: 0.2\rĠ a \rĠa b\r");
    assert_eq!(ids("gpt", json!({"model_type": "gpt2"}), "ab a"), [258, 257, 256]);

    // Models of speech add a token for each sound, and so have tens of thousands.
    let sounds: Value = (0..30_000).map(|sound| (format!("<{sound}>"), 7 + sound)).collect();
    sandbox.write("bert/added_tokens.json", sounds.to_string());
    assert_eq!(ids("bert", bert(30_007), "<29999>play"), [2, 30_006, 4]);

    prose(&sandbox);
    let normalizer = json!({"type": "Replace", "pattern": {"Regex": r"\d+(?= film)"}, "content": "good"});
    edit(&sandbox, "tokenizer.json", json!({"normalizer": normalizer}));
    assert_eq!(ids("", json!({"model_type": "llama"}), "12 film 3"), [2, 4, 1]);
}
