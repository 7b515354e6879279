//! Activation functions.

use engine_kernels::Number;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Backward, Elementwise, Fusion, Gradients, Graph, Result, Value};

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
}

const LEAK: f32 = 0.01;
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
});

/// The gradient, from the upstream one and whichever of the input and output [`Activation::saves_output`] says.
struct Slope(Activation);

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
});

/// The derivative of `x * sigmoid(u)`, given `x * du/dx` and the sigmoid.
#[inline(always)]
fn gated_slope<N: Number>(stretch: N, gate: N) -> N {
    (stretch * gate).mul_add(N::of(1.0) - gate, gate)
}

impl Activation {
    /// The next layer keeps the output anyway, so a gradient that needs no more than that is free in memory.
    fn saves_output(self) -> bool {
        !matches!(self, Self::Gelu | Self::GeluTanh | Self::Silu)
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let saved = if self.saves_output() { node.outputs[0] } else { node.inputs[0] };
        let fusion = if *self == Self::Relu { Fusion::Gate } else { Fusion::None };
        let slope = Elementwise::new("activation gradient", Slope(*self)).fusing_as(fusion);
        Ok(vec![Some(graph.apply_alike(slope, &[node.upstream, saved]))])
    }
}

impl Graph {
    /// Applies `activation` to each element.
    pub fn activate(&mut self, x: Value, activation: Activation) -> Value {
        let fusion = if activation == Activation::Relu { Fusion::Relu } else { Fusion::None };
        let operation = Elementwise::new("activation", activation).fusing_as(fusion);
        self.apply_alike(operation.with_gradient(Activation::gradient), &[x])
    }
}
