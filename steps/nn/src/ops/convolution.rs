//! Convolutions and transposed convolutions.

use engine_kernels::Window;
use engine_kernels::convolution::Convolution as Sizes;

use crate::description::ProductPass as Pass;
use crate::{
    Backward, Call, Description, Fusion, Gradients, Graph, Init, Operation, Parameter, Result, Role, Storage,
    Value,
};

/// The settings of a convolutional layer, which mean what they do in PyTorch. Pairs are height, then width.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// Output channels.
    pub outputs: usize,
    /// The size of the window.
    pub kernel: [usize; 2],
    /// How far it moves.
    pub stride: [usize; 2],
    /// The zeros added on each side.
    pub padding: [usize; 2],
    /// The number of groups that input and output channels are divided into.
    pub groups: usize,
    /// Whether it has a bias.
    pub bias: bool,
    /// The first weights, with a bias of zero. `None` is PyTorch's default for both.
    pub init: Option<Init>,
}

impl Convolution {
    /// A square window with a bias, a stride of 1 and no padding.
    pub fn new(outputs: usize, kernel: usize) -> Self {
        Self {
            outputs,
            kernel: [kernel; 2],
            stride: [1; 2],
            padding: [0; 2],
            groups: 1,
            bias: true,
            init: None,
        }
    }

    /// With this stride on both axes.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride: [stride; 2], ..self }
    }

    /// With this padding on both axes.
    pub fn padding(self, padding: usize) -> Self {
        Self { padding: [padding; 2], ..self }
    }

    /// In this many groups.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// With or without a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// With these first weights, and a bias of zero.
    pub fn init(self, init: Init) -> Self {
        Self { init: Some(init), ..self }
    }
}

/// A transposed convolution is the input gradient of a plain one.
struct Convolve(Pass, Sizes);

impl Operation for Convolve {
    fn name(&self) -> &'static str {
        match self.0 {
            Pass::Forward => "convolution",
            Pass::InputGradient => "transposed convolution",
            Pass::WeightGradient => "convolution weight gradient",
        }
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Product(self.0, self.1))
    }

    fn run(&self, mut call: Call) {
        let (factors, [output]) = call.operands();
        match self.0 {
            Pass::Forward => self.1.forward(call.team, factors, output, call.epilogue),
            Pass::InputGradient => self.1.input_gradient(call.team, factors, output, call.epilogue),
            Pass::WeightGradient => self.1.weight_gradient(call.team, factors, output),
        }
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let (x, weight) = (node.inputs[0], node.inputs[1]);
        let (opposite, sides) = match self.0 {
            Pass::Forward => (Pass::InputGradient, [x, node.upstream]),
            _ => (Pass::Forward, [node.upstream, x]),
        };
        let by_weight = graph.apply(Self(Pass::WeightGradient, self.1), &sides, &graph.shape(weight));
        Ok(vec![
            Some(graph.apply(Self(opposite, self.1), &[node.upstream, weight], &graph.shape(x))),
            Some(by_weight),
        ])
    }

    fn fusion(&self) -> Fusion {
        match self.0 {
            Pass::Forward => Fusion::Host { bias_width: Some(self.1.outputs) },
            Pass::InputGradient => Fusion::Host { bias_width: Some(self.1.inputs) },
            Pass::WeightGradient => Fusion::None,
        }
    }

    fn work(&self) -> usize {
        self.1.work()
    }

    fn treats_examples_apart(&self) -> bool {
        self.0 != Pass::WeightGradient
    }
}

/// No kernel, stride or padding is larger; beyond it lie only mistakes, and overflow.
const LARGEST_WINDOW: usize = 1 << 16;

impl Graph {
    /// A convolution of channels-last images, with the parameters `name.weight` and `name.bias`.
    pub fn convolution(&mut self, name: &str, x: Value, layer: Convolution) -> Result<Value> {
        self.scope(name, |graph| {
            let window = graph.window(x, [layer.kernel, layer.stride, layer.padding])?;
            let sizes = Sizes {
                window,
                inputs: graph.width(x),
                outputs: layer.outputs,
                groups: layer.groups,
                bf16: graph.is_bf16(),
            };
            graph.convolve(Convolve(Pass::Forward, sizes), x, layer, window.output())
        })
    }

    /// The transpose of a convolution, which enlarges images by its stride.
    pub fn transposed_convolution(&mut self, name: &str, x: Value, layer: Convolution) -> Result<Value> {
        self.scope(name, |graph| {
            let ([examples, height, width, channels], Convolution { kernel, stride, padding, .. }) =
                (graph.image_axes(x)?, layer);
            graph.require_sane([kernel, stride, padding])?;
            let input = [0, 1].map(|axis| {
                (([height, width][axis] - 1) * stride[axis] + kernel[axis]).saturating_sub(2 * padding[axis])
            });
            graph.require(!input.contains(&0), || {
                format!("a padding of {padding:?} leaves nothing of images of shape {:?}", graph.shape(x))
            })?;
            let window = Window { examples, input, kernel, stride, padding };
            let sizes = Sizes {
                window,
                inputs: layer.outputs,
                outputs: channels,
                groups: layer.groups,
                bf16: graph.is_bf16(),
            };
            graph.convolve(Convolve(Pass::InputGradient, sizes), x, layer, input)
        })
    }

    fn convolve(
        &mut self,
        operation: Convolve,
        x: Value,
        layer: Convolution,
        [height, width]: [usize; 2],
    ) -> Result<Value> {
        let sizes @ Sizes { window, inputs, outputs, groups, .. } = operation.1;
        self.require(groups > 0 && inputs % groups == 0 && outputs % groups == 0, || {
            format!(
                "{groups} groups do not divide both {} input and {} output channels",
                self.width(x),
                layer.outputs
            )
        })?;
        let init = layer.init.unwrap_or(Init::for_fan_in((inputs / groups).saturating_mul(window.taps())));
        let storage =
            Storage::Panels { groups: if sizes.is_depthwise() { 1 } else { groups }, taps: window.taps() };
        let shape = [outputs, inputs / groups, window.kernel[0], window.kernel[1]];
        let weight = self.declare("weight", Parameter::new(&shape, init, storage, Role::Learned))?;
        let y = self.apply_product(operation, [x, weight], &[window.examples, height, width, layer.outputs]);
        if layer.bias { self.add_bias(y, layer.init.map_or(init, |_| Init::Constant(0.0))) } else { Ok(y) }
    }

    /// The examples, height, width and channels of `x`.
    pub fn image_axes(&self, x: Value) -> Result<[usize; 4]> {
        self.axes(x, "[examples, height, width, channels]")
    }

    /// A window over the images `x`, checked to fit.
    pub(super) fn window(&self, x: Value, [kernel, stride, padding]: [[usize; 2]; 3]) -> Result<Window> {
        let [examples, height, width, _] = self.image_axes(x)?;
        self.require_sane([kernel, stride, padding])?;
        self.require(kernel[0] <= height + 2 * padding[0] && kernel[1] <= width + 2 * padding[1], || {
            format!(
                "a window of {kernel:?} with padding {padding:?} does not fit in images of shape {:?}",
                self.shape(x)
            )
        })?;
        Ok(Window { examples, input: [height, width], kernel, stride, padding })
    }

    fn require_sane(&self, all @ [kernel, stride, _]: [[usize; 2]; 3]) -> Result<()> {
        self.require(!kernel.contains(&0) && !stride.contains(&0), || {
            "a window's size and stride must be at least 1".into()
        })?;
        let within = all.as_flattened().iter().all(|&length| length <= LARGEST_WINDOW);
        self.require(within, || {
            format!("a window's size, stride and padding must be at most {LARGEST_WINDOW}")
        })
    }
}
