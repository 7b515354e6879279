//! What a gradient rule is given, and the tuned kernels that only backward passes use.

use crate::composites::attention::AttentionOp;
use crate::composites::layer_norm::LayerNorm;
use crate::composites::resample::Resample;
use crate::composites::weighted::{Pass, WeightedPass};
use crate::op::Inferred;
use crate::{Definition, Graph, Pooling, Result, Rows, Type, Value};

/// The gradient of each input in turn. `None`, or a missing entry, is for inputs such as labels.
pub type Gradients = Vec<Option<Value>>;

/// A node whose gradient is wanted.
pub struct Backward<'a> {
    /// Its inputs.
    pub inputs: &'a [Value],
    /// Its outputs.
    pub outputs: &'a [Value],
    /// The gradient of its first output.
    pub upstream: Value,
    /// For each input, whether anything needs its gradient. Others are dropped later, if they are built.
    pub needs: &'a [bool],
}

impl Backward<'_> {
    /// Calls `gradient` with the position of each input that needs one, last first.
    pub(crate) fn each(&self, mut gradient: impl FnMut(usize) -> Result<Value>) -> Result<Gradients> {
        let mut gradients = vec![None; self.inputs.len()];
        for position in (0..self.inputs.len()).rev().filter(|&position| self.needs[position]) {
            gradients[position] = Some(gradient(position)?);
        }
        Ok(gradients)
    }
}

/// A part of a composite's gradient. It occurs only on back ends that have kernels for that composite.
#[derive(Clone, Debug)]
pub struct GradientOp {
    /// Which part.
    pub kernel: GradientKernel,
    outputs: Vec<Type>,
}

/// Brackets list the inputs, and after an arrow the outputs, if there are several.
#[derive(Clone, Debug)]
pub enum GradientKernel {
    /// Of a dense or convolutional layer.
    Weighted(WeightedPass),
    /// `[its inputs, upstream, mixed, log-sum-exps] ->` the gradient of each array.
    Attention(AttentionOp),
    /// `[upstream, input, moments, gain]`.
    LayerNormInput(LayerNorm),
    /// `[upstream, input, moments, gain]`.
    LayerNormGain,
    /// `[upstream, input, mean] -> [upstream * (input - mean), upstream]`, summed down each column.
    BatchNormSums,
    /// `[upstream, input, mean, scale, shift, along]`.
    BatchNormInput,
    /// `[upstream, ids]`.
    Embedding,
    /// `[upstream, winning taps]`.
    MaxPool(Pooling),
    /// `[upstream]`.
    Resample(Resample),
}

impl Definition for GradientOp {
    fn name(&self) -> &'static str {
        match &self.kernel {
            GradientKernel::Weighted(pass) => pass.name(),
            GradientKernel::Attention(_) => "attention gradient",
            GradientKernel::LayerNormInput(_) | GradientKernel::LayerNormGain => "layer norm gradient",
            GradientKernel::BatchNormSums => "batch norm gradient sums",
            GradientKernel::BatchNormInput => "batch norm gradient",
            GradientKernel::Embedding => "embedding gradient",
            GradientKernel::MaxPool(_) => "max pool gradient",
            GradientKernel::Resample(_) => "resample",
        }
    }

    fn infer(&self, _: &[&Type]) -> Inferred {
        Ok(self.outputs.clone())
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        match &self.kernel {
            GradientKernel::Weighted(WeightedPass { pass: Pass::WeightGradient, .. })
            | GradientKernel::LayerNormGain => Rows::Consumed,
            GradientKernel::Weighted(_)
            | GradientKernel::Attention(_)
            | GradientKernel::LayerNormInput(_) => Rows::Kept,
            _ => Rows::Placed,
        }
    }

    fn work(&self, inputs: &[&Type]) -> usize {
        match &self.kernel {
            GradientKernel::Weighted(pass) => pass.sizes.work(),
            GradientKernel::Attention(attention) => attention.work(inputs),
            _ => 0,
        }
    }
}

impl Graph {
    /// Adds a kernel whose outputs are the gradients of the values `of`.
    pub(crate) fn gradients(
        &mut self,
        kernel: GradientKernel,
        inputs: &[Value],
        of: &[Value],
    ) -> Result<Vec<Value>> {
        let outputs = of.iter().map(|&value| self.type_of(value).clone()).collect();
        self.push_many(GradientOp { kernel, outputs }, inputs)
    }

    pub(crate) fn gradient(&mut self, kernel: GradientKernel, inputs: &[Value], of: Value) -> Result<Value> {
        Ok(self.gradients(kernel, inputs, &[of])?[0])
    }
}
