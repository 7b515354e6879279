//! Dense layers and norms, which work on the last axis.

use std::num::NonZeroUsize;

use engine_core::Result;
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Layer, Site};

const EPSILON: f32 = 1e-5;

layers!("linear" => Linear, "batch_norm" => BatchNorm, "group_norm" => GroupNorm, "layer_norm" => LayerNorm, "rms_norm" => RmsNorm);

/// A dense layer, for each example, token or pixel.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Linear {
    /// The width of its output. By default it is the target's.
    width: Option<NonZeroUsize>,
    /// Whether it has a bias.
    bias: bool,
}

impl Default for Linear {
    fn default() -> Self {
        Self { width: None, bias: true }
    }
}

impl Layer for Linear {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let layer = engine_nn::Linear::new(site.width_or_target(self.width)).bias(self.bias);
        Ok(graph.linear("", site.input()?, layer)?)
    }
}

/// Standardises each feature or channel over the batch.
#[derive(Serialize, Deserialize, JsonSchema)]
struct BatchNorm {}

impl Layer for BatchNorm {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        Ok(graph.batch_norm("", site.unpadded_input("layer_norm")?)?)
    }
}

/// Standardises groups of channels within each example, so that it does not depend on the batch. Its epsilon is 1e-5.
#[derive(Serialize, Deserialize, JsonSchema)]
struct GroupNorm {
    /// The number of groups. It divides the channels.
    groups: NonZeroUsize,
}

impl Layer for GroupNorm {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        Ok(graph.group_norm("", site.unpadded_input("layer_norm")?, self.groups.get(), EPSILON)?)
    }
}

/// Standardises each example, token or pixel.
#[derive(Serialize, Deserialize, JsonSchema)]
struct LayerNorm {}

impl Layer for LayerNorm {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        Ok(graph.layer_norm("", site.input()?, EPSILON, true)?)
    }
}

/// Divides each example, token or pixel by its root mean square.
#[derive(Serialize, Deserialize, JsonSchema)]
struct RmsNorm {}

impl Layer for RmsNorm {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        Ok(graph.rms_norm("", site.input()?, EPSILON)?)
    }
}
