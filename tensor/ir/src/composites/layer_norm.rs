//! Layer norm and RMS norm.

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{
    Backward, DType, Definition, GradientKernel, Gradients, Graph, Init, Pointwise, Result, Rows, Type, Value,
};

/// `[x, gain] -> [y, each row's mean and inverse deviation]`, over the last axis.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerNorm {
    /// Whether the row's mean is taken off. RMS norm leaves it.
    pub centred: bool,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Definition for LayerNorm {
    fn name(&self) -> &'static str {
        "layer norm"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x, gain] = operands(inputs)?;
        let (shape, gain @ [width]) = (&x.require(DType::F32)?.shape, gain.axes("[width]")?);
        require!(
            shape.last() == Some(&width),
            "an input of shape {shape:?} does not fit a gain of shape {gain:?}"
        );
        Ok(vec![x.clone(), x.resized(shape.len() - 1, 2)])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let saved = [node.upstream, node.inputs[0], node.outputs[1], node.inputs[1]];
        let kernels = [GradientKernel::LayerNormInput(*self), GradientKernel::LayerNormGain];
        node.each(|position| graph.gradient(kernels[position].clone(), &saved, node.inputs[position]))
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (mut x, last) = (inputs[0], [graph.shape(inputs[0]).len() - 1]);
        if self.centred {
            x = graph.mean(x, &last).and_then(|mean| graph.subtract(x, mean))?;
        }
        let variance = graph.multiply(x, x).and_then(|squares| graph.mean(squares, &last))?;
        let x = graph
            .push(Pointwise::InverseSqrt(self.epsilon), &[variance])
            .and_then(|it| graph.multiply(x, it))?;
        Ok(Some(vec![graph.multiply(x, inputs[1])?]))
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        Rows::Kept
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

impl Graph {
    /// Standardises the last axis, with the parameters `name.weight` and, if `bias`, `name.bias`.
    pub fn layer_norm(&mut self, name: &str, x: Value, epsilon: f32, bias: bool) -> Result<Value> {
        self.scope(name, |graph| {
            let y = graph.normalise_rows(x, LayerNorm { centred: true, epsilon })?;
            if bias { graph.add_bias(y, Init::Constant(0.0)) } else { Ok(y) }
        })
    }

    /// Divides the last axis by its root mean square, with the parameter `name.weight`.
    pub fn rms_norm(&mut self, name: &str, x: Value, epsilon: f32) -> Result<Value> {
        self.scope(name, |graph| graph.normalise_rows(x, LayerNorm { centred: false, epsilon }))
    }

    fn normalise_rows(&mut self, x: Value, norm: LayerNorm) -> Result<Value> {
        let gain = self.parameter("weight", &[self.width(x)], Init::Constant(1.0))?;
        self.push(norm, &[x, gain])
    }
}
