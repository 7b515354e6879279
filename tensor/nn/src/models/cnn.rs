//! A plain convolutional network, in the manner of LeNet and VGG.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Mlp;
use crate::{Activation, Convolution, Graph, Pooling, Result, Value};

/// Stages of convolution, ReLU and 2 by 2 max pooling, and then dense layers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cnn {
    /// The channels of each stage. Each halves the height and the width.
    pub channels: Vec<NonZeroUsize>,
    /// The width of each hidden dense layer.
    #[serde(default)]
    pub hidden: Vec<NonZeroUsize>,
    /// The side of the convolutions' window.
    #[serde(default = "Cnn::default_kernel")]
    pub kernel: NonZeroUsize,
    /// Whether batch norm follows each convolution.
    #[serde(default)]
    pub batch_norm: bool,
    /// The share of the inputs of each dense layer to drop in training.
    #[serde(default)]
    pub dropout: f64,
}

impl Cnn {
    /// Maps images to `outputs` numbers each.
    pub fn build(&self, graph: &mut Graph, mut x: Value, outputs: usize) -> Result<Value> {
        let kernel = self.kernel.get();
        for (stage, channels) in self.channels.iter().enumerate() {
            let name = format!("convolutions.{stage}");
            let layer = Convolution::new(channels.get(), kernel).padding(kernel / 2).bias(!self.batch_norm);
            x = graph.convolution(&name, x, layer)?;
            if self.batch_norm {
                x = graph.batch_norm(&format!("norms.{stage}"), x)?;
            }
            // ReLU commutes with max pooling, and has a quarter of the work after it.
            x = graph.scope(&format!("pools.{stage}"), |graph| {
                let pooled = graph.max_pool(x, Pooling::tiles(2))?;
                Ok(graph.activate(pooled, Activation::Relu))
            })?;
        }
        let x = graph.dropout(x, self.dropout as f32)?;
        Mlp { hidden: self.hidden.clone(), dropout: self.dropout, ..Mlp::default() }.build(graph, x, outputs)
    }

    fn default_kernel() -> NonZeroUsize {
        const { NonZeroUsize::new(3).unwrap() }
    }
}
