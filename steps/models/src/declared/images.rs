//! Layers for images.

use std::num::NonZeroUsize;

use engine_core::Result;
use engine_nn::{Convolution, Graph, Interpolation, Pooling, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Layer, Site};

const ONE: NonZeroUsize = NonZeroUsize::MIN;
const TWO: NonZeroUsize = ONE.saturating_add(1);
const THREE: NonZeroUsize = ONE.saturating_add(2);

layers!("conv" => Conv, "pool" => Pool, "upsample" => Upsample, "flatten" => Flatten);

/// A convolution with a square window.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Conv {
    /// The channels of its output. By default there is one for each of the target's classes.
    channels: Option<NonZeroUsize>,
    /// The side of the window.
    kernel: NonZeroUsize,
    /// How far the window moves.
    stride: NonZeroUsize,
    /// The zeros added on each side. By default just so many that only the stride changes the size.
    padding: Option<usize>,
    /// The number of groups that the channels are divided into.
    groups: NonZeroUsize,
    /// Whether it has a bias.
    bias: bool,
    /// Whether it is the transpose, which enlarges by the stride.
    transposed: bool,
}

impl Default for Conv {
    fn default() -> Self {
        Self {
            channels: None,
            kernel: THREE,
            stride: ONE,
            padding: None,
            groups: ONE,
            bias: true,
            transposed: false,
        }
    }
}

impl Layer for Conv {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let [kernel, stride, groups] = [self.kernel, self.stride, self.groups].map(NonZeroUsize::get);
        let overhang = kernel.saturating_sub(stride);
        let padding =
            self.padding.unwrap_or(if self.transposed { overhang / 2 } else { overhang.div_ceil(2) });
        let layer = Convolution::new(site.width_or_target(self.channels), kernel);
        let layer = layer.stride(stride).padding(padding).groups(groups).bias(self.bias);
        let convolve = if self.transposed { Graph::transposed_convolution } else { Graph::convolution };
        let x = site.input()?;
        let mut y = convolve(graph, "", x, layer)?;
        // Where the padding cannot be even, there is a pixel too many.
        for axis in (1..3).filter(|_| self.padding.is_none()) {
            let side = graph.shape(x)[axis];
            let wanted = if self.transposed { side * stride } else { side.div_ceil(stride) };
            y = graph.slice(y, axis, 0..wanted.min(graph.shape(y)[axis]))?;
        }
        Ok(y)
    }
}

/// The largest value, or the mean, of each channel in each square window.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Pool {
    /// The side of the window.
    size: NonZeroUsize,
    /// How far the window moves. By default it is `size`.
    stride: Option<NonZeroUsize>,
    /// The border added on each side.
    padding: usize,
    /// Whether it takes the mean.
    average: bool,
}

impl Default for Pool {
    fn default() -> Self {
        Self { size: TWO, stride: None, padding: 0, average: false }
    }
}

impl Layer for Pool {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let pooling = Pooling {
            size: self.size.get(),
            stride: self.stride.unwrap_or(self.size).get(),
            padding: self.padding,
        };
        let pool = if self.average { Graph::average_pool } else { Graph::max_pool };
        Ok(pool(graph, site.input()?, pooling)?)
    }
}

/// Enlarges images.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Upsample {
    /// What the height and the width are multiplied by.
    factor: NonZeroUsize,
    /// How the new pixels are found.
    interpolation: Interpolation,
}

impl Default for Upsample {
    fn default() -> Self {
        Self { factor: TWO, interpolation: Interpolation::Nearest }
    }
}

impl Layer for Upsample {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let x = site.input()?;
        let [_, height, width, _] = graph.image_axes(x)?;
        Ok(graph.resize(
            x,
            [height, width].map(|side| side.saturating_mul(self.factor.get())),
            self.interpolation,
        )?)
    }
}

/// All of an image as one row, channel after channel as in PyTorch.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Flatten {}

impl Layer for Flatten {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let x = site.unpadded_input("mean")?;
        let [examples, ..] = graph.image_axes(x)?;
        let x = graph.permute(x, &[0, 3, 1, 2])?;
        Ok(graph.reshape(x, &[examples, graph.len(x) / examples])?)
    }
}
