//! U-Net (Ronneberger et al., 2015), with padded convolutions and batch norm.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Activation, Convolution, Graph, Pooling, Result, Value};

const CHANNEL_AXIS: usize = 3;

/// An encoder and a decoder that are joined at each level, for a class at each pixel.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UNet {
    /// The channels of each level, from the full size down. Each level halves the height and the width.
    pub channels: Vec<NonZeroUsize>,
    /// The share of the lowest level's outputs to drop in training.
    #[serde(default)]
    pub dropout: f64,
}

impl UNet {
    /// Maps images to `outputs` numbers a pixel.
    pub fn build(&self, graph: &mut Graph, mut x: Value, outputs: usize) -> Result<Value> {
        let mut skips = Vec::new();
        for (level, channels) in self.channels.iter().enumerate() {
            x = graph.scope(&format!("down.{level}"), |graph| {
                if level > 0 {
                    skips.push(x);
                    x = graph.max_pool(x, Pooling::tiles(2))?;
                }
                double_convolution(graph, x, channels.get())
            })?;
        }
        x = graph.dropout(x, self.dropout as f32)?;
        for (step, &skip) in skips.iter().rev().enumerate() {
            let channels = graph.width(skip);
            let enlarged = graph.transposed_convolution(
                &format!("up.{step}"),
                x,
                Convolution::new(channels, 2).stride(2),
            )?;
            x = graph.scope(&format!("merge.{step}"), |graph| {
                let enlarged = padded_like(graph, enlarged, skip)?;
                let joined = graph.concatenate(&[skip, enlarged], CHANNEL_AXIS)?;
                double_convolution(graph, joined, channels)
            })?;
        }
        graph.convolution("head", x, Convolution::new(outputs, 1))
    }
}

/// Numbered as in PyTorch's `Sequential` of convolution, batch norm and ReLU, twice.
fn double_convolution(graph: &mut Graph, mut x: Value, channels: usize) -> Result<Value> {
    for [convolution, norm] in [["0", "1"], ["3", "4"]] {
        x = graph.convolution(convolution, x, Convolution::new(channels, 3).padding(1).bias(false))?;
        x = graph.batch_norm(norm, x)?;
        x = graph.activate(x, Activation::Relu);
    }
    Ok(x)
}

/// Makes up for the last row or column, which pooling drops from an odd size.
fn padded_like(graph: &mut Graph, mut x: Value, like: Value) -> Result<Value> {
    for axis in [1, 2] {
        let missing = graph.shape(like)[axis] - graph.shape(x)[axis];
        if missing > 0 {
            x = graph.pad(x, axis, [0, missing])?;
        }
    }
    Ok(x)
}
