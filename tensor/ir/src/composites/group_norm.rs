//! Group norm (Wu and He, 2018). No back end has a kernel for it, so it runs as its decomposition.

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{DType, Definition, Graph, Init, Pointwise, Result, Type, Value};

/// `[x, gain, bias]`, where `x` has the examples first and the channels last.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupNorm {
    /// The number of groups that the channels form.
    pub groups: usize,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Definition for GroupNorm {
    fn name(&self) -> &'static str {
        "group norm"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ([x, gain, bias], groups) = (operands(inputs)?, self.groups);
        let (shape, channels) = (&x.require(DType::F32)?.shape, x.width());
        require!(
            shape.len() > 1 && groups > 0 && channels % groups == 0,
            "{groups} groups do not divide the channels of {shape:?}"
        );
        for found in [gain.axes("[channels]")?, bias.axes("[channels]")?] {
            require!(found == [channels], "{found:?} is not the channels of {shape:?}");
        }
        Ok(vec![x.clone()])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (shape, channels) = (graph.shape(inputs[0]), graph.width(inputs[0]));
        let pixels = graph.len(inputs[0]) / shape[0] / channels;
        let x = graph.reshape(inputs[0], &[shape[0], pixels, self.groups, channels / self.groups])?;
        let [mean, variance] = graph.moments(x, &[1, 3])?;
        let inverse = graph.push(Pointwise::InverseSqrt(self.epsilon), &[variance])?;
        let y = graph.subtract(x, mean).and_then(|centred| graph.multiply(centred, inverse))?;
        let y = graph.reshape(y, &shape).and_then(|y| graph.multiply(y, inputs[1]))?;
        Ok(Some(vec![graph.add(y, inputs[2])?]))
    }
}

impl Graph {
    /// Standardises each of `groups` groups of each example's channels, with the parameters `name.weight` and `name.bias`.
    pub fn group_norm(&mut self, name: &str, x: Value, groups: usize, epsilon: f32) -> Result<Value> {
        self.scope(name, |graph| {
            let channels = [graph.width(x)];
            let gain = graph.parameter("weight", &channels, Init::Constant(1.0))?;
            let bias = graph.parameter("bias", &channels, Init::Constant(0.0))?;
            graph.push(GroupNorm { groups, epsilon }, &[x, gain, bias])
        })
    }
}
