//! What dense and convolutional layers share: three matmuls, each of which is the gradient of another.

use engine_kernels::convolution::Convolution;

use crate::{Backward, GradientKernel, Gradients, Graph, Op, Precision, Result, Type};

/// The three matmuls of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// `[input, weight]`.
    Forward,
    /// `[upstream, weight]`.
    InputGradient,
    /// `[input, upstream]`.
    WeightGradient,
}

/// One of them, as a kernel sees it. The weight is stored as panels.
#[derive(Clone, Copy, Debug)]
pub struct WeightedPass {
    /// Which.
    pub pass: Pass,
    /// The layer's sizes.
    pub sizes: Convolution,
    /// Whether the layer is dense, and its images a pixel each.
    pub is_dense: bool,
    /// What the operands are rounded to.
    pub precision: Precision,
}

impl WeightedPass {
    /// The one that an operation is, if it is one.
    pub fn of(op: &Op, inputs: &[&Type]) -> Option<Self> {
        match op {
            Op::Linear(linear) => Some(linear.pass(inputs)),
            Op::Convolution(convolution) => Some(convolution.pass(inputs)),
            Op::Gradient(crate::GradientOp { kernel: GradientKernel::Weighted(pass), .. }) => Some(*pass),
            _ => None,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match (self.is_dense, self.pass) {
            (true, Pass::Forward) => "linear",
            (true, Pass::InputGradient) => "linear input gradient",
            (true, Pass::WeightGradient) => "linear weight gradient",
            (false, Pass::Forward) => "convolution",
            (false, Pass::InputGradient) => "transposed convolution",
            (false, Pass::WeightGradient) => "convolution weight gradient",
        }
    }

    pub(super) fn gradient(self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let (x, weight, upstream) = (node.inputs[0], node.inputs[1], node.upstream);
        node.each(|position| {
            let (pass, inputs) = match (self.pass, position) {
                (Pass::Forward, 0) => (Pass::InputGradient, [upstream, weight]),
                (Pass::Forward, _) => (Pass::WeightGradient, [x, upstream]),
                (_, 0) => (Pass::Forward, [upstream, weight]),
                _ => (Pass::WeightGradient, [upstream, x]),
            };
            graph.gradient(GradientKernel::Weighted(Self { pass, ..self }), &inputs, node.inputs[position])
        })
    }
}
