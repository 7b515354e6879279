//! The multilayer perceptron as a part.

use engine_core::{Config, Error, Result};
use engine_data::{InputKind, TargetKind};
use engine_nn::models::Mlp;
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Model, Ports};
use crate::range;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct MlpModel(Mlp);

impl Config for MlpModel {
    const NAME: &str = "mlp";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::fraction_below_one("dropout", self.0.dropout)
    }
}

impl Model for MlpModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        if let Some(text) = ports.inputs.iter().find(|input| matches!(input.kind, InputKind::Tokens { .. })) {
            let error = Error::new(format!("an `mlp` cannot read the text in `{}`", text.name));
            return Err(error.hint("use a model of text, such as `bert` or `gpt`"));
        }
        if matches!(ports.target, TargetKind::Pixels { .. }) {
            return Err(Error::new("an `mlp` cannot predict masks").hint("use a `unet`"));
        }
        let [input] = ports.inputs[..] else {
            let error =
                Error::new(format!("an `mlp` takes one input, and the data has {}", ports.inputs.len()));
            return Err(error.hint("a `graph` model can join several"));
        };
        Ok(self.0.build(graph, input.values, ports.target.outputs())?)
    }
}
