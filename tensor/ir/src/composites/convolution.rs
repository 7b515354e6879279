//! Convolutions and transposed convolutions.

use engine_kernels::Window;
use engine_kernels::convolution::Convolution as Sizes;
use serde::{Deserialize, Serialize};

use super::weighted::{Pass, WeightedPass};
use crate::op::{Inferred, operands};
use crate::primitives::matmul::Matmul;
use crate::primitives::rearrange::Pad;
use crate::{Backward, Definition, Gradients, Graph, Init, Layout, Precision, Result, Scalar, Type, Value};

/// No kernel, stride or padding is larger; beyond it lie only mistakes, and overflow.
const LARGEST_WINDOW: usize = 1 << 16;
pub(super) const IMAGES: &str = "[examples, height, width, channels]";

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

/// `[channels-last images, weight]`, with the weight in PyTorch's shape.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConvolutionOp {
    /// How far the window moves.
    pub stride: [usize; 2],
    /// The zeros added on each side.
    pub padding: [usize; 2],
    /// The number of groups that input and output channels are divided into.
    pub groups: usize,
    /// A transposed convolution is the input gradient of a plain one.
    #[serde(default)]
    pub transposed: bool,
    /// What its operands are rounded to.
    #[serde(default)]
    pub precision: Precision,
}

impl ConvolutionOp {
    /// Its kernel.
    pub fn pass(&self, inputs: &[&Type]) -> WeightedPass {
        self.checked_pass(inputs).expect("its node was checked")
    }

    fn checked_pass(&self, inputs: &[&Type]) -> std::result::Result<WeightedPass, String> {
        let ([x, weight], Self { stride, padding, groups, precision, .. }) = (operands(inputs)?, *self);
        let [examples, height, width, channels] = x.axes(IMAGES)?;
        let [outputs, per_group, down, across] =
            weight.axes("[outputs, inputs of a group, height, width]")?;
        let (kernel, inputs) = ([down, across], per_group.saturating_mul(groups));
        require!(
            groups > 0 && outputs % groups == 0 && channels == if self.transposed { outputs } else { inputs },
            "images of shape {:?} do not fit a weight of shape {:?} in {groups} group(s)",
            x.shape,
            weight.shape
        );
        let (pass, window) = if self.transposed {
            require_sane([kernel, stride, padding])?;
            let side = |axis: usize| [height, width][axis].saturating_sub(1).saturating_mul(stride[axis]);
            let input =
                [0, 1].map(|axis| side(axis).saturating_add(kernel[axis]).saturating_sub(2 * padding[axis]));
            require!(
                !input.contains(&0),
                "a padding of {padding:?} leaves nothing of images of shape {:?}",
                x.shape
            );
            (Pass::InputGradient, Window { examples, input, kernel, stride, padding })
        } else {
            (Pass::Forward, window(x, [kernel, stride, padding])?)
        };
        Ok(WeightedPass {
            pass,
            sizes: Sizes { window, inputs, outputs, groups, factors: self.precision.factors() },
            is_dense: false,
            precision,
        })
    }

    /// The layout in which its kernels read the weight.
    pub fn weight_layout(&self, inputs: &[&Type]) -> Layout {
        let sizes = self.pass(inputs).sizes;
        Layout::Panels {
            groups: if sizes.is_depthwise() { 1 } else { self.groups },
            taps: sizes.window.taps(),
        }
    }

    /// The transpose as a plain convolution of the spread-out images with the mirrored weight.
    fn untransposed(
        &self,
        graph: &mut Graph,
        mut x: Value,
        mut weight: Value,
        sizes: Sizes,
    ) -> Result<Value> {
        let (Window { kernel, input, .. }, groups) = (sizes.window, self.groups);
        for axis in 0..2 {
            let (border, interior, cut) = (kernel[axis] - 1, self.stride[axis] - 1, self.padding[axis]);
            x = graph.push(
                Pad { axis: axis + 1, before: border, after: border, interior, value: Scalar(0.0) },
                &[x],
            )?;
            x = graph.slice(x, axis + 1, cut..cut + input[axis] + border)?;
            weight = graph.flip(weight, axis + 2)?;
        }
        let weight = graph
            .reshape(weight, &[groups, sizes.outputs / groups, sizes.inputs / groups, sizes.window.taps()])?;
        let weight = graph.permute(weight, &[0, 2, 1, 3])?;
        let weight = graph.reshape(weight, &[sizes.inputs, sizes.outputs / groups, kernel[0], kernel[1]])?;
        graph.push(Self { stride: [1; 2], padding: [0; 2], transposed: false, ..*self }, &[x, weight])
    }
}

impl Definition for ConvolutionOp {
    fn name(&self) -> &'static str {
        if self.transposed { "transposed convolution" } else { "convolution" }
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let Sizes { window, inputs, outputs, .. } = self.checked_pass(inputs)?.sizes;
        let ([height, width], channels) =
            if self.transposed { (window.input, inputs) } else { (window.output(), outputs) };
        Ok(vec![Type::floats(&[window.examples, height, width, channels])])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        self.pass(&graph.types_of(node.inputs)).gradient(graph, node)
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let sizes @ Sizes { window, outputs, groups, .. } = self.pass(&graph.types_of(inputs)).sizes;
        if self.transposed {
            return Ok(Some(vec![self.untransposed(graph, inputs[0], inputs[1], sizes)?]));
        }
        let ([height, width], depth) = (window.output(), sizes.inputs / groups * window.taps());
        let patches = graph.patches(inputs[0], window, 0.0)?;
        let patches = graph.reshape(patches, &[window.examples * height * width, groups, depth])?;
        let operands = [
            graph.permute(patches, &[1, 0, 2])?,
            graph.reshape(inputs[1], &[groups, outputs / groups, depth])?,
        ];
        let y = graph.push(Matmul { transposed: [false, true], precision: self.precision }, &operands)?;
        let y = graph.permute(y, &[1, 0, 2])?;
        Ok(Some(vec![graph.reshape(y, &[window.examples, height, width, outputs])?]))
    }

    fn work(&self, inputs: &[&Type]) -> usize {
        self.pass(inputs).sizes.work()
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

/// A window over the images `x`, checked to fit.
pub(super) fn window(
    x: &Type,
    all @ [kernel, stride, padding]: [[usize; 2]; 3],
) -> std::result::Result<Window, String> {
    let [examples, height, width, _] = x.axes(IMAGES)?;
    require_sane(all)?;
    require!(
        kernel[0] <= height + 2 * padding[0] && kernel[1] <= width + 2 * padding[1],
        "a window of {kernel:?} with padding {padding:?} does not fit in images of shape {:?}",
        x.shape
    );
    Ok(Window { examples, input: [height, width], kernel, stride, padding })
}

fn require_sane(all @ [kernel, stride, _]: [[usize; 2]; 3]) -> std::result::Result<(), String> {
    require!(!kernel.contains(&0) && !stride.contains(&0), "a window's size and stride must be at least 1");
    let within = all.as_flattened().iter().all(|&length| length <= LARGEST_WINDOW);
    require!(within, "a window's size, stride and padding must be at most {LARGEST_WINDOW}");
    Ok(())
}

impl Graph {
    /// A convolution of channels-last images, with the parameters `name.weight` and `name.bias`.
    pub fn convolution(&mut self, name: &str, x: Value, layer: Convolution) -> Result<Value> {
        self.scope(name, |graph| graph.convolve(x, layer, false))
    }

    /// The transpose of a convolution, which enlarges images by its stride.
    pub fn transposed_convolution(&mut self, name: &str, x: Value, layer: Convolution) -> Result<Value> {
        self.scope(name, |graph| graph.convolve(x, layer, true))
    }

    fn convolve(&mut self, x: Value, layer: Convolution, transposed: bool) -> Result<Value> {
        let (Convolution { outputs, kernel, stride, padding, groups, .. }, [.., channels]) =
            (layer, self.image_axes(x)?);
        require_sane([kernel, stride, padding]).map_err(|problem| self.error(problem))?;
        self.require(groups > 0 && channels % groups == 0 && outputs % groups == 0, || {
            format!("{groups} groups do not divide both {channels} input and {outputs} output channels")
        })?;
        let [first, second] = if transposed { [channels, outputs] } else { [outputs, channels] };
        let init =
            layer.init.unwrap_or(Init::for_fan_in((second / groups).saturating_mul(kernel[0] * kernel[1])));
        let weight = self.parameter("weight", &[first, second / groups, kernel[0], kernel[1]], init)?;
        let y = self.push(
            ConvolutionOp { stride, padding, groups, transposed, precision: Precision::F32 },
            &[x, weight],
        )?;
        if layer.bias { self.add_bias(y, layer.init.map_or(init, |_| Init::Constant(0.0))) } else { Ok(y) }
    }

    /// The examples, height, width and channels of `x`.
    pub fn image_axes(&self, x: Value) -> Result<[usize; 4]> {
        self.axes(x, IMAGES)
    }

    /// `[examples, height, width, channels, taps]`: what each position of a window covers.
    pub(super) fn patches(&mut self, mut x: Value, window: Window, border: f64) -> Result<Value> {
        let (Window { kernel, stride, padding, .. }, output) = (window, window.output());
        for (axis, padding) in (1..).zip(padding) {
            x = self.pad_with(x, axis, [padding; 2], border)?;
        }
        let tap = |tap: usize| {
            let shifted = [tap / kernel[1], tap % kernel[1]].into_iter().enumerate().try_fold(
                x,
                |x, (axis, first)| {
                    self.slice_by(
                        x,
                        axis + 1,
                        first..first + (output[axis] - 1) * stride[axis] + 1,
                        stride[axis],
                    )
                },
            )?;
            self.unsqueeze(shifted, 4)
        };
        let taps = (0..window.taps()).map(tap).collect::<Result<Vec<_>>>()?;
        self.concatenate(&taps, 4)
    }
}
