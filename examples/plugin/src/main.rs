//! An `engine` with a step, a task, a loss, a callback and an optimizer of its own.
//!
//! ```sh
//! cargo run --release --example my-engine -- run pipeline.json
//! ```

mod ordinal;

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use engine_core::{Config, Context, Files, Ref, Result, Step};
use engine_data::TargetKind;
use engine_train::callback::{Callback, Hooks, Outline, Run};
use engine_train::loss::{Denominator, Loss, unsuited};
use engine_train::nn::{Activation, Graph, Value};
use engine_train::optimizer::{Number, Optimizer, Piece, Rule};
use engine_train::task::Task;
use engine_train::{ModelKind, TrainedModel};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

fn main() -> std::process::ExitCode {
    let mut registry = engine_cli::registry();
    registry.step::<LargestWeight>();
    registry.part::<dyn Task, ordinal::Ordinal>(|part| part);
    registry.part::<dyn Loss, BoundedError>(|part| part);
    registry.part::<dyn Callback, HalveRate>(|part| part);
    registry.part::<dyn Optimizer, SignDescent>(|part| part);
    engine_cli::main(registry)
}

/// Reports the largest magnitude among a model's weights.
#[derive(Serialize, Deserialize, JsonSchema)]
struct LargestWeight {
    /// A trained model.
    model: Ref<ModelKind>,
}

impl Config for LargestWeight {
    const NAME: &str = "largest_weight";
}

impl Step for LargestWeight {
    type Output = Files;

    fn run(&self, context: &Context) -> Result<()> {
        let model = TrainedModel::open(self.model.path()?, context.registry())?;
        let largest = model.weights.iter().fold(0f32, |largest, weight| largest.max(weight.abs()));
        context.write_json("metrics.json", &BTreeMap::from([("largest", largest)]))
    }
}

/// The hyperbolic tangent of the absolute error, so that no outlier costs more than 1.
#[derive(Serialize, Deserialize, JsonSchema)]
struct BoundedError {}

impl Config for BoundedError {
    const NAME: &str = "bounded_error";
    const VERSION: Option<u32> = Some(1);
}

impl Loss for BoundedError {
    fn denominator(&self, target: &TargetKind) -> Result<Denominator> {
        match target {
            TargetKind::Values { .. } => Ok(Denominator::Targets),
            _ => Err(unsuited("numbers", target)),
        }
    }

    fn build(&self, graph: &mut Graph, guess: Value, truth: Value, _: &TargetKind) -> Result<Value> {
        let error = graph.absolute_error(guess, truth)?;
        Ok(graph.activate(error, Activation::Tanh))
    }
}

/// Halves the learning rate at regular intervals.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct HalveRate {
    /// The interval, in updates.
    every: NonZeroU64,
}

impl Config for HalveRate {
    const NAME: &str = "halve_rate";
    const VERSION: Option<u32> = Some(1);
}

impl Callback for HalveRate {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new(self.clone()))
    }
}

impl Hooks for HalveRate {
    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        if run.updates % self.every == 0 { run.scale_rate(|scale| scale / 2.0) } else { Ok(()) }
    }
}

/// Moves each weight by the learning rate, against the sign of its gradient.
#[derive(Serialize, Deserialize, JsonSchema)]
struct SignDescent {
    /// How far each update moves a weight.
    learning_rate: f64,
}

impl Config for SignDescent {
    const NAME: &str = "sign_descent";
    const VERSION: Option<u32> = Some(1);
}

impl Optimizer for SignDescent {
    fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    fn update(&self, piece: Piece) -> [f32; 2] {
        let rule = SignStep(piece.rate);
        piece.apply(rule)
    }
}

struct SignStep(f32);

impl Rule<1> for SignStep {
    #[inline(always)]
    fn update<N: Number>(&self, [weight]: [N; 1], gradient: N) -> [N; 1] {
        [weight - gradient / (gradient.abs() + 1e-12) * self.0]
    }
}
