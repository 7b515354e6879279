//! Softmax.

use engine_kernels::softmax::softmax;

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Value};

struct Softmax {
    width: usize,
}

impl Operation for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Softmax(self.width))
    }

    fn run(&self, mut call: Call) {
        let ([logits], [output]) = call.operands();
        softmax(call.team, logits, self.width, output);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let weighted = graph.multiply(node.upstream, node.outputs[0])?;
        let mean = graph.sum_after(weighted, graph.shape(weighted).len().saturating_sub(1))?;
        let opposite = graph.scale(mean, -1.0);
        let shared = graph.scale_rows(node.outputs[0], opposite)?;
        Ok(vec![Some(graph.add(weighted, shared)?)])
    }
}

impl Graph {
    /// Turns the last axis into probabilities.
    pub fn softmax(&mut self, logits: Value) -> Value {
        self.apply_alike(Softmax { width: self.width(logits) }, &[logits])
    }
}
