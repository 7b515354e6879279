//! The multilayer perceptron.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Activation, Graph, Linear, Result, Value};

/// Dense layers, with an activation and dropout after each but the last.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mlp {
    /// The width of each hidden layer. With none, the model is linear.
    pub hidden: Vec<NonZeroUsize>,
    /// The function after each hidden layer.
    #[serde(default)]
    pub activation: Activation,
    /// The share of each hidden layer's outputs to drop in training.
    #[serde(default)]
    pub dropout: f64,
}

impl Mlp {
    /// Maps features, or whole images, to `outputs` numbers an example.
    pub fn build(&self, graph: &mut Graph, mut x: Value, outputs: usize) -> Result<Value> {
        for (index, width) in self.hidden.iter().map(|width| width.get()).chain([outputs]).enumerate() {
            let (name, layer) = (format!("layers.{index}"), Linear::new(width));
            x = match graph.shape(x).len() {
                4 => graph.linear_over_image(&name, x, layer)?,
                _ => graph.linear(&name, x, layer)?,
            };
            if index < self.hidden.len() {
                x = graph.activate(x, self.activation);
                x = graph.dropout(x, self.dropout as f32)?;
            }
        }
        Ok(x)
    }
}
