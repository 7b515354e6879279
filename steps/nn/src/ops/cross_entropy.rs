//! Softmax cross-entropy.

use engine_kernels::cross_entropy::{Targets, cross_entropy};

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Value};

/// The settings of a cross-entropy loss, which mean what they do in PyTorch.
#[derive(Clone, Debug, Default)]
pub struct CrossEntropy {
    /// The share of each target that is spread evenly over all classes.
    pub smoothing: f32,
    /// A weight per class; empty for all ones.
    pub class_weights: Vec<f32>,
}

impl Operation for CrossEntropy {
    fn name(&self) -> &'static str {
        "cross-entropy"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::CrossEntropy(self))
    }

    fn run(&self, mut call: Call) {
        let ([logits, labels], [losses, slopes]) = call.operands();
        let targets = Targets {
            labels: bytemuck::cast_slice(labels),
            smoothing: self.smoothing,
            class_weights: &self.class_weights,
        };
        cross_entropy(call.team, logits, targets, losses, slopes);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.scale_rows(node.outputs[1], node.upstream)?)])
    }
}

impl Graph {
    /// The loss of each label, given `logits` with one more axis, the classes. A label that is no class,
    /// such as `u32::MAX`, is ignored: its loss is zero.
    pub fn cross_entropy(&mut self, logits: Value, labels: Value, mut loss: CrossEntropy) -> Result<Value> {
        let classes = self.classes_of(logits, labels)?;
        if loss.class_weights.is_empty() {
            loss.class_weights = vec![1.0; classes];
        }
        let weights = loss.class_weights.len();
        self.require(weights == classes, || {
            format!("there are {weights} class weights for {classes} classes")
        })?;
        Ok(self.apply_many(loss, &[logits, labels], [&self.shape(labels), &self.shape(logits)])[0])
    }

    /// The number of classes, once `logits` is known to have a row for each of `labels`.
    pub(super) fn classes_of(&self, logits: Value, labels: Value) -> Result<usize> {
        let (shape, rows, classes) = (self.shape(logits), self.shape(labels), self.width(logits));
        self.require(shape.split_last() == Some((&classes, &rows)), || {
            format!("logits of shape {shape:?} do not fit labels of shape {rows:?}")
        })?;
        Ok(classes)
    }
}
