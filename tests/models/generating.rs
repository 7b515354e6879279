//! The `generate` step.

use serde_json::{Value, json};

use super::checkpoints::logits_of;
use super::fixtures::{WORDS, prose, reviews, small, steps, train, with};
use crate::sandbox::{Call, Sandbox};

fn generate(sandbox: &Sandbox, model: Value, updates: usize, fields: Value) -> Call {
    let mut steps = steps(&prose(sandbox), model, json!({"train_steps": updates}));
    steps["text"] = with(json!({"type": "generate", "model": {"ref": "model"}}), fields);
    sandbox.pipeline(steps).run(&[])
}

#[test]
fn the_cache_gives_what_running_each_whole_window_gives() {
    const CONTEXT: usize = 8;
    let sandbox = Sandbox::new();
    // Hardly trained and far from smooth, so that each token depends on all those before it.
    let wild = |family, fields| {
        let mut steps = steps(
            &prose(&sandbox),
            small(family, fields),
            json!({"optimizer": {"type": "adamw", "learning_rate": 0.5}}),
        );
        steps["text"] =
            json!({"type": "generate", "model": {"ref": "model"}, "tokens": 30, "temperature": 0});
        steps
    };
    for mut steps in [wild("gpt", json!({})), wild("llama", json!({"key_heads": 1}))] {
        for prompt in ["bad", "a bad film", "very very bad film . a good bad film . a"] {
            steps["text"]["prompt"] = prompt.into();
            let call = sandbox.pipeline(steps.clone()).run(&[]).succeeds();
            let text = call.text("text", "generated.txt");
            let ids: Vec<u32> =
                text.split(' ').map(|word| WORDS.iter().position(|it| *it == word).unwrap() as u32).collect();
            let given = prompt.split(' ').count();
            assert_eq!(ids.len(), given + 30);

            let mut start = given.saturating_sub(CONTEXT);
            for end in given..ids.len() {
                start = if end - start > CONTEXT { end - CONTEXT / 2 } else { start };
                let logits = logits_of(&call.result("model"), &ids[start..end]);
                let last = &logits[logits.len() - WORDS.len()..];
                assert!(
                    last.iter().all(|&logit| logit <= last[ids[end] as usize] + 1e-4),
                    "token {end} of {text}"
                );
            }
        }
    }
}

#[test]
fn the_seed_decides_the_text_and_an_end_token_stops_it() {
    let sandbox = Sandbox::new();
    let text = |model, updates, fields| {
        generate(&sandbox, model, updates, fields).succeeds().text("text", "generated.txt")
    };
    let drawn = |seed| {
        text(small("gpt", json!({})), 1, json!({"prompt": "a", "seed": seed, "top_k": 6, "top_p": 0.9}))
    };
    let first = drawn(1);
    assert_ne!(drawn(2), first);
    drawn(1);
    assert_eq!(sandbox.run(&["--force", "text"]).succeeds().text("text", "generated.txt"), first);

    let stopping = || small("llama", json!({"end_tokens": [7]}));
    assert_eq!(text(stopping(), 60, json!({"prompt": "very", "temperature": 0})), "very good film");
    assert_eq!(text(stopping(), 60, json!({"temperature": 0})).trim(), "a very good film");
}

#[test]
fn what_cannot_be_generated_is_said() {
    let sandbox = Sandbox::new();
    let gpt = || small("gpt", json!({}));
    generate(&sandbox, gpt(), 1, json!({"top_p": 0})).fails(2, &["above 0", "\"top_p\": 0"]);
    generate(&sandbox, gpt(), 1, json!({"temperature": -1})).fails(2, &["0 or more"]);
    generate(&sandbox, gpt(), 1, json!({})).fails(1, &["needs a prompt"]);

    let characters = with(prose(&sandbox), json!({"tokenizer": "chars"}));
    for (data, words) in [
        (characters, "'Z' is not in the model's vocabulary"),
        (reviews(&sandbox), "not trained to continue text"),
    ] {
        let model = train(&sandbox, &data, gpt(), json!({})).succeeds().result("model");
        sandbox
            .pipeline(json!({"text": {"type": "generate", "model": model, "prompt": "Z"}}))
            .run(&[])
            .fails(1, &[words]);
    }
}

#[test]
fn each_head_continues_its_own_text() {
    let sandbox = Sandbox::new();
    let fields =
        json!({"dataset": {"praise": {"ref": "data"}, "blame": {"ref": "other"}}, "train_steps": 150});
    let mut steps = steps(&prose(&sandbox), small("llama", json!({"tie_embeddings": false})), fields);
    sandbox.write("other.txt", "a very bad film . ".repeat(120));
    steps["other"] = with(steps["data"].clone(), json!({"path": "other.txt"}));
    steps["text"] =
        json!({"type": "generate", "model": {"ref": "model"}, "prompt": "a", "tokens": 3, "temperature": 0});
    sandbox.pipeline(steps).run(&[]).fails(1, &["several heads"]);
    let text = |head| {
        sandbox.run(&["-o", &format!("steps.text.head={head}")]).succeeds().text("text", "generated.txt")
    };
    assert_eq!([text("praise"), text("blame")], ["a very good film", "a very bad film"]);
}

#[test]
fn a_model_of_characters_writes_only_those_that_it_knows() {
    let sandbox = Sandbox::new();
    let characters = with(prose(&sandbox), json!({"tokenizer": "chars"}));
    let mut steps = steps(&characters, small("gpt", json!({})), json!({"train_steps": 1}));
    steps["text"] = json!({"type": "generate", "model": {"ref": "model"}, "prompt": "a", "tokens": 300});
    let text = sandbox.pipeline(steps).run(&[]).succeeds().text("text", "generated.txt");
    assert!(text.len() == 301 && text.chars().all(|it| "a very good film .".contains(it)), "{text}");
}
