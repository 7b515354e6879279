//! Matmul, and the composites that runtimes have fast kernels for. All others are decomposed.

use engine_ir::composites::batch_norm::BatchNorm;
use engine_ir::composites::convolution::ConvolutionOp;
use engine_ir::composites::layer_norm::LayerNorm;
use engine_ir::composites::linear::{LinearOp, WeightAxes};
use engine_ir::composites::resample::{Method, Resample};
use engine_ir::{Op, Pointwise, Pooling};

use super::{Operand, pointwise};
use crate::builder::Attribute::{FloatBits, Int, Ints};
use crate::builder::{Builder, Id};
use crate::messages::DataType;

pub(super) const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
pub(super) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// Whether it is translated as it is, although it may have a decomposition.
pub(super) fn is_native(op: &Op) -> bool {
    match op {
        Op::Linear(linear) => matches!(linear.weight, WeightAxes::OutputsInputs | WeightAxes::InputsOutputs),
        Op::LayerNorm(norm) => norm.centred,
        Op::BatchNorm(norm) => !norm.training,
        Op::Pointwise(Pointwise::Activation(activation)) => pointwise::activation(*activation).is_some(),
        _ => matches!(
            op,
            Op::Convolution(_) | Op::MaxPool(_) | Op::Softmax(_) | Op::Embedding(_) | Op::Resample(_)
        ),
    }
}

impl Builder {
    /// A [native](is_native) composite. Its settings are spelled out, so that a new one cannot be overlooked.
    pub(super) fn layer(&mut self, op: &Op, operands: &[Operand]) -> Option<Id> {
        let (&x, others) = operands.split_first()?;
        let ids = Vec::from_iter(operands.iter().map(|operand| operand.id));
        Some(match *op {
            Op::Linear(LinearOp { weight, precision: _ }) => {
                self.matmul([x, others[0]], [false, weight == WeightAxes::OutputsInputs])
            }
            Op::Convolution(ConvolutionOp { stride, padding, groups, transposed, precision: _ }) => {
                let attributes = [
                    ("group", Int(groups)),
                    ("kernel_shape", Ints(others[0].shape[2..].to_vec())),
                    ("pads", Ints(padding.repeat(2))),
                    ("strides", Ints(stride.to_vec())),
                ];
                let operator = if transposed { "ConvTranspose" } else { "Conv" };
                self.channels_first(x, |this, x| this.node_with(operator, &[x, ids[1]], &attributes))
            }
            Op::MaxPool(Pooling { size, stride, padding }) => {
                let attributes = [
                    ("kernel_shape", Ints(vec![size; 2])),
                    ("pads", Ints(vec![padding; 4])),
                    ("strides", Ints(vec![stride; 2])),
                ];
                self.channels_first(x, |this, x| this.node_with("MaxPool", &[x], &attributes))
            }
            Op::BatchNorm(BatchNorm { training: _, epsilon }) => {
                let [_, gain, mean, variance, bias] = ids[..] else { return None };
                let attributes = [("epsilon", FloatBits(epsilon.to_bits()))];
                self.channels_first(x, |this, x| {
                    this.node_with("BatchNormalization", &[x, gain, bias, mean, variance], &attributes)
                })
            }
            Op::LayerNorm(LayerNorm { centred: _, epsilon }) => {
                self.node_with("LayerNormalization", &ids, &[("epsilon", FloatBits(epsilon.to_bits()))])
            }
            Op::Softmax(_) => self.node("Softmax", &ids),
            Op::Embedding(_) => self.embedding(x, ids[1]),
            Op::Resample(ref resample) => self.resample(resample, x),
            _ => return None,
        })
    }

    pub(super) fn matmul(&mut self, operands: [Operand; 2], transposed: [bool; 2]) -> Id {
        let operands = [0, 1].map(|side| {
            let Operand { id, shape, .. } = operands[side];
            let mut order = Vec::from_iter(0..shape.len());
            if transposed[side] {
                order.swap(shape.len() - 2, shape.len() - 1);
            }
            self.transpose(id, &order)
        });
        self.node("MatMul", &operands)
    }

    /// Runs `build` on `x` with its last axis as the second.
    fn channels_first(&mut self, x: Operand, build: impl FnOnce(&mut Self, Id) -> Id) -> Id {
        if let [channels] = *x.shape {
            let row = self.reshape(x.id, &[1, channels]);
            let y = build(self, row);
            return self.reshape(y, x.shape);
        }
        let [mut there, mut back] = [(); 2].map(|()| Vec::from_iter(0..x.shape.len()));
        there[1..].rotate_right(1);
        back[1..].rotate_left(1);
        let moved = self.transpose(x.id, &there);
        let y = build(self, moved);
        self.transpose(y, &back)
    }

    /// Its decomposition has a matrix over the whole axis, which would fix the length and is mostly zeros.
    fn resample(&mut self, resample: &Resample, x: Operand) -> Id {
        let Resample { axis, ref method } = *resample;
        if let Method::Sum | Method::Mean = method {
            let axes = self.sizes(&[axis]);
            return self
                .node(if matches!(method, Method::Sum) { "ReduceSum" } else { "ReduceMean" }, &[x.id, axes]);
        }
        let mixture = resample.mixture(x.shape[axis]);
        let mut shape = vec![1; x.shape.len() - axis];
        shape[0] = mixture.len();
        let mut sum = None;
        for tap in 0..mixture.iter().map(Vec::len).max().unwrap_or(0) {
            // A window at the border has fewer terms.
            let terms = || {
                mixture
                    .iter()
                    .map(|terms| terms.get(tap).copied().unwrap_or((terms.first().map_or(0, |it| it.0), 0.0)))
            };
            let sources = self.sizes(&Vec::from_iter(terms().map(|(source, _)| source)));
            let mut part = self.along("Gather", &[x.id, sources], axis);
            if terms().any(|(_, weight)| weight != 1.0) {
                let weights =
                    self.constant(DataType::Float, &shape, terms().map(|(_, weight)| weight.into()));
                part = self.node("Mul", &[part, weights]);
            }
            sum = Some(sum.map_or(part, |sum| self.node("Add", &[sum, part])));
        }
        sum.unwrap_or(x.id)
    }
}
