//! Batch norm over all axes but the last.

use engine_kernels::batch_norm;

use crate::{
    Backward, Call, Description, Elementwise, Expression, Fusion, Gradients, Graph, Init, Operation,
    Parameter, Result, Role, Storage, Value,
};

const EPSILON: f32 = 1e-5;
const MOMENTUM: f32 = 0.1;

/// The shard's mean and variance, then its terms of the update's mean and unbiased variance.
struct Statistics;

impl Operation for Statistics {
    fn name(&self) -> &'static str {
        "batch statistics"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::BatchStatistics)
    }

    fn run(&self, mut call: Call) {
        let ([input], [mean, variance, mean_term, variance_term]) = call.operands();
        batch_norm::statistics(call.team, input, [mean, variance]);
        let rows = (input.len() / mean.len()) as f32;
        for channel in 0..mean.len() {
            mean_term[channel] = mean[channel] * call.shard.share;
            variance_term[channel] = variance[channel] * (rows / (rows - 1.0)) * call.shard.share;
        }
    }
}

/// The shard's term of a statistic that is to stay as it is.
struct Unchanged;

impl Operation for Unchanged {
    fn name(&self) -> &'static str {
        "batch statistics"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Share)
    }

    fn run(&self, mut call: Call) {
        let ([statistic], [term]) = call.operands();
        term.iter_mut().zip(statistic).for_each(|(term, value)| *term = value * call.shard.share);
    }
}

struct InverseDeviation;
formula!(InverseDeviation, 1, |_, [variance]| N::of(1.0) / (variance + EPSILON).sqrt());

/// `(x - mean) * scale + bias`, from `[x, mean, scale, bias, inverse deviation]`.
struct Normalise {
    /// Whether the mean and deviation are those of `x`, so that its gradient has to account for them.
    own_statistics: bool,
}

impl Operation for Normalise {
    fn name(&self) -> &'static str {
        "batch norm"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Map(Expression::trace(|[x, mean, scale, bias, _]| [(x - mean) * scale + bias])))
    }

    fn run(&self, mut call: Call) {
        let ([input, mean, scale, bias], [output]) = call.operands();
        call.epilogue.bias = Some(bias);
        batch_norm::normalise(call.team, [input, mean, scale], output, call.epilogue);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let (&[x, mean, scale, _, inverse], upstream) = (node.inputs, node.upstream) else {
            unreachable!("five inputs")
        };
        let (width, rows) = (graph.len(mean), graph.len(x) / graph.len(mean));
        let [by_scale, by_bias] = graph.apply_many(Sums, &[upstream, x, mean], [&[width], &[width]]);
        let by_input = if self.own_statistics {
            let precision = graph.multiply(inverse, inverse)?;
            let along = graph.multiply(by_scale, precision)?;
            let [shift, along] = [by_bias, along].map(|sum| graph.scale(sum, 1.0 / rows as f32));
            graph.apply_alike(InputGradient, &[upstream, x, mean, scale, shift, along])
        } else {
            graph.multiply(upstream, scale)?
        };
        Ok(vec![Some(by_input), None, Some(by_scale), Some(by_bias)])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Host { bias_width: None }
    }

    fn treats_examples_apart(&self) -> bool {
        !self.own_statistics
    }
}

struct Sums;

impl Operation for Sums {
    fn name(&self) -> &'static str {
        "batch norm gradient sums"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::BatchNormSums)
    }

    fn run(&self, mut call: Call) {
        let (inputs, sums) = call.operands();
        batch_norm::gradient_sums(call.team, inputs, sums);
    }
}

struct InputGradient;

impl Operation for InputGradient {
    fn name(&self) -> &'static str {
        "batch norm gradient"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Map(Expression::trace(|[upstream, x, mean, scale, shift, along]| {
            [(upstream - shift - (x - mean) * along) * scale]
        })))
    }

    fn run(&self, mut call: Call) {
        let (inputs, [gradient]) = call.operands();
        batch_norm::input_gradient(call.team, inputs, gradient);
    }
}

impl Graph {
    /// Standardises each channel, with PyTorch's defaults and its parameters under `name`: `weight`,
    /// `bias`, `running_mean` and `running_var`. In training it uses the shard's statistics, unless its
    /// weight is frozen or the shard has one number per channel.
    pub fn batch_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.scope(name, |graph| {
            let shape = [graph.width(x)];
            let gain = graph.parameter("weight", &shape, Init::Constant(1.0))?;
            let observes = graph.training() && graph.lora.is_none();
            // One number per channel, as in a last batch of one example, has no variance.
            let own_statistics = observes && graph.len(x) > graph.width(x);
            let statistic = |first| {
                Parameter::new(
                    &shape,
                    Init::Constant(first),
                    Storage::Plain,
                    Role::Statistic { momentum: MOMENTUM },
                )
            };
            let (mut mean, mut variance) = (
                graph.declare("running_mean", statistic(0.0))?,
                graph.declare("running_var", statistic(1.0))?,
            );
            // Last, so that the dropout that follows takes its cue from a parameter that can be frozen.
            let bias = graph.parameter("bias", &shape, Init::Constant(0.0))?;
            if own_statistics {
                let [own_mean, own_variance, mean_term, variance_term] =
                    graph.apply_many(Statistics, &[x], [&shape; 4]);
                graph.observe(mean, mean_term);
                graph.observe(variance, variance_term);
                (mean, variance) = (own_mean, own_variance);
            } else if observes {
                for statistic in [mean, variance] {
                    let term = graph.apply_alike(Unchanged, &[statistic]);
                    graph.observe(statistic, term);
                }
            }
            let inverse =
                graph.apply_alike(Elementwise::new("inverse deviation", InverseDeviation), &[variance]);
            let scale = graph.multiply(gain, inverse)?;
            Ok(graph.apply_alike(Normalise { own_statistics }, &[x, mean, scale, bias, inverse]))
        })
    }
}
