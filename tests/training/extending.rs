//! Callbacks, metrics, operations and streams from outside the engine.

use std::ops::Range;

use engine_core::{Config, Result};
use engine_data::{BatchShape, Dataloader, Loader, Preprocessing, Purpose, Split, TargetKind};
use engine_train::callback::{Callback, Hooks, Outline, Report, Run};
use engine_train::metric::{Direction, Metric, Predictions, Tally, Totals};
use engine_train::model::{Model, Ports};
use engine_train::nn::{self, Graph, Linear, Operation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::plugins::{Ending, registry, run_with};
use super::*;

/// Writes down each hook that is called, in its saved memory, and stops after six updates.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Diary {}

impl Config for Diary {
    const NAME: &str = "diary";
    const VERSION: Option<u32> = Some(1);
}

impl Callback for Diary {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new(Pen(String::new())))
    }
}

/// What has yet to go into the diary.
struct Pen(String);

impl Pen {
    fn note(&mut self, run: &mut Run, text: &str) -> Result<()> {
        run.memory.set(&(run.memory.get::<String>()? + &std::mem::take(&mut self.0) + text))
    }
}

impl Hooks for Pen {
    fn before_epoch(&mut self, run: &mut Run) -> Result<()> {
        self.note(run, "[")
    }
    fn before_update(&mut self, run: &mut Run) -> Result<()> {
        self.note(run, "u")
    }
    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        if run.updates == 6 {
            run.stop()?;
        }
        self.note(run, &format!("{} ", run.updates))
    }
    fn before_validation(&mut self, run: &mut Run) -> Result<()> {
        self.note(run, "(")
    }
    fn before_validation_batch(&mut self, set: &str, _: u64) {
        self.0 += set;
    }
    fn after_validation_batch(&mut self, _: &str, batch: u64, _: f64) {
        self.0 += &batch.to_string();
    }
    fn after_validation(&mut self, run: &mut Run, report: &Report) -> Result<()> {
        self.note(run, &format!(" {})", report["count"]))
    }
    fn after_epoch(&mut self, run: &mut Run) -> Result<()> {
        self.note(run, "]")
    }
    fn after_run(&mut self, run: &mut Run) -> Result<()> {
        run.context.write("diary.txt", run.memory.get::<String>()?)
    }
}

/// Scales the rate by the norm of the first parameter's last gradient.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Cautious {}

impl Config for Cautious {
    const NAME: &str = "cautious";
    const VERSION: Option<u32> = Some(1);
}

impl Callback for Cautious {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new(Cautious {}))
    }
}

impl Hooks for Cautious {
    fn before_update(&mut self, run: &mut Run) -> Result<()> {
        let norm = (run.gradient_norms)(0);
        run.scale_rate(|_| 1.0 / (1.0 + norm))
    }
}

/// The share of targets that are the first class.
#[derive(Serialize, Deserialize, JsonSchema)]
struct FirstClass {}

impl Config for FirstClass {
    const NAME: &str = "first_class";
    const VERSION: Option<u32> = Some(1);
}

impl Metric for FirstClass {
    fn sums(&self, target: &TargetKind) -> Result<usize> {
        Ok(target.outputs())
    }
    fn add(&self, predictions: &Predictions, tally: &mut Tally) {
        predictions.labelled().for_each(|(_, class)| tally.sums[class] += 1.0);
    }
    fn value(&self, totals: &Totals) -> f64 {
        totals.tally.sums[0] / totals.tally.sums.iter().sum::<f64>()
    }
    fn direction(&self) -> Option<Direction> {
        Some(Direction::Higher)
    }
}

/// Endless rows of three numbers, whose class is the position of the largest.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Endless {}

impl Config for Endless {
    const NAME: &str = "endless";
    const VERSION: Option<u32> = Some(1);
}

impl Dataloader for Endless {
    fn batch_size(&self) -> usize {
        32
    }
    fn build(&self, _: &Split, _: &Preprocessing, purpose: Purpose) -> Result<Box<dyn Loader>> {
        let Purpose::Train { seed } = purpose else { panic!("it is only for training") };
        Ok(Box::new(Stream(Key::new(seed))))
    }
}

struct Stream(Key);

impl Stream {
    fn row(&self, batch: u64, row: usize) -> [f32; 3] {
        [0, 1, 2].map(|feature| self.0.at(batch).at(row as u64).normal(feature))
    }
}

impl Loader for Stream {
    fn examples(&self) -> Option<usize> {
        None
    }
    fn batches_per_epoch(&self) -> Option<u64> {
        None
    }
    fn shape(&self, _: u64) -> BatchShape {
        BatchShape { rows: 32, length: 0 }
    }
    fn fill_floats(&self, batch: u64, rows: Range<usize>, _: usize, out: &mut [f32]) {
        rows.zip(out.chunks_mut(3)).for_each(|(row, out)| out.copy_from_slice(&self.row(batch, row)));
    }
    fn fill_classes(&self, batch: u64, rows: Range<usize>, out: &mut [u32]) {
        rows.zip(out).for_each(|(row, out)| {
            *out = engine_train::metric::predicted_class(&self.row(batch, row)) as u32
        });
    }
}

/// A linear model behind an operation whose gradient is wrong.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Faulty {}

impl Config for Faulty {
    const NAME: &str = "faulty";
    const VERSION: Option<u32> = Some(1);
}

impl Model for Faulty {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<nn::Value> {
        let logits = graph.linear("fit", ports.inputs[0].values, Linear::new(ports.target.outputs()))?;
        Ok(graph.scope("odd", |graph| Ok(graph.apply_alike(Faulty {}, &[logits])))?)
    }
}

impl Operation for Faulty {
    fn name(&self) -> &'static str {
        "copy"
    }
    fn run(&self, call: nn::Call) {
        call.outputs[0].copy_from_slice(call.inputs[0]);
    }
    fn gradient(&self, graph: &mut Graph, node: &nn::Backward) -> nn::Result<nn::Gradients> {
        Ok(vec![Some(graph.scale(node.upstream, f32::NAN))])
    }
}

fn run(sandbox: &Sandbox, changes: Value) -> Ending {
    let mut registry = registry();
    registry
        .part::<dyn Callback, Diary>(|part| part)
        .part::<dyn Callback, Cautious>(|part| part)
        .part::<dyn Metric, FirstClass>(|part| part)
        .part::<dyn Dataloader, Endless>(|part| part);
    registry.part::<dyn Model, Faulty>(|part| part);
    run_with(registry, sandbox, json!({"data": table("kind"), "model": train(changes)}))
}

#[test]
fn a_callback_sees_each_hook_keeps_its_state_over_an_interruption_and_stops_the_run() {
    let sandbox = with_table();
    let settings = |callbacks| json!({"train_steps": 99, "validation_split": "test", "callbacks": callbacks});
    run(&sandbox, settings(json!(["diary", {"type": "breaker", "after": 3, "interrupt": sandbox.path("")}])));
    let finished = run(&sandbox, settings(json!("diary")));
    assert_eq!(finished.updates_run, 3);
    assert_eq!(
        std::fs::read_to_string(finished.folder().join("diary.txt")).unwrap(),
        "[u1 u2 u3 u4 (test0 50)][u5 u6 (test0 50)"
    );
}

#[test]
fn a_long_validation_is_given_up_at_an_interruption_and_done_on_resuming() {
    // The first is an epoch's validation, and the second the closing one.
    for (after, left) in [(4, 1), (5, 0)] {
        let (sandbox, unbroken) = (with_table(), with_table());
        let settings = |callbacks| json!({"train_steps": 5, "validation_split": "test", "select": "best", "callbacks": callbacks});
        let breaker = json!({"type": "breaker", "after": after, "interrupt": sandbox.path(""), "slows_validation": true});
        assert_eq!(run(&sandbox, settings(json!(["diary", breaker]))).error.unwrap(), "interrupted");
        let [resumed, whole] = [&sandbox, &unbroken].map(|it| run(it, settings(json!("diary"))));
        assert_eq!((resumed.updates_run, resumed.digest()), (left, whole.digest()));
    }
}

#[test]
fn a_callback_sees_the_same_gradient_norms_after_an_interruption() {
    let (sandbox, unbroken) = (with_table(), with_table());
    let breaker = json!({"type": "breaker", "after": 2, "interrupt": sandbox.path("")});
    run(&sandbox, json!({"callbacks": ["cautious", breaker]}));
    let [resumed, whole] = [&sandbox, &unbroken].map(|it| run(it, json!({"callbacks": "cautious"})));
    assert_eq!((resumed.updates_run, resumed.digest()), (2, whole.digest()));
}

#[test]
fn a_callback_that_does_not_vouch_for_itself_turns_reuse_off() {
    let sandbox = with_table();
    assert_eq!(
        [2, 5].map(|length| run(&sandbox, json!({"train_steps": length, "callbacks": "diary"})).updates_run),
        [2, 5]
    );
}

#[test]
fn a_plugins_metric_is_of_the_whole_set() {
    let sandbox = with_table();
    let splits = json!(["train", "validation", "test"]);
    let ending = run(
        &sandbox,
        json!({"validation_split": splits, "metrics": "first_class", "val_metric_name": "first_class"}),
    );
    let members = std::fs::read_to_string(sandbox.path("table.csv")).unwrap().matches("high").count();
    assert_eq!(read_json(ending.folder().join("metrics.json"))["val_first_class"], members as f64 / 200.0);
}

#[test]
fn an_endless_stream_trains_by_steps_and_has_no_epochs() {
    let sandbox = with_table();
    let settings = |length: Value| {
        json!({
            "train_dataloader": "endless",
            "train_steps": length,
            "grad_accum": 2,
            "validation_split": "test",
        })
    };
    run(&sandbox, settings(60.into()));
    let longer = run(&sandbox, settings(100.into()));
    assert_eq!((longer.updates_run, validations(longer.folder()).len()), (40, 1));
    assert!(column(longer.folder(), "accuracy")[90..].iter().sum::<f64>() > 9.0);
    assert!(run(&sandbox, settings(Value::Null)).error.unwrap().contains("has no epochs"));
}

#[test]
fn a_gradient_that_is_not_finite_is_traced_to_its_layer() {
    for clip in [None, Some(1)] {
        let error = run(&with_table(), json!({"model": "faulty", "clip_grad_norm": clip})).error.unwrap();
        let words = ["the gradient of update 1 is not finite", "in the backward pass of `odd`"];
        assert!(words.iter().all(|words| error.contains(words)), "{error}");
    }
}
