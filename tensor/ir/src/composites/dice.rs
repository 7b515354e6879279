//! The soft Dice loss.

use serde::{Deserialize, Serialize};

use super::cross_entropy::classes_of;
use crate::op::Inferred;
use crate::{Backward, Definition, Gradients, Graph, Result, Type, Value};

/// `[probabilities, labels] -> [each example's loss, its derivative by each probability, working sums]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dice {
    /// What is added to both sides of each class's ratio.
    pub smoothing: f32,
}

impl Definition for Dice {
    fn name(&self) -> &'static str {
        "dice"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let (classes, shape) = (classes_of(inputs)?, &inputs[0].shape);
        require!(self.smoothing > 0.0, "Dice's smoothing must be above 0, not {}", self.smoothing);
        require!(shape.len() > 1, "logits of shape {shape:?} have no axis of examples");
        Ok([&shape[..1], shape, &[shape[0], 2, classes]].map(Type::floats).into())
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.scale_rows(node.outputs[1], node.upstream))
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (shape, classes) = (graph.shape(inputs[0]), graph.width(inputs[0]));
        let (last, hits) = (shape.len() - 1, graph.one_hot(inputs[1], classes)?);
        let guesses = graph.sum(hits, &[last]).and_then(|counts| graph.multiply(inputs[0], counts))?;
        let overlaps = graph.multiply(guesses, hits).map(|overlaps| graph.scale(overlaps, 2.0))?;
        let (sizes, [one, smoothing]) =
            (graph.add(guesses, hits)?, [1.0, self.smoothing].map(|it| graph.scalar(it)));
        let mut total =
            |x| graph.sum(x, &Vec::from_iter(1..last)).and_then(|sums| graph.add(sums, smoothing));
        let (overlaps, sizes) = (total(overlaps)?, total(sizes)?);
        let scores = graph.divide(overlaps, sizes).and_then(|scores| graph.mean(scores, &[last]))?;
        Ok(Some(vec![graph.subtract(one, scores).and_then(|losses| graph.reshape(losses, &shape[..1]))?]))
    }
}

impl Graph {
    /// Each example's Dice loss: one minus the mean over classes of
    /// `(2 * overlap + smoothing) / (predicted + true + smoothing)`, on the softmax of `logits`.
    /// Pixels whose label is no class are left out.
    pub fn dice(&mut self, logits: Value, labels: Value, smoothing: f32) -> Result<Value> {
        let probabilities = self.softmax(logits);
        self.push(Dice { smoothing }, &[probabilities, labels])
    }
}
