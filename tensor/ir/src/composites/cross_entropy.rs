//! Softmax cross-entropy.

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Type, Value};

/// The settings of a cross-entropy loss, which mean what they do in PyTorch.
///
/// As an operation it is `[logits, labels] -> [losses, their derivatives by the logits]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CrossEntropy {
    /// The share of each target that is spread evenly over all classes.
    pub smoothing: f32,
    /// A weight per class; empty for all ones.
    pub class_weights: Vec<f32>,
}

impl CrossEntropy {
    /// The weight of each of `classes`.
    pub fn weights(&self, classes: usize) -> Vec<f32> {
        if self.class_weights.is_empty() { vec![1.0; classes] } else { self.class_weights.clone() }
    }
}

impl Definition for CrossEntropy {
    fn name(&self) -> &'static str {
        "cross-entropy"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let (classes, weights) = (classes_of(inputs)?, self.class_weights.len());
        require!(
            weights == classes || weights == 0,
            "there are {weights} class weights for {classes} classes"
        );
        Ok(vec![Type::floats(&inputs[1].shape), inputs[0].clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.scale_rows(node.outputs[1], node.upstream))
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (classes, last) = (graph.width(inputs[0]), graph.shape(inputs[1]).len());
        let (hits, weights) = (graph.one_hot(inputs[1], classes)?, graph.vector(&self.weights(classes)));
        let spread =
            graph.sum(hits, &[last]).map(|counts| graph.scale(counts, self.smoothing / classes as f32))?;
        let peaks = graph.scale(hits, 1.0 - self.smoothing);
        let masses = graph.add(peaks, spread).and_then(|targets| graph.multiply(targets, weights))?;
        // A class that is ruled out by a logit of minus infinity must not make the loss NaN.
        let (logs, zero) = (graph.log_softmax(inputs[0])?, graph.scalar(0.0));
        let logs = graph.less(zero, masses).and_then(|counts| graph.mask(logs, counts))?;
        let terms = graph.multiply(logs, masses)?;
        Ok(Some(vec![graph.sum_after(terms, last).and_then(|sums| graph.negate(sums))?]))
    }
}

/// The number of classes, once the first input is known to have a row for each label in the second.
pub(super) fn classes_of(inputs: &[&Type]) -> std::result::Result<usize, String> {
    let [logits, labels] = operands(inputs)?;
    let (shape, rows) = (&logits.require(DType::F32)?.shape, &labels.require(DType::I32)?.shape);
    let fits = shape.split_last() == Some((&logits.width(), rows));
    require!(fits, "logits of shape {shape:?} do not fit labels of shape {rows:?}");
    Ok(logits.width())
}

impl Graph {
    /// The loss of each label, given `logits` with one more axis, the classes. A label that is no class,
    /// such as -1, is ignored: its loss is zero.
    pub fn cross_entropy(&mut self, logits: Value, labels: Value, loss: CrossEntropy) -> Result<Value> {
        self.push(loss, &[logits, labels])
    }
}
