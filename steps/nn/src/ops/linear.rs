//! Dense layers.

use engine_kernels::Window;
use engine_kernels::convolution::Convolution;
use engine_kernels::dense::Dense;

use crate::description::ProductPass as Pass;
use crate::{
    Backward, Call, Description, Fusion, Gradients, Graph, Init, Operation, Parameter, Result, Role, Rows,
    Storage, Value,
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
pub struct Matrix {
    pub(super) value: Value,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

#[derive(Clone, Copy)]
struct Product {
    pass: Pass,
    rows: usize,
    inputs: usize,
    outputs: usize,
    bf16: bool,
}

impl Operation for Product {
    fn name(&self) -> &'static str {
        match self.pass {
            Pass::Forward => "linear",
            Pass::InputGradient => "linear input gradient",
            Pass::WeightGradient => "linear weight gradient",
        }
    }

    fn describe(&self) -> Option<Description<'_>> {
        let Self { pass, rows, inputs, outputs, bf16 } = *self;
        let window =
            Window { examples: rows, input: [1; 2], kernel: [1; 2], stride: [1; 2], padding: [0; 2] };
        Some(Description::Product(pass, Convolution { window, inputs, outputs, groups: 1, bf16 }))
    }

    fn run(&self, mut call: Call) {
        let (Self { pass, inputs, outputs, bf16, .. }, (factors, [result])) = (*self, call.operands());
        let rows = factors[0].len() / if pass == Pass::InputGradient { outputs } else { inputs };
        let compute = match pass {
            Pass::Forward => Dense::forward,
            Pass::InputGradient => Dense::input_gradient,
            Pass::WeightGradient => Dense::weight_gradient,
        };
        compute(Dense { rows, inputs, outputs, bf16 }, call.team, factors, result, call.epilogue);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let (x, weight) = (node.inputs[0], node.inputs[1]);
        let by_weight = graph.apply(
            Self { pass: Pass::WeightGradient, ..*self },
            &[x, node.upstream],
            &graph.shape(weight),
        );
        let by_input = graph.apply(
            Self { pass: Pass::InputGradient, ..*self },
            &[node.upstream, weight],
            &graph.shape(x),
        );
        Ok(vec![Some(by_input), Some(by_weight)])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Host { bias_width: (self.pass == Pass::Forward).then_some(self.outputs) }
    }

    fn work(&self) -> usize {
        self.rows.saturating_mul(self.inputs).saturating_mul(self.outputs)
    }

    fn rows(&self) -> Rows {
        if self.pass == Pass::WeightGradient { Rows::Consumed } else { Rows::Kept }
    }

    fn treats_examples_apart(&self) -> bool {
        self.pass != Pass::WeightGradient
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

    fn dense(&mut self, x: Value, layer: Linear, taps: usize) -> Result<Value> {
        let (inputs, outputs) = (self.width(x), layer.outputs);
        let init = layer.init.unwrap_or(Init::for_fan_in(inputs));
        let (shape, storage) = match (layer.transposed, taps) {
            (true, 1) => ([inputs, outputs], Storage::TransposedMatrix),
            (true, _) => return Err(self.error("a dense layer over an image cannot be transposed")),
            (false, _) => ([outputs, inputs], Storage::Panels { groups: 1, taps }),
        };
        let weight = Parameter::new(&shape, init, storage, Role::Learned);
        let weight = Matrix { value: self.declare("weight", weight)?, outputs, inputs };
        let y = self.project(x, weight)?;
        let y =
            if layer.bias { self.add_bias(y, layer.init.map_or(init, |_| Init::Constant(0.0)))? } else { y };
        if taps == 1 { self.add_adapter(x, y) } else { Ok(y) }
    }

    /// Adds the parameter `bias` of the current scope along the last axis.
    pub fn add_bias(&mut self, x: Value, init: Init) -> Result<Value> {
        let bias = self.parameter("bias", &[self.width(x)], init)?;
        self.add(x, bias)
    }

    /// A learned matrix of shape `[outputs, inputs]`.
    pub fn matrix(&mut self, name: &str, [outputs, inputs]: [usize; 2], init: Init) -> Result<Matrix> {
        let value =
            self.declare(name, Parameter::new(&[outputs, inputs], init, Storage::MATRIX, Role::Learned))?;
        Ok(Matrix { value, outputs, inputs })
    }

    /// `x` times the transpose of `matrix`, over the last axis.
    pub fn project(&mut self, x: Value, Matrix { value, outputs, inputs }: Matrix) -> Result<Value> {
        let mut shape = self.shape(x);
        self.require(shape.last() == Some(&inputs), || {
            format!("an input of shape {shape:?} does not fit a weight of shape [{outputs}, {inputs}]")
        })?;
        shape.pop();
        let product = Product {
            pass: Pass::Forward,
            rows: crate::graph::count(&shape),
            inputs,
            outputs,
            bf16: self.is_bf16(),
        };
        shape.push(outputs);
        Ok(self.apply_product(product, [x, value], &shape))
    }
}
