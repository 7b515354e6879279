//! Residual networks (He et al., 2015), with the parameter names of timm and torchvision.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Activation::Relu, Convolution, Graph, Init, Linear, Pooling, Result, Value};

/// Images up to this size get the small stem by default.
const LARGEST_SMALL_IMAGE: usize = 64;

/// A residual network.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ResNet {
    /// 18, 34, 50, 101 or 152.
    pub depth: usize,
    /// The channels of the first stage. Each later stage doubles them.
    pub width: NonZeroUsize,
    /// The layers before the first stage.
    pub stem: Stem,
    /// The share of the pooled features to drop in training.
    pub dropout: f64,
}

/// The first layers of a residual network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stem {
    /// `small` for images of up to 64 pixels a side, and else `large`.
    Auto,
    /// A 3 by 3 convolution that keeps the size, as for CIFAR.
    Small,
    /// A 7 by 7 convolution and max pooling, which each halve the size, as for ImageNet.
    Large,
}

impl Stem {
    /// Whether images of this height and width get the small stem.
    pub fn is_small_for(self, [height, width]: [usize; 2]) -> bool {
        self == Self::Small || self == Self::Auto && height.max(width) <= LARGEST_SMALL_IMAGE
    }
}

impl Default for ResNet {
    fn default() -> Self {
        Self { depth: 18, width: const { NonZeroUsize::new(64).unwrap() }, stem: Stem::Auto, dropout: 0.0 }
    }
}

impl ResNet {
    /// The number of blocks in each stage, if the depth is one of the paper's.
    pub fn stages(&self) -> Option<[usize; 4]> {
        match self.depth {
            18 => Some([2, 2, 2, 2]),
            34 | 50 => Some([3, 4, 6, 3]),
            101 => Some([3, 4, 23, 3]),
            152 => Some([3, 8, 36, 3]),
            _ => None,
        }
    }

    /// Maps images to `outputs` numbers each.
    pub fn build(&self, graph: &mut Graph, images: Value, outputs: usize) -> Result<Value> {
        let stages =
            self.stages().ok_or_else(|| graph.error(format!("no ResNet has the depth {}", self.depth)))?;
        let mut x = self.stem(graph, images)?;
        for (stage, blocks) in stages.into_iter().enumerate() {
            for block in 0..blocks {
                let channels = self.width.get().saturating_mul(1 << stage);
                let stride = if stage > 0 && block == 0 { 2 } else { 1 };
                x = graph.scope(&format!("layer{}.{block}", stage + 1), |graph| {
                    self.block(graph, x, channels, stride)
                })?;
            }
        }
        let features = graph.global_average_pool(x)?;
        let features = graph.dropout(features, self.dropout as f32)?;
        graph.linear("fc", features, Linear::new(outputs))
    }

    fn stem(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let ([_, height, width, _], channels) = (graph.image_axes(x)?, self.width.get());
        let x = if self.stem.is_small_for([height, width]) {
            normalised(graph, ["conv1", "bn1"], x, convolution(channels, 3))?
        } else {
            let x = normalised(graph, ["conv1", "bn1"], x, convolution(channels, 7).stride(2))?;
            graph.max_pool(x, Pooling { size: 3, stride: 2, padding: 1 })?
        };
        Ok(graph.activate(x, Relu))
    }

    fn block(&self, graph: &mut Graph, x: Value, channels: usize, stride: usize) -> Result<Value> {
        let strided = convolution(channels, 3).stride(stride);
        let layers: &[Convolution] = match self.depth {
            ..50 => &[strided, convolution(channels, 3)],
            _ => &[convolution(channels, 1), strided, convolution(channels.saturating_mul(4), 1)],
        };
        let outputs = layers[layers.len() - 1].outputs;
        let shortcut = if stride == 1 && graph.width(x) == outputs {
            x
        } else {
            normalised(graph, ["downsample.0", "downsample.1"], x, convolution(outputs, 1).stride(stride))?
        };

        let mut residual = x;
        for (number, &layer) in (1..).zip(layers) {
            if number > 1 {
                residual = graph.activate(residual, Relu);
            }
            residual =
                normalised(graph, [&format!("conv{number}"), &format!("bn{number}")], residual, layer)?;
        }
        let sum = graph.add(residual, shortcut)?;
        Ok(graph.activate(sum, Relu))
    }
}

/// Keeps the size, and is initialised to keep the variance of gradients.
fn convolution(channels: usize, kernel: usize) -> Convolution {
    let deviation = (2.0 / (channels as f32 * (kernel * kernel) as f32)).sqrt();
    Convolution::new(channels, kernel).padding(kernel / 2).bias(false).init(Init::Normal(deviation))
}

fn normalised(graph: &mut Graph, [name, norm]: [&str; 2], x: Value, layer: Convolution) -> Result<Value> {
    let x = graph.convolution(name, x, layer)?;
    graph.batch_norm(norm, x)
}
