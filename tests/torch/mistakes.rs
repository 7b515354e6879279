//! Modules that cannot be trained are refused before the first update, with the line and the cause.

use super::*;
use crate::training::{table, train, with_table};

fn with_model(model: Value) -> Value {
    json!({"data": table("kind"), "model": train(json!({"model": model}))})
}

#[test]
fn what_needs_no_python_to_see() {
    let sandbox = with_table();
    let fails =
        |model: Value, code, words: &[&str]| sandbox.pipeline(with_model(model)).run(&[]).fails(code, words);
    let torch = |module: &str| json!({"type": "torch", "module": module});
    sandbox.write("net.py", "");
    fails(torch("net.py"), 2, &["expected `FILE.py:NAME`", "\"module\""]);
    fails(torch("nett.py:Net"), 2, &["`nett.py` does not exist", "did you mean `net.py`?", "\"module\""]);
    fails(json!({"type": "torch", "module": "net.py:Net", "arg": {}}), 2, &["did you mean `args`?"]);
    sandbox.pipeline(with_model(torch("net.py:Net"))).engine(&["run", "-s", "data"]).succeeds();
    assert!(sandbox.engine(&["run", "--dry-run"]).succeeds().stdout.contains("model.trace"));
    fails(torch("net.py:Net"), 1, &["cannot find the program", "set ENGINE_PYTHON"]);
    let nested = json!({"type": "graph", "layers": [{"type": "encoder", "model": torch("net.py:Net")}]});
    fails(nested, 1, &["can only be the whole `model`"]);
    let taught = json!({"data": table("kind"), "model": train(json!({"loss": "distillation"}))});
    sandbox.pipeline(taught).run(&[]).fails(1, &["there is no teacher"]);
}

#[test]
#[ignore = "needs PyTorch"]
fn each_fault_is_named_with_its_line() {
    let code = std::fs::read_to_string(repository().join("tests/torch/modules.py")).unwrap();
    let line = |words: &str| {
        format!("modules.py:{}", 1 + code.lines().position(|line| line.contains(words)).unwrap())
    };
    let forward = "def forward(self, x, targets=None)";
    let faults = [
        ("raises", line("torch.ones(5, 3)"), "mat1 and mat2 shapes"),
        ("branches", line("x.sum() > 0"), "depends on the data"),
        ("selects", line("x[x > 0]"), "depends on the data"),
        ("lacks", line("digamma") + "; `lgamma` at", "lacks `digamma` at"),
        ("counts", line(forward), "`Faulty.calls` changes with each batch"),
        ("draws", line(forward), "draws random numbers from `random`"),
        ("peeks", line(forward), "its logits depend on `targets`"),
        ("reverses", "modules.py:".into(), "a custom backward"),
        ("clips", "modules.py:".into(), "a custom backward"),
        ("hides", "modules.py:".into(), "a custom backward"),
        ("squashes", line("return x.softmax(1)"), "ends with `softmax`"),
        ("narrow", line(forward), "has the shape [3, 2], and the target needs [3, 3]"),
    ];
    let (sandbox, mut steps) = (with_table(), json!({"data": table("kind"), "text": null}));
    steps["text"] = fixtures::prose(&sandbox);
    for (fault, ..) in &faults {
        steps[fault] = train(json!({"model": module("Faulty", json!({"fault": fault}))}));
    }
    steps["ahead"] =
        train(json!({"dataset": {"ref": "text"}, "model": module("Writer", json!({"causal": false}))}));
    steps["misspelt"] = train(json!({"model": module("Falty", json!({}))}));
    steps["unset"] = train(json!({"model": module("Faulty", json!({}))}));
    steps["reviews"] = fixtures::reviews(&sandbox);
    let bag = module("Bag", json!({"num_embeddings": "$vocab_size", "embedding_dim": "$num_outputs"}));
    steps["unmasked"] = train(json!({"dataset": {"ref": "reviews"}, "model": bag}));
    let counting = json!({"type": "torch", "function": source("Counting"), "args": {"num_features": 3, "affine": false}});
    steps["counting"] = train(json!({"loss": counting}));
    let others = [
        ("unmasked", line("mask=None"), "`mask` gets no value"),
        ("ahead", "modules.py:".into(), "depends on later tokens"),
        ("misspelt", "has no `Falty`".into(), "did you mean `Faulty`?"),
        ("unset", "missing a required argument: 'fault'".into(), "set `args`"),
    ];
    let call = run(&sandbox, steps);
    for (fault, place, cause) in faults.into_iter().chain(others) {
        let error = call.step(&format!("{fault}.trace"))["error"].to_string();
        assert!(error.contains(&place) && error.contains(cause), "{fault}: {error}");
        assert_eq!(call.step(fault)["status"], "skipped");
    }
    assert!(call.step("counting.loss_trace")["error"].to_string().contains("the loss changes its buffer"));

    sandbox
        .write("hidden/torch.py", "raise ImportError('it is not there')")
        .pipeline(with_model(module("plain", json!({}))));
    let mut command = sandbox.command(&["run"]);
    command.env("ENGINE_PYTHON", python().get_program()).env("PYTHONPATH", "hidden");
    Call::of(&mut command).fails(1, &["cannot import torch", "install torch there"]);
}
