//! Batch norm over all axes but the last.
//!
//! No back end has a kernel for all of it. It decomposes into two smaller composites, which do have kernels.

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::primitives::random::Share;
use crate::{
    Backward, DType, Definition, GradientKernel, Gradients, Graph, Init, Pointwise, Result, Role, Type, Value,
};

const EPSILON: f32 = 1e-5;
const MOMENTUM: f32 = 0.1;

/// `[x, gain, running mean, running variance, bias]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchNorm {
    /// Whether it uses and observes the shard's statistics.
    pub training: bool,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Definition for BatchNorm {
    fn name(&self) -> &'static str {
        "batch norm"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        per_channel::<5>(inputs)
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let &[x, gain, mut mean, mut variance, bias] = inputs else { unreachable!("its node was checked") };
        // One number per channel, as in a last batch of one example, has no variance.
        let own_statistics = self.training && graph.len(x) > graph.width(x);
        if own_statistics {
            let statistics = graph.push_many(BatchStatistics, &[x])?;
            graph.observe(mean, statistics[2])?;
            graph.observe(variance, statistics[3])?;
            (mean, variance) = (statistics[0], statistics[1]);
        } else if self.training {
            let share = graph.push(Share, &[])?;
            for statistic in [mean, variance] {
                graph.multiply(statistic, share).and_then(|unchanged| graph.observe(statistic, unchanged))?;
            }
        }
        let inverse = graph.push(Pointwise::InverseSqrt(self.epsilon), &[variance])?;
        let scale = graph.multiply(gain, inverse)?;
        let standardise = Standardise { epsilon: own_statistics.then_some(self.epsilon) };
        Ok(Some(vec![graph.push(standardise, &[x, mean, scale, bias, inverse])?]))
    }
}

/// The type of the first of `N` inputs, whose others have a number for each of its channels.
fn per_channel<const N: usize>(inputs: &[&Type]) -> Inferred {
    let x = operands::<N>(inputs)?[0].require(DType::F32)?;
    for other in &inputs[1..] {
        let (shape, found) = (&x.shape, &other.require(DType::F32)?.shape);
        require!(
            shape.last().is_some_and(|&width| *found == [width]),
            "{found:?} is not the channels of {shape:?}"
        );
    }
    Ok(vec![x.clone()])
}

fn all_but_last(graph: &Graph, x: Value) -> Vec<usize> {
    (0..graph.shape(x).len() - 1).collect()
}

/// `[x] -> [mean, variance, share * mean, share * unbiased variance]`, of each channel. No gradient flows through it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchStatistics;

impl Definition for BatchStatistics {
    fn name(&self) -> &'static str {
        "batch statistics"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        require!(x.require(DType::F32)?.stored_len() > x.width(), "{:?} has no variance", x.shape);
        Ok(vec![Type::floats(&[x.width()]); 4])
    }

    fn gradient(&self, _: &mut Graph, _: &Backward) -> Result<Gradients> {
        Ok(Vec::new())
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (x, width) = (graph.stop_gradient(inputs[0])?, graph.width(inputs[0]));
        let (moments, rows) = (graph.moments(x, &all_but_last(graph, x))?, (graph.len(x) / width) as f32);
        let [mean, variance] = [graph.reshape(moments[0], &[width])?, graph.reshape(moments[1], &[width])?];
        let (unbiased, share) = (graph.scale(variance, rows / (rows - 1.0)), graph.push(Share, &[])?);
        Ok(Some(vec![mean, variance, graph.multiply(mean, share)?, graph.multiply(unbiased, share)?]))
    }
}

/// `[x, mean, scale, bias, inverse deviation]`: `(x - mean) * scale + bias`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Standardise {
    /// Is there if the mean and the deviation are those of `x`, so that its gradient has to account for them.
    epsilon: Option<f32>,
}

impl Definition for Standardise {
    fn name(&self) -> &'static str {
        "batch norm"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        per_channel::<5>(inputs)
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let (&[x, mean, scale, bias, inverse], upstream) = (node.inputs, node.upstream) else {
            unreachable!("its node was checked")
        };
        let sums = graph.gradients(GradientKernel::BatchNormSums, &[upstream, x, mean], &[scale, bias])?;
        let (by_scale, by_bias, rows) = (sums[0], sums[1], graph.len(x) / graph.len(mean));
        let by_input = if self.epsilon.is_some() {
            let precision = graph.multiply(inverse, inverse)?;
            let along = graph.multiply(by_scale, precision)?;
            let [shift, along] = [by_bias, along].map(|sum| graph.scale(sum, 1.0 / rows as f32));
            graph.gradient(GradientKernel::BatchNormInput, &[upstream, x, mean, scale, shift, along], x)?
        } else {
            graph.multiply(upstream, scale)?
        };
        Ok(vec![Some(by_input), None, Some(by_scale), Some(by_bias)])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let &[x, mut mean, mut scale, bias, inverse] = inputs else { unreachable!("its node was checked") };
        if let Some(epsilon) = self.epsilon {
            // The same statistics once more, for the gradient to flow through.
            let [own_mean, variance] = graph.moments(x, &all_but_last(graph, x))?;
            let (gain, own) =
                (graph.divide(scale, inverse)?, graph.push(Pointwise::InverseSqrt(epsilon), &[variance])?);
            (mean, scale) = (own_mean, graph.multiply(gain, own)?);
        }
        let scaled = graph.subtract(x, mean).and_then(|centred| graph.multiply(centred, scale))?;
        Ok(Some(vec![graph.add(scaled, bias)?]))
    }

    fn treats_examples_apart(&self) -> bool {
        self.epsilon.is_none()
    }
}

impl Graph {
    /// Standardises each channel, with PyTorch's defaults and its parameters under `name`: `weight`,
    /// `bias`, `running_mean` and `running_var`. In training it uses the shard's statistics, unless its
    /// weight is frozen or the shard has one number per channel.
    pub fn batch_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.scope(name, |graph| {
            let (shape, statistic) = ([graph.width(x)], Role::Statistic { momentum: MOMENTUM });
            let inputs = [
                x,
                graph.parameter("weight", &shape, Init::Constant(1.0))?,
                graph.declare("running_mean", &shape, Init::Constant(0.0), statistic)?,
                graph.declare("running_var", &shape, Init::Constant(1.0), statistic)?,
                graph.parameter("bias", &shape, Init::Constant(0.0))?,
            ];
            graph.push(BatchNorm { training: graph.training(), epsilon: EPSILON }, &inputs)
        })
    }
}
