//! Activation functions.

use std::f32::consts::FRAC_1_SQRT_2;

use engine_kernels::Number;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Backward, Graph, Pointwise, Result, Value};

/// A function applied to each element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// `max(x, 0)`.
    #[default]
    Relu,
    /// `x` above zero, `x / 100` below.
    LeakyRelu,
    /// `x` times the normal distribution's cumulative probability.
    Gelu,
    /// GPT-2's approximation of `gelu`.
    GeluTanh,
    /// `x * sigmoid(x)`, also called swish.
    Silu,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x` kept between 0 and 6.
    Relu6,
    /// `relu6(x + 3) / 6`.
    Hardsigmoid,
    /// `x * hardsigmoid(x)`.
    Hardswish,
}

const LEAK: f32 = 0.01;
const SIXTH: f32 = 1.0 / 6.0;
/// `gelu_tanh(x)` is `x * sigmoid(x * (LINEAR + CUBIC * x^2))`.
const LINEAR: f32 = 1.595_769_2;
const CUBIC: f32 = LINEAR * 0.044_715;

formula!(Activation, 1, |this, [x]| match this {
    Activation::Relu => x.at_least(N::of(0.0)),
    Activation::LeakyRelu => N::of(0.0).if_below(x, x, x * LEAK),
    Activation::Gelu => x * x.normal_cdf_and_density().0,
    Activation::GeluTanh => x * (x * (x * x).polynomial([CUBIC, LINEAR])).sigmoid(),
    Activation::Silu => x * x.sigmoid(),
    Activation::Sigmoid => x.sigmoid(),
    Activation::Tanh => x.hyperbolic_tangent(),
    Activation::Relu6 => relu6(x),
    Activation::Hardsigmoid => relu6(x + 3.0) * SIXTH,
    Activation::Hardswish => x * (relu6(x + 3.0) * SIXTH),
});

#[inline(always)]
fn relu6<N: Number>(x: N) -> N {
    x.at_least(N::of(0.0)).at_most(N::of(6.0))
}

/// `slope` where `x` is strictly between the bounds, zero below them, and `above` above.
#[inline(always)]
fn between<N: Number>(x: N, [low, high]: [f32; 2], slope: N, above: N) -> N {
    N::of(low).if_below(x, x.if_below(N::of(high), slope, above), N::of(0.0))
}

/// The gradient, from the upstream one and whichever of the input and output [`Activation::saves_output`] says.
pub(crate) struct Slope(pub Activation);

formula!(Slope, 2, |this, [upstream, saved]| match this.0 {
    Activation::Relu => N::of(0.0).if_below(saved, upstream, N::of(0.0)),
    Activation::LeakyRelu => N::of(0.0).if_below(saved, upstream, upstream * LEAK),
    Activation::Gelu => {
        let (cdf, density) = saved.normal_cdf_and_density();
        upstream * saved.mul_add(density, cdf)
    }
    Activation::GeluTanh => {
        let square = saved * saved;
        let gate = (saved * square.polynomial([CUBIC, LINEAR])).sigmoid();
        upstream * gated_slope(saved * square.polynomial([3.0 * CUBIC, LINEAR]), gate)
    }
    Activation::Silu => upstream * gated_slope(saved, saved.sigmoid()),
    Activation::Sigmoid => upstream * saved * (N::of(1.0) - saved),
    Activation::Tanh => upstream * (N::of(1.0) - saved * saved),
    Activation::Relu6 => between(saved, [0.0, 6.0], upstream, N::of(0.0)),
    Activation::Hardsigmoid => between(saved, [-3.0, 3.0], upstream * SIXTH, N::of(0.0)),
    Activation::Hardswish => between(saved, [-3.0, 3.0], upstream * (saved * (2.0 * SIXTH) + 0.5), upstream),
});

/// The derivative of `x * sigmoid(u)`, given `x * du/dx` and the sigmoid.
#[inline(always)]
fn gated_slope<N: Number>(stretch: N, gate: N) -> N {
    (stretch * gate).mul_add(N::of(1.0) - gate, gate)
}

impl Activation {
    /// The next layer keeps the output anyway, so a gradient that needs no more than that is free in memory.
    fn saves_output(self) -> bool {
        !matches!(self, Self::Gelu | Self::GeluTanh | Self::Silu | Self::Hardsigmoid | Self::Hardswish)
    }

    pub(crate) fn chain(self, graph: &mut Graph, node: &Backward) -> Result<Value> {
        let saved = if self.saves_output() { node.outputs[0] } else { node.inputs[0] };
        graph.push(Pointwise::ActivationGradient(self), &[node.upstream, saved])
    }

    /// The sigmoid and the hyperbolic tangent are primitives.
    pub(crate) fn decompose(self, graph: &mut Graph, x: Value) -> Result<Option<Value>> {
        let gate = match self {
            Self::Sigmoid | Self::Tanh => return Ok(None),
            Self::Relu | Self::LeakyRelu => {
                let zero = graph.scalar(0.0);
                let below = if self == Self::Relu { zero } else { graph.scale(x, LEAK) };
                let is_below = graph.less_or_equal(x, zero)?;
                return graph.select(is_below, below, x).map(Some);
            }
            Self::Relu6 => {
                let (positive, six) = (graph.activate(x, Self::Relu), graph.scalar(6.0));
                let is_above = graph.less_or_equal(six, x)?;
                return graph.select(is_above, six, positive).map(Some);
            }
            Self::Hardsigmoid => {
                let three = graph.scalar(3.0);
                let kept = graph.add(x, three).map(|shifted| graph.activate(shifted, Self::Relu6))?;
                return Ok(Some(graph.scale(kept, SIXTH)));
            }
            Self::Hardswish => graph.activate(x, Self::Hardsigmoid),
            Self::Gelu => {
                let (scaled, one) = (graph.scale(x, FRAC_1_SQRT_2), graph.scalar(1.0));
                let doubled = graph.erf(scaled).and_then(|erf| graph.add(erf, one))?;
                graph.scale(doubled, 0.5)
            }
            Self::GeluTanh => {
                let cube = graph.multiply(x, x).and_then(|square| graph.multiply(square, x))?;
                let (linear, cubic) = (graph.scale(x, LINEAR), graph.scale(cube, CUBIC));
                graph.add(linear, cubic).map(|sum| graph.activate(sum, Self::Sigmoid))?
            }
            Self::Silu => graph.activate(x, Self::Sigmoid),
        };
        graph.multiply(x, gate).map(Some)
    }
}

impl Graph {
    /// Applies `activation` to each element.
    pub fn activate(&mut self, x: Value, activation: Activation) -> Value {
        let built = self.push(Pointwise::Activation(activation), &[x]);
        self.or_later(built, x)
    }
}
