//! Tasks, further outputs and language models that plugins bring.

#[path = "../../examples/plugin/src/ordinal.rs"]
mod ordinal;

use std::path::PathBuf;
use std::sync::Mutex;

use engine_core::{Config, Part, Result, RunOptions, read_metrics};
use engine_data::{Signature, TargetKind};
use engine_nn::{self as nn, Attention, Graph, Init, Linear, Qkv};
use engine_train::Head;
use engine_train::loss::{Denominator, Loss};
use engine_train::metric::{Mae, Metric};
use engine_train::model::{Decoder, Model, Ports};
use engine_train::task::{Cells, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

/// A regression that says how sure it is: a model with a second output, a loss that reads it, and their task.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Gaussian {}

impl Config for Gaussian {
    const NAME: &str = "gaussian";
    const VERSION: Option<u32> = Some(1);
}

impl Model for Gaussian {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<nn::Value> {
        let spread = graph.linear("spread", ports.inputs[0].values, Linear::new(1))?;
        graph.set_output("log_variance", spread);
        Ok(graph.linear("mean", ports.inputs[0].values, Linear::new(1))?)
    }
}

impl Loss for Gaussian {
    fn denominator(&self, _: &TargetKind) -> Result<Denominator> {
        Ok(Denominator::Targets)
    }

    fn build(
        &self,
        graph: &mut Graph,
        mean: nn::Value,
        truth: nn::Value,
        _: &TargetKind,
    ) -> Result<nn::Value> {
        let (log_variance, error) = (graph.output("log_variance")?, graph.squared_error(mean, truth)?);
        let weighted = graph.exp(log_variance).and_then(|variance| graph.divide(error, variance))?;
        Ok(graph.add(weighted, log_variance)?)
    }
}

impl Task for Gaussian {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        Ok(data.target.clone())
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(Self {}, |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        vec![Part::new(Mae::default(), |part| part)]
    }

    fn readout(&self, graph: &mut Graph, mean: nn::Value) -> Result<nn::Value> {
        let variance = graph.output("log_variance").and_then(|log| graph.exp(log))?;
        Ok(graph.concatenate(&[mean, variance], 1)?)
    }

    fn columns(&self, _: &Head, _: Option<usize>) -> Result<Vec<String>> {
        Ok(vec!["mean".into(), "variance".into()])
    }

    fn predict(&self, _: &Head, readout: &mut [f32], _: Option<usize>, cells: &mut dyn Cells) {
        readout.iter().for_each(|&number| cells.number(number));
    }
}

/// One layer of attention, which keeps a cache if it is told to say that it can.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Tiny {
    is_decoder: bool,
}

/// The tokens in each pass of a `Tiny` with a cache.
static CONTINUED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

impl Config for Tiny {
    const NAME: &str = "tiny";
    const VERSION: Option<u32> = Some(1);
}

impl Model for Tiny {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<nn::Value> {
        let (ids, vocabulary) = (ports.inputs[0].values, ports.target.outputs());
        CONTINUED.lock().unwrap().extend(ports.cache.map(|_| graph.width(ids)));
        let positions = graph.positions(graph.width(ids), ports.cache.map(|cache| cache.start))?;
        let places = graph.embedding("places", positions, [16, 24], Init::Normal(0.3))?;
        let x = graph
            .embedding("tokens", ids, [vocabulary, 24], Init::Normal(1.0))
            .and_then(|x| graph.add(x, places))?;
        let y = graph
            .attention(Qkv::Joined(x), Attention { causal: true, cache: ports.cache, ..Attention::new(2) })?;
        Ok(graph.linear("head", y, Linear::new(vocabulary))?)
    }

    fn decoder(&self) -> Option<Decoder<'_>> {
        self.is_decoder.then(Decoder::default)
    }
}

/// A regression with one mistake of those that plugins make.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Careless {
    about: String,
}

impl Config for Careless {
    const NAME: &str = "careless";
    const VERSION: Option<u32> = Some(1);
}

impl Loss for Careless {
    fn denominator(&self, _: &TargetKind) -> Result<Denominator> {
        Ok(Denominator::Examples)
    }

    fn build(
        &self,
        graph: &mut Graph,
        guess: nn::Value,
        truth: nn::Value,
        _: &TargetKind,
    ) -> Result<nn::Value> {
        let errors = graph.squared_error(guess, truth)?;
        Ok(if self.about == "loss" { graph.mean(errors, &[0])? } else { errors })
    }

    fn mixes_examples(&self) -> bool {
        self.about == "shards"
    }
}

impl Task for Careless {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        Ok(data.target.clone())
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(self.clone(), |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        Vec::new()
    }

    fn readout(&self, graph: &mut Graph, outputs: nn::Value) -> Result<nn::Value> {
        Ok(match self.about.as_str() {
            "readout" => graph.permute(outputs, &[1, 0])?,
            _ => graph.full(nn::DType::I32, &graph.shape(outputs), 4.0),
        })
    }

    fn columns(&self, _: &Head, _: Option<usize>) -> Result<Vec<String>> {
        Ok(vec!["a".into(); 1 + usize::from(self.about == "cells")])
    }

    fn predict(&self, _: &Head, readout: &mut [f32], _: Option<usize>, cells: &mut dyn Cells) {
        cells.number(readout[0]);
    }
}

/// Runs `steps`, and gives the result or the error of each of `names`.
fn results<const N: usize>(
    sandbox: &Sandbox,
    steps: Value,
    names: [&str; N],
) -> [std::result::Result<PathBuf, String>; N] {
    let mut registry = engine_cli::registry();
    registry.part::<dyn Task, ordinal::Ordinal>(|part| part).part::<dyn Model, Tiny>(|part| part);
    registry.part::<dyn Task, Gaussian>(|part| part).part::<dyn Model, Gaussian>(|part| part);
    registry.part::<dyn Loss, Gaussian>(|part| part);
    registry.part::<dyn Task, Careless>(|part| part).part::<dyn Loss, Careless>(|part| part);
    let (engine, mut source) = plugins::open(registry, sandbox.pipeline(steps));
    let steps =
        engine.plan(&mut source, &[]).unwrap().run(&RunOptions::default(), &mut |_| ()).unwrap().steps;
    names.map(|name| {
        let step = steps.iter().find(|step| step.name == name).unwrap();
        step.result
            .map(|digest| engine.workspace.result_path(digest))
            .ok_or_else(|| format!("{:?}", step.error))
    })
}

/// `grade` rises with `x`, and `y` is `x` with noise that does too.
fn graded(sandbox: &Sandbox, target: &str, fields: Value) -> Value {
    let row = |index: u64| {
        let (x, noise) = (nn::Key::new(1).uniform(index), nn::Key::new(2).normal(index));
        format!("{x},{},{}\n", ["a", "b", "c", "d"][(x * 4.0) as usize], x + noise * (0.02 + 0.3 * x))
    };
    sandbox
        .write("t.csv", "x,grade,y\n".to_owned() + &String::from_iter((0..800).map(row)))
        .write("new.csv", "x\n0.1\n0.6\n0.9\n");
    let usual = json!({"type": "train", "dataset": {"ref": "data"}, "optimizer": {"type": "adam", "learning_rate": 0.05}, "train_epochs": 30});
    json!({
        "data": {"type": "data::table", "path": "t.csv", "target": target, "drop": if target == "y" { "grade" } else { "y" }, "splits": {"train": 0.8, "test": 0.2}},
        "model": with(usual, fields),
        "score": {"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}},
        "new": {"type": "predict", "model": {"ref": "model"}, "input": "new.csv"},
    })
}

#[test]
fn the_example_plugins_task_trains_scores_and_predicts() {
    let (sandbox, fields) =
        (Sandbox::new(), json!({"task": "ordinal", "model": {"type": "mlp", "hidden": []}}));
    let [score, new] =
        results(&sandbox, graded(&sandbox, "grade", fields.clone()), ["score", "new"]).map(Result::unwrap);
    assert!(read_metrics(&score).unwrap()["accuracy"] > 0.9);
    assert_eq!(std::fs::read_to_string(new.join("predictions.csv")).unwrap(), "label\na\nc\nd\n");
    let [refused] = results(&sandbox, graded(&sandbox, "y", fields), ["model"]);
    assert!(refused.unwrap_err().contains("needs a target of classes, and the data's is numbers"));
}

#[test]
fn a_second_output_reaches_the_loss_and_the_predictions() {
    let sandbox = Sandbox::new();
    let [new] =
        results(&sandbox, graded(&sandbox, "y", json!({"task": "gaussian", "model": "gaussian"})), ["new"]);
    let text = std::fs::read_to_string(new.unwrap().join("predictions.csv")).unwrap();
    let variances = Vec::from_iter(
        text.lines().skip(1).map(|line| line.split_once(',').unwrap().1.parse::<f32>().unwrap()),
    );
    assert!(text.starts_with("mean,variance\n") && variances[2] > 10.0 * variances[0], "{text}");
    let fields = json!({"task": "gaussian", "model": {"type": "mlp", "hidden": []}});
    let [refused] = results(&sandbox, graded(&sandbox, "y", fields), ["model"]);
    assert!(refused.unwrap_err().contains("there is no output `log_variance`, only `main`"));
}

#[test]
fn what_a_task_or_a_loss_returns_is_checked() {
    let sandbox = Sandbox::new();
    let run = |about: &str| {
        let model = json!({"type": "mlp", "hidden": [256, 256]});
        let fields = json!({"task": {"type": "careless", "about": about}, "model": model, "train_epochs": 1, "train_dataloader": {"batch_size": 512}});
        results(&sandbox, graded(&sandbox, "y", fields), ["model", "new"])
    };
    assert!(run("loss")[0].as_ref().unwrap_err().contains("the loss has the shape [1, 1] for"));
    assert!(
        run("readout")[0].as_ref().unwrap_err().contains("the readout has the shape [1, 2] for 2 examples")
    );
    assert!(run("cells")[1].as_ref().unwrap_err().contains("wrote 1 cells for 2 columns"));
    let [[sharded, new], [whole, _]] = ["integers", "shards"].map(|about| run(about).map(Result::unwrap));
    assert_eq!(std::fs::read_to_string(new.join("predictions.csv")).unwrap(), "a\n4.0\n4.0\n4.0\n");
    let [sharded, whole] = [sharded, whole].map(|model| read_json(model.join("model.json")));
    assert_eq!((&sharded["shards"], &whole["shards"]), (&json!(2), &json!(1)));
    assert_ne!(sharded["task_digest"], whole["task_digest"]);
}

#[test]
fn group_norm_would_see_later_tokens_and_refuses_text() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", "the cat sat on the mat. ".repeat(60));
    let layers = json!([{"type": "embedding", "width": 8}, {"type": "group_norm", "groups": 2}, "linear"]);
    let steps = json!({
        "data": {"type": "data::text", "path": "text.txt", "context": 16},
        "model": {"type": "train", "dataset": {"ref": "data"}, "model": {"type": "graph", "layers": layers}, "optimizer": "adam"},
    });
    assert!(
        results(&sandbox, steps, ["model"])[0].as_ref().unwrap_err().contains("this layer cannot take text")
    );
}

#[test]
fn a_plugins_language_model_gets_a_cache_and_writes_the_same() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", "the cat sat on the mat. ".repeat(60));
    let [plain, cached] = [false, true].map(|is_decoder| {
        let steps = json!({
            "data": {"type": "data::text", "path": "text.txt", "context": 16},
            "model": {"type": "train", "dataset": {"ref": "data"}, "model": {"type": "tiny", "is_decoder": is_decoder}, "optimizer": "adam", "train_steps": 30},
            "text": {"type": "generate", "model": {"ref": "model"}, "prompt": "the c", "tokens": 11},
        });
        let [text] = results(&sandbox, steps, ["text"]);
        std::fs::read_to_string(text.unwrap().join("generated.txt")).unwrap()
    });
    assert_eq!((plain.chars().count(), &plain), (16, &cached));
    assert_eq!(*CONTINUED.lock().unwrap(), [1, 5]);
}

#[test]
fn every_step_that_runs_a_model_has_the_numerics_version_in_its_id() {
    let sandbox = with_table();
    let model = json!({"ref": "model"});
    let steps = json!({
        "data": table("kind"),
        "model": train(json!({})),
        "eval": eval("model", json!({})),
        "eval_snapshots": eval("model", json!({"type": "eval_snapshots"})),
        "average_snapshots": {"type": "average_snapshots", "model": model},
        "predict": {"type": "predict", "model": model, "input": "pipeline.json"},
        "generate": {"type": "generate", "model": model},
    });
    let call = sandbox.pipeline(steps).engine(&["status", "--json"]).succeeds();
    for name in ["model", "eval", "eval_snapshots", "average_snapshots", "predict", "generate"] {
        let id = call.step(name)["id"].as_str().unwrap().to_owned();
        assert_eq!(
            id.rsplit('-').nth(1).unwrap().parse::<u32>().unwrap() % 100,
            nn::NUMERICS_VERSION,
            "{id}"
        );
    }
}
