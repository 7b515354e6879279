//! What a PyTorch module trains to.

use super::*;
use crate::training::{eval, table, train, with_table};

fn agree(source: &str) -> String {
    Sandbox::new().python("tests/torch/agree.py", &[env!("CARGO_BIN_EXE_engine"), source])
}

#[test]
#[ignore = "needs PyTorch"]
fn awkward_modules_agree_with_pytorch() {
    assert_eq!(agree(&source("awkward")).matches("agrees").count(), 16);
}

#[test]
#[ignore = "needs PyTorch"]
fn rms_norms_that_are_spelled_out_get_the_kernel() {
    let sandbox = Sandbox::new();
    sandbox.python("tests/torch/agree.py", &[env!("CARGO_BIN_EXE_engine"), &source("awkward"), "normed"]);
    let trace: Value = serde_json::from_slice(
        &std::fs::read(sandbox.path("normed/exported/attachments/model/graph.json")).unwrap(),
    )
    .unwrap();
    let norms =
        trace["training"][0]["nodes"].as_array().unwrap().iter().filter(|node| node["op"] == "rms_norm");
    assert_eq!(Vec::from_iter(norms.map(|node| node["args"].get("weight").is_some())), [true, true, false]);
}

/// Reviews with a photo and a number.
fn mixed(sandbox: &Sandbox) -> Value {
    fixtures::images(sandbox, 64);
    let row = |index: usize| {
        let (word, class) = [("bad", "dark"), ("good", "light")][index % 2];
        format!(
            "a {}{word} film,{class}/{index:03}.png,{},{class}\n",
            "very ".repeat(index % 5),
            index * 7 % 11
        )
    };
    sandbox.write("mixed.csv", "review,photo,age,class\n".to_owned() + &String::from_iter((0..64).map(row)));
    json!({"type": "data::table", "path": "mixed.csv", "target": "class", "text": "review", "images": {"photo": "photos"}})
}

#[test]
#[ignore = "needs PyTorch"]
fn a_module_with_several_inputs_gets_all_that_training_has() {
    let sandbox = Sandbox::new();
    let (data, model) = (mixed(&sandbox), module("Mixed", json!({})));
    let usual = json!({"train_steps": 40, "shards": 2, "train_dataloader": {"batch_size": 64}});
    let go = |model: &Value, fields: Value| {
        run(&sandbox, fixtures::steps(&data, model.clone(), with(usual.clone(), fields))).succeeds()
    };
    let [first, _, whole] = [0, 25, 40].map(|length| go(&model, json!({"train_steps": length})));
    assert_eq!(
        (whole.step("model")["updates_run"].clone(), whole.step("model.trace")["status"].clone()),
        (json!(15), json!("cached"))
    );
    assert!(whole.metrics("model")["train_loss"].as_f64().unwrap() < 0.1);
    for replicas in ["1", "2"] {
        let again = with_torch(
            &sandbox,
            &["run", "--json", "--force", "model", "-o", &format!("steps.model.device_count={replicas}")],
        );
        assert_eq!(
            (again.step("model")["updates_run"].clone(), again.digest("model")),
            (json!(40), whole.digest("model"))
        );
    }

    let [first, whole] = [first, whole].map(|call| fixtures::tensors(&call.result("model")));
    let moved = |call: Call| {
        let tensors = fixtures::tensors(&call.result("model"));
        Vec::from_iter(
            tensors.into_iter().filter(|(name, values)| first.get(name) != Some(values)).map(|it| it.0),
        )
    };
    assert_eq!(whole["looks.1.num_batches_tracked"], [40.0]);
    assert_eq!(
        moved(go(&model, json!({"freeze": {"parameters": "backbone"}}))),
        ["head.bias", "head.weight"]
    );
    let adapted = go(&with(model.clone(), json!({"lora": {"rank": 2, "targets": ["linear1"]}})), json!({}));
    assert_eq!(
        moved(adapted),
        ["encoder.linear1.lora_A.weight", "encoder.linear1.lora_B.weight", "head.bias", "head.weight"]
    );
    sandbox.engine(&["export", "model", "merged"]).succeeds();
    assert!(fixtures::tensors(&sandbox.path("merged")).keys().eq(first.keys()));
    for fields in [
        json!({"precision": "bf16"}),
        json!({"precision": "fp16"}),
        json!({"callbacks": {"type": "ema", "decay": 0.5}}),
    ] {
        let call = go(&model, fields);
        assert_ne!(fixtures::tensors(&call.result("model")), whole);
        assert!(call.metrics("model")["train_loss"].as_f64().unwrap() < 0.15);
    }
    let step = json!({"type": "predict", "model": "merged", "dataset": {"ref": "data"}, "split": "train"});
    let predicted = sandbox
        .pipeline(json!({"data": data, "rows": step}))
        .run(&[])
        .succeeds()
        .text("rows", "predictions.csv");
    assert!(
        predicted
            .lines()
            .skip(1)
            .enumerate()
            .all(|(row, line)| line.split(',').any(|cell| cell == ["dark", "light"][row % 2])),
        "{predicted}"
    );
}

#[test]
#[ignore = "needs PyTorch"]
fn a_language_model_gives_its_own_loss_and_writes_without_python() {
    let sandbox = Sandbox::new();
    let (data, model) = (fixtures::prose(&sandbox), module("Writer", json!({})));
    let [usual, own] = ["cross_entropy", "output"].map(|loss| {
        let fields =
            json!({"train_steps": 150, "loss": loss, "optimizer": {"type": "sgd", "learning_rate": 0.02}});
        fixtures::tensors(
            &run(&sandbox, fixtures::steps(&data, model.clone(), fields)).succeeds().result("model"),
        )
    });
    fixtures::assert_close("the weights", &own["qkv.weight"], &usual["qkv.weight"], 1e-3);
    assert_eq!(own["out.weight"], own["words.weight"]);
    sandbox.engine(&["export", "model", "writer"]).succeeds();
    let step = json!({"type": "generate", "model": "writer", "prompt": "a", "tokens": 11, "temperature": 0});
    let text = sandbox.pipeline(json!({"text": step})).run(&[]).succeeds().text("text", "generated.txt");
    assert!(text.contains("a very good film . a very good film ."), "{text}");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_language_model_need_not_agree_on_the_padding() {
    let sandbox = Sandbox::new();
    let steps =
        fixtures::steps(&fixtures::prose(&sandbox), module("Masking", json!({})), json!({"train_steps": 2}));
    let graph = run(&sandbox, steps).succeeds().text("model.trace", "graph/graph.json");
    assert!(graph.contains(r#""lengths":{"#), "{graph}");
}

#[test]
#[ignore = "needs PyTorch"]
fn random_numbers_have_their_distributions() {
    let fields = json!({"loss": "output", "optimizer": {"type": "sgd", "learning_rate": 0.05, "momentum": 0}, "train_steps": 200});
    let sandbox = with_table();
    let call = run(&sandbox, fixtures::steps(&table("kind"), module("Noisy", json!({})), fields)).succeeds();
    let (found, wanted) =
        (&fixtures::tensors(&call.result("model"))["means"], [0.5, 1.0, 1.0 / 0.7, 0.2, 3.5, 0.25, 2.0, 0.1]);
    assert!(found.iter().zip(wanted).all(|(found, wanted)| (found / wanted - 1.0).abs() < 0.03), "{found:?}");
}

#[test]
#[ignore = "needs PyTorch"]
fn losses_in_pytorch_train_as_the_engines_do_and_stay_with_the_model() {
    let sandbox = with_table();
    let own = |name: &str, args: Value| json!({"type": "torch", "function": source(name), "args": args});
    let student = |loss: Value| {
        train(json!({"teacher": {"ref": "usual"}, "seed": 1, "train_epochs": 20, "loss": loss}))
    };
    let steps = json!({
        "data": table("kind"),
        "usual": train(json!({"train_epochs": 20, "loss": {"type": "cross_entropy", "weight": 2}})),
        "own": train(json!({"train_epochs": 20, "loss": own("cross_entropy", json!({"factor": 2}))})),
        "taught": student(json!("distillation")),
        "taught_in_pytorch": student(own("divergence", json!({}))),
        "score": eval("own", json!({})),
        "other_score": eval("usual", json!({"loss": {"type": "torch", "function": "torch.nn:CrossEntropyLoss", "weight": 2}})),
        "student": eval("taught_in_pytorch", json!({})),
    });
    let call = run(&sandbox, steps).succeeds();
    for pair in [["usual", "own"], ["taught", "taught_in_pytorch"]] {
        let [one, other] = pair.map(|step| fixtures::tensors(&call.result(step)));
        assert!(one.len() == 4 && one.keys().eq(other.keys()));
        one.keys().for_each(|name| fixtures::assert_close(name, &one[name], &other[name], 1e-3));
    }
    let score = |step: &str, name: &str| call.metrics(step)[name].as_f64().unwrap();
    assert!((score("score", "loss") - score("other_score", "loss")).abs() < 1e-3);
    assert!(score("student", "accuracy") > 0.5 && score("taught", "train_loss") < 0.02);
}

#[test]
#[ignore = "needs PyTorch"]
fn first_weights_of_zero_hide_nothing_and_no_text_changes_another() {
    let sandbox = Sandbox::new();
    let loss = json!(["cross_entropy", {"type": "torch", "function": source("contrastive"), "weight": 1e-3}]);
    let steps =
        fixtures::steps(&fixtures::reviews(&sandbox), module("Averager", json!({})), json!({"loss": loss}));
    let call = run(&sandbox, steps).succeeds();
    let [model, loss] = ["model.trace", "model.loss_trace"].map(|step| call.text(step, "graph/graph.json"));
    assert!(!model.contains(r#""lengths":{"#) && model.contains(r#""p":0.1"#), "{model}");
    assert!(loss.contains(r#""mixes_examples":true"#));
    let [alone, beside] = ["".into(), "very ".repeat(30)].map(|other: String| {
        sandbox.write("new.csv", format!("review\na good film\n{other}"));
        sandbox.engine(&["predict", "model", "new.csv"]).succeeds().stdout
    });
    assert!(beside.starts_with(&alone), "{alone} {beside}");
}

#[test]
#[ignore = "needs PyTorch"]
fn wide_windows_over_a_text_leave_its_length_free_in_onnx() {
    let sandbox = Sandbox::new();
    run(&sandbox, fixtures::steps(&fixtures::reviews(&sandbox), module("Dilated", json!({})), json!({})))
        .succeeds();
    let told = sandbox.engine(&["export", "model", "model.onnx"]).succeeds().stdout;
    assert!(told.contains("[batch, length]"), "{told}");
}

mod long {
    #[test]
    #[ignore = "needs PyTorch and ../shared, and takes long"]
    fn the_zoo_agrees_with_pytorch_and_onnxruntime_on_any_threads() {
        let zoo = crate::sandbox::repository().join("../shared/zoo/zoo.py");
        let printed = super::agree(&format!("{}:build", zoo.display()));
        assert_eq!(printed.matches("agrees at any batch size").count(), 23, "{printed}");
    }
}
