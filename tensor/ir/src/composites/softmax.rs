//! Softmax.

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{Backward, DType, Definition, Gradients, Graph, Reduction, Result, Type, Value};

/// Over the last axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Softmax;

impl Definition for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        x.require(DType::F32)?.require_axis(0).map(|_| vec![x.clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let weighted = graph.multiply(node.upstream, node.outputs[0])?;
        let mean = graph.sum(weighted, &graph.last_axis(weighted))?;
        let opposite = graph.scale(mean, -1.0);
        let shared = graph.multiply(node.outputs[0], opposite)?;
        Ok(vec![Some(graph.add(weighted, shared)?)])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let [_, powers, totals] = graph.exponentiate(inputs[0])?;
        Ok(Some(vec![graph.divide(powers, totals)?]))
    }
}

impl Graph {
    /// Turns the last axis into probabilities.
    pub fn softmax(&mut self, logits: Value) -> Value {
        let built = self.push(Softmax, &[logits]);
        self.or_later(built, logits)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that is zero.
    pub fn log_softmax(&mut self, logits: Value) -> Result<Value> {
        let [shifted, _, totals] = self.exponentiate(logits)?;
        self.log(totals).and_then(|logs| self.subtract(shifted, logs))
    }

    /// The logits less each row's largest, `e` to the power of those, and the sum of each row of that.
    fn exponentiate(&mut self, logits: Value) -> Result<[Value; 3]> {
        let last = self.last_axis(logits);
        let peaks =
            self.stop_gradient(logits).and_then(|logits| self.reduce(logits, Reduction::Max, &last))?;
        let shifted = self.subtract(logits, peaks)?;
        let powers = self.exp(shifted)?;
        Ok([shifted, powers, self.sum(powers, &last)?])
    }

    fn last_axis(&self, x: Value) -> [usize; 1] {
        [self.shape(x).len().saturating_sub(1)]
    }
}
