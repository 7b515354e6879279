//! Losses: what training makes small.

mod cross_entropy;
mod dice;
mod distillation;
mod output;
mod pointwise;

use engine_core::{Error, Family, Part, Registry, Result};
use engine_data::TargetKind;
use engine_nn::{Graph, Value};

use crate::Attachment;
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

    /// What its metric is called among several losses, if not after its type.
    fn name(&self) -> Option<&str> {
        None
    }

    /// Whether what it gives for one example depends on the others, beyond what batch norm does. A batch is then not
    /// cut into shards unless the step says so.
    fn mixes_examples(&self) -> bool {
        false
    }

    /// Whether it reads the output of the step's `teacher`. A later `eval` then leaves it out.
    fn needs_teacher(&self) -> bool {
        false
    }

    /// What a trained model keeps in its place, if it needs something of the pipeline.
    fn stored(&self) -> Result<Option<Part<dyn Loss>>> {
        Ok(None)
    }

    /// The files that it needs.
    fn attachment(&self) -> Option<&Attachment> {
        None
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

/// One term for each of `rows` examples: the mean of those that `losses` has for it, or of all if it has no such axis.
pub fn mean_by_example(graph: &mut Graph, losses: Value, rows: usize) -> Result<Value> {
    let groups = if graph.shape(losses).first() == Some(&rows) { rows } else { 1 };
    let losses = graph.cast(losses, engine_nn::DType::F32)?;
    let means =
        graph.reshape(losses, &[groups, graph.len(losses) / groups]).and_then(|it| graph.mean(it, &[1]))?;
    Ok(graph.reshape(means, &[groups]).and_then(|means| graph.broadcast(means, &[rows]))?)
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
    registry.part::<dyn Loss, distillation::Distillation>(|part| part);
    registry.part::<dyn Loss, output::Output>(|part| part);
    registry.part::<dyn Loss, pointwise::Mse>(|part| part);
    registry.part::<dyn Loss, pointwise::L1>(|part| part);
    registry.part::<dyn Loss, pointwise::Huber>(|part| part);
}
