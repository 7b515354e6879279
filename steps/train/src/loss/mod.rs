//! Losses: what training makes small.

mod cross_entropy;
mod dice;
mod pointwise;

use engine_core::{Error, Family, Registry, Result};
use engine_data::TargetKind;
use engine_nn::{Graph, Value};

pub use cross_entropy::CrossEntropy;
pub use pointwise::{BinaryCrossEntropy, Mse};

/// A loss is a sum over all the targets of an update, divided once by its [`Denominator`]. So it does
/// not depend on how the update is cut into batches and shards.
pub trait Loss: Send + Sync {
    /// Checks that the loss suits `target`, and says what its sum is divided by.
    fn denominator(&self, target: &TargetKind) -> Result<Denominator>;

    /// Adds the terms of the sum to the graph. Their first axis is the examples.
    ///
    /// `targets` are classes as integers, of which some may be [`IGNORED`](engine_data::IGNORED), or
    /// else values in the shape of `outputs`.
    fn build(&self, graph: &mut Graph, outputs: Value, targets: Value, target: &TargetKind) -> Result<Value>;

    /// Its factor in the sum of several losses.
    fn weight(&self) -> f64 {
        1.0
    }

    /// Whether what it gives for one example depends on the others, beyond what batch norm does. A batch is then not
    /// cut into shards unless the step says so.
    fn mixes_examples(&self) -> bool {
        false
    }

    /// A class whose targets count in no loss and no metric.
    fn ignored(&self, _target: &TargetKind) -> Result<Option<u32>> {
        Ok(None)
    }
}

impl Family for dyn Loss {
    const NAME: &str = "loss";
}

/// What the sum of a loss is divided by.
#[derive(Clone, Debug)]
pub enum Denominator {
    /// The number of examples.
    Examples,
    /// The number of values, or of labels that are not ignored.
    Targets,
    /// The sum of each label's weight.
    ClassWeights(Vec<f32>),
}

/// The error of a loss or metric that was given a target that it cannot compare with.
pub fn unsuited(needs: &str, target: &TargetKind) -> Error {
    let found = match target {
        TargetKind::Classes { labels } => &format!("one of {} classes", labels.len()),
        TargetKind::MultiLabel { .. } => "a set of labels",
        TargetKind::Values { .. } => "numbers",
        TargetKind::Pixels { .. } => "a mask",
        TargetKind::NextToken { .. } => "the next token",
    };
    Error::new(format!("this needs a target of {needs}, and the data's is {found}"))
}

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Loss, CrossEntropy>(|part| part);
    registry.part::<dyn Loss, pointwise::BinaryCrossEntropy>(|part| part);
    registry.part::<dyn Loss, dice::Dice>(|part| part);
    registry.part::<dyn Loss, pointwise::Mse>(|part| part);
    registry.part::<dyn Loss, pointwise::L1>(|part| part);
    registry.part::<dyn Loss, pointwise::Huber>(|part| part);
}
