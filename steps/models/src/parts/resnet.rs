//! `resnet`.

use engine_core::{Config, Error, Result};
use engine_nn::models::ResNet;
use engine_nn::{Graph, Value};
use engine_train::model::{Model, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ports;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ResNetModel(pub ResNet);

impl Config for ResNetModel {
    const NAME: &str = "resnet";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        if self.0.stages().is_none() {
            return Err(
                Error::new(format!("must be 18, 34, 50, 101 or 152, not {}", self.0.depth)).at("depth")
            );
        }
        range::fraction_below_one("dropout", self.0.dropout)
    }
}

impl Model for ResNetModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        Ok(self.0.build(graph, ports::images(ports, Self::NAME)?, ports::outputs(ports, Self::NAME)?)?)
    }
}
