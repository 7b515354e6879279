//! Tasks: what a model learns from a dataset.

mod batch;
mod classes;
mod language;
mod regression;

use engine_core::{Error, Family, Part, Registry, Result};
use engine_data::{Signature, TargetKind};
use engine_nn::{Graph, Value};

pub use self::batch::{Batch, Examples};
use crate::Head;
use crate::loss::Loss;
use crate::metric::Metric;

/// Says how a dataset's examples become a batch, how the model's outputs are judged, and what a prediction is.
pub trait Task: Send + Sync {
    /// Checks that the task suits the data, and says what the model has to predict.
    fn target(&self, data: &Signature) -> Result<TargetKind>;

    /// Fills the model's inputs. The same examples must give the same numbers each time.
    fn fill_inputs(&self, examples: &Examples, batch: &mut Batch) {
        examples.fill_inputs(batch);
    }

    /// Fills the tensor [`Batch::TARGET`], which has integers for a target of classes and else numbers.
    fn fill_target(&self, examples: &Examples, batch: &mut Batch) {
        examples.fill_target(batch);
    }

    /// Whether it leaves the data's inputs and target as they are. A GPU can then keep the examples, mixup applies, a
    /// regression is scored in the data's units, and other libraries can load the model.
    fn is_plain(&self) -> bool {
        false
    }

    /// The loss, unless the pipeline names one.
    fn loss(&self) -> Part<dyn Loss>;

    /// The metrics of validation and `eval`, unless the pipeline names some.
    fn metrics(&self) -> Vec<Part<dyn Metric>>;

    /// The metrics of each update, unless the pipeline names some.
    fn metrics_in_training(&self) -> Vec<Part<dyn Metric>> {
        Vec::new()
    }

    /// What [`predict`](Self::predict) is given, with the examples as its first axis. By default it is the model's main
    /// output, and it may draw on the [others](Graph::output).
    fn readout(&self, _graph: &mut Graph, outputs: Value) -> Result<Value> {
        Ok(outputs)
    }

    /// The columns of a prediction. With `top`, only that many of the likeliest answers are wanted.
    fn columns(&self, head: &Head, top: Option<usize>) -> Result<Vec<String>>;

    /// Writes a cell for each column, from one example's readout.
    fn predict(&self, head: &Head, readout: &mut [f32], top: Option<usize>, cells: &mut dyn Cells);
}

impl Family for dyn Task {
    const NAME: &str = "task";
}

/// Takes the cells of predictions in turn.
pub trait Cells {
    /// A finite number.
    fn number(&mut self, value: f32);
    /// The same with all the digits of an `f64`.
    fn exact_number(&mut self, value: f64);
    /// A text.
    fn text(&mut self, text: &str);
    /// Several texts.
    fn list(&mut self, items: &[&str]);
    /// For a target of pixels, the class of each. It becomes an image, and as cells its name and each class's share.
    fn mask(&mut self, classes: &[usize]);
}

/// Fails if only the `top` classes are wanted, for a task that has none.
pub fn refuse_top(top: Option<usize>) -> Result<()> {
    top.map_or(Ok(()), |_| Err(Error::new("only a model that chooses a class has `top` classes")))
}

/// The task that a kind of target usually is. It is in no key, so a change to one raises the versions of the steps.
pub(crate) fn default_for(target: &TargetKind) -> Part<dyn Task> {
    match target {
        TargetKind::Classes { .. } => Part::new(classes::Classification {}, |part| part),
        TargetKind::MultiLabel { .. } => Part::new(classes::MultiLabel {}, |part| part),
        TargetKind::Pixels { .. } => Part::new(classes::Segmentation {}, |part| part),
        TargetKind::Values { .. } => Part::new(regression::Regression {}, |part| part),
        TargetKind::NextToken { .. } => Part::new(language::NextToken {}, |part| part),
    }
}

/// The data's target, if it is what a built-in task `needs`.
fn plain_target(data: &Signature, suits: bool, needs: &str) -> Result<TargetKind> {
    if suits { Ok(data.target.clone()) } else { Err(crate::loss::unsuited(needs, &data.target)) }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Task, classes::Classification>(|part| part);
    registry.part::<dyn Task, classes::MultiLabel>(|part| part);
    registry.part::<dyn Task, regression::Regression>(|part| part);
    registry.part::<dyn Task, classes::Segmentation>(|part| part);
    registry.part::<dyn Task, language::NextToken>(|part| part);
}
