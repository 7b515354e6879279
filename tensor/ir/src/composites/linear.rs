//! Dense layers.

use engine_kernels::Window;
use engine_kernels::convolution::Convolution;
use serde::{Deserialize, Serialize};

use super::weighted::{Pass, WeightedPass};
use crate::op::{Inferred, operands};
use crate::primitives::matmul::Matmul;
use crate::{
    Backward, DType, Definition, Gradients, Graph, Init, Layout, Precision, Result, Rows, Type, Value, count,
};

/// The settings of a dense layer.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    /// The width of its output.
    pub outputs: usize,
    /// Whether it has a bias.
    pub bias: bool,
    /// The first weights, with a bias of zero. `None` is PyTorch's default for both.
    pub init: Option<Init>,
    /// Whether the weight is imported and exported as `[inputs, outputs]`, as GPT-2's are.
    pub transposed: bool,
}

impl Linear {
    /// A layer with a bias, initialised as in PyTorch.
    pub fn new(outputs: usize) -> Self {
        Self { outputs, bias: true, init: None, transposed: false }
    }

    /// With or without a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// With these first weights, and a bias of zero.
    pub fn init(self, init: Init) -> Self {
        Self { init: Some(init), ..self }
    }

    /// With a weight of shape `[inputs, outputs]`.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }
}

/// A parameter of shape `[outputs, inputs]`, for dense layers and embeddings. The two can share one.
#[derive(Clone, Copy, Debug)]
pub struct Matrix(pub Value);

/// `[x, weight]`: a matmul over the last axis.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LinearOp {
    /// What the weight's axes are.
    pub weight: WeightAxes,
    /// What its operands are rounded to.
    pub precision: Precision,
}

/// The axes of a dense layer's weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightAxes {
    /// `[outputs, inputs]`.
    #[default]
    OutputsInputs,
    /// `[inputs, outputs]`.
    InputsOutputs,
    /// `[outputs, channels * pixels]` for this many pixels, where the input is `pixels * channels` wide.
    OutputsChannelsPixels(usize),
}

impl LinearOp {
    /// Its kernel: a convolution's over images of one pixel.
    pub fn pass(&self, inputs: &[&Type]) -> WeightedPass {
        let (examples, outputs) =
            (count(&inputs[0].shape[..inputs[0].shape.len() - 1]), self.outputs(inputs[1]));
        let window = Window { examples, input: [1; 2], kernel: [1; 2], stride: [1; 2], padding: [0; 2] };
        let sizes = Convolution {
            window,
            inputs: inputs[0].width(),
            outputs,
            groups: 1,
            factors: self.precision.factors(),
        };
        WeightedPass { pass: Pass::Forward, sizes, is_dense: true, precision: self.precision }
    }

    fn outputs(&self, weight: &Type) -> usize {
        weight.shape[usize::from(self.weight == WeightAxes::InputsOutputs)]
    }

    /// The layout in which its kernels read the weight.
    pub fn weight_layout(&self) -> Layout {
        match self.weight {
            WeightAxes::OutputsInputs => Layout::MATRIX,
            WeightAxes::InputsOutputs => Layout::TransposedMatrix,
            WeightAxes::OutputsChannelsPixels(taps) => Layout::Panels { groups: 1, taps },
        }
    }
}

impl Definition for LinearOp {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x, weight] = operands(inputs)?;
        let sides @ [first, second] = weight.axes("[outputs, inputs]")?;
        let (shape, inputs) = (
            &x.require(DType::F32)?.shape,
            if self.weight == WeightAxes::InputsOutputs { first } else { second },
        );
        require!(
            shape.last() == Some(&inputs),
            "an input of shape {shape:?} does not fit a weight of shape {sides:?}"
        );
        if let WeightAxes::OutputsChannelsPixels(pixels) = self.weight {
            require!(
                pixels > 0 && inputs % pixels == 0,
                "a weight of shape {sides:?} is not one for {pixels} pixels"
            );
        }
        Ok(vec![x.resized(shape.len() - 1, self.outputs(weight))])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        self.pass(&graph.types_of(node.inputs)).gradient(graph, node)
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (mut shape, sides, mut weight) = (graph.shape(inputs[0]), graph.shape(inputs[1]), inputs[1]);
        if let WeightAxes::OutputsChannelsPixels(pixels) = self.weight {
            weight = graph.reshape(weight, &[sides[0], sides[1] / pixels, pixels])?;
            weight = graph.permute(weight, &[0, 2, 1]).and_then(|weight| graph.reshape(weight, &sides))?;
        }
        let matmul = Matmul {
            transposed: [false, self.weight != WeightAxes::InputsOutputs],
            precision: self.precision,
        };
        let y = graph.flatten_rows(inputs[0]).and_then(|rows| graph.push(matmul, &[rows, weight]))?;
        *shape.last_mut().expect("it has a width") = graph.width(y);
        Ok(Some(vec![graph.reshape(y, &shape)?]))
    }

    fn work(&self, inputs: &[&Type]) -> usize {
        self.pass(inputs).sizes.work()
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        Rows::Kept
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

impl Graph {
    /// A dense layer over the last axis, with the parameters `name.weight` and `name.bias`.
    pub fn linear(&mut self, name: &str, x: Value, layer: Linear) -> Result<Value> {
        self.scope(name, |graph| graph.dense(x, layer, 1))
    }

    /// A dense layer over all of each image. Its weight is exported as for PyTorch's `Flatten` of a
    /// channels-first image, then `Linear`.
    pub fn linear_over_image(&mut self, name: &str, image: Value, layer: Linear) -> Result<Value> {
        self.scope(name, |graph| {
            let [examples, height, width, channels] = graph.image_axes(image)?;
            let flat = graph.reshape(image, &[examples, height * width * channels])?;
            graph.dense(flat, layer, height * width)
        })
    }

    fn dense(&mut self, x: Value, layer: Linear, pixels: usize) -> Result<Value> {
        let (inputs, outputs) = (self.width(x), layer.outputs);
        let init = layer.init.unwrap_or(Init::for_fan_in(inputs));
        let (shape, axes) = match (layer.transposed, pixels) {
            (true, 1) => ([inputs, outputs], WeightAxes::InputsOutputs),
            (true, _) => return Err(self.error("a dense layer over an image cannot be transposed")),
            (false, 1) => ([outputs, inputs], WeightAxes::OutputsInputs),
            (false, _) => ([outputs, inputs], WeightAxes::OutputsChannelsPixels(pixels)),
        };
        let weight = self.parameter("weight", &shape, init)?;
        let y = self.push(LinearOp { weight: axes, ..LinearOp::default() }, &[x, weight])?;
        if layer.bias { self.add_bias(y, layer.init.map_or(init, |_| Init::Constant(0.0))) } else { Ok(y) }
    }

    /// Adds the parameter `bias` of the current scope along the last axis.
    pub fn add_bias(&mut self, x: Value, init: Init) -> Result<Value> {
        let bias = self.parameter("bias", &[self.width(x)], init)?;
        self.add(x, bias)
    }

    /// A learned matrix of shape `[outputs, inputs]`.
    pub fn matrix(&mut self, name: &str, shape: [usize; 2], init: Init) -> Result<Matrix> {
        let (first, value) = (self.nodes().len(), self.parameter(name, &shape, init)?);
        self.amend(first, |declaration| declaration.is_vocabulary = true);
        Ok(Matrix(value))
    }

    /// `x` times the transpose of `matrix`, over the last axis.
    pub fn project(&mut self, x: Value, matrix: Matrix) -> Result<Value> {
        self.push(LinearOp::default(), &[x, matrix.0])
    }
}
