//! An output layer together with its cross-entropy.

use engine_kernels::output_loss::rows_held;
use serde::{Deserialize, Serialize};

use super::cross_entropy::CrossEntropy;
use super::linear::LinearOp;
use crate::op::Inferred;
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Type, Value};

/// `[x, weight, bias?, labels, factor] -> [losses, some rows of logits, gradients]`.
///
/// It computes the gradients along with the losses, so that it need not keep the logits. The gradient of each loss
/// must therefore be the scalar `factor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutputLoss {
    /// The layer.
    pub layer: LinearOp,
    /// The loss.
    pub loss: CrossEntropy,
    /// For each of the layer's two or three operands, whether it gets a gradient.
    pub learns: Vec<bool>,
}

impl Definition for OutputLoss {
    fn name(&self) -> &'static str {
        "output layer and loss"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [operands @ .., labels, factor] = inputs else {
            return Err("it needs labels and a factor".into());
        };
        require!(
            matches!(operands.len(), 2 | 3) && operands.len() == self.learns.len(),
            "these are not a layer's operands"
        );
        let classes = self.layer.infer(&operands[..2])?[0].width();
        let (rows, logits) = (labels.stored_len(), Type::floats(&[&labels.shape[..], &[classes]].concat()));
        let fits = rows * operands[0].width() == operands[0].stored_len()
            && factor.require(DType::F32)?.stored_len() == 1
            && operands.get(2).is_none_or(|bias| **bias == Type::floats(&[classes]));
        require!(fits, "labels of shape {:?} do not fit this layer", labels.shape);
        let losses = self.loss.infer(&[&logits, labels])?.swap_remove(0);
        let gradients =
            operands.iter().zip(&self.learns).filter(|(_, learns)| **learns).map(|(&it, _)| it.clone());
        Ok([losses, Type::floats(&[rows_held(rows), classes])].into_iter().chain(gradients).collect())
    }

    fn gradient(&self, _: &mut Graph, node: &Backward) -> Result<Gradients> {
        let mut computed = node.outputs[2..].iter().copied();
        Ok(self.learns.iter().map(|learns| learns.then(|| computed.next()).flatten()).collect())
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (labels, mut logits) = (inputs[self.learns.len()], graph.push(self.layer, &inputs[..2])?);
        if self.learns.len() == 3 {
            logits = graph.add(logits, inputs[2])?;
        }
        let logits = graph.reshape(logits, &[graph.shape(labels), vec![graph.width(logits)]].concat())?;
        Ok(Some(vec![graph.cross_entropy(logits, labels, self.loss.clone())?]))
    }

    fn work(&self, inputs: &[&Type]) -> usize {
        self.layer.work(&inputs[..2])
    }
}
