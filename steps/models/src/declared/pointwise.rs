//! Layers that treat each number by itself.

use engine_core::Result;
use engine_nn::{Activation, Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Layer, Site};

/// A layer for each activation, so that a list of layers can say just `"relu"`.
macro_rules! activations {
    ($($name:literal => $activation:ident),+) => {
        $(
            #[doc = concat!("The activation `", $name, "`.")]
            #[derive(Serialize, Deserialize, JsonSchema)]
            struct $activation {}

            impl Layer for $activation {
                fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
                    Ok(graph.activate(site.input()?, Activation::$activation))
                }
            }
        )+
        layers!("dropout" => Dropout where Dropout::check, $($name => $activation),+);
    };
}

activations!(
    "relu" => Relu, "leaky_relu" => LeakyRelu, "gelu" => Gelu, "gelu_tanh" => GeluTanh,
    "silu" => Silu, "sigmoid" => Sigmoid, "tanh" => Tanh, "relu6" => Relu6, "hardsigmoid" => Hardsigmoid,
    "hardswish" => Hardswish
);

/// In training, zeroes numbers at random and scales the rest.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Dropout {
    /// The share to drop.
    rate: f64,
}

impl Dropout {
    fn check(&self) -> Result<()> {
        engine_train::range::fraction_below_one("rate", self.rate)
    }
}

impl Layer for Dropout {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        Ok(graph.dropout(site.input()?, self.rate as f32)?)
    }
}
