//! `cnn`.

use engine_core::{Config, Result};
use engine_nn::models::Cnn;
use engine_nn::{Graph, Value};
use engine_train::model::{Model, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ports;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct CnnModel(Cnn);

impl Config for CnnModel {
    const NAME: &str = "cnn";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::fraction_below_one("dropout", self.0.dropout)
    }
}

impl Model for CnnModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        Ok(self.0.build(graph, ports::images(ports, Self::NAME)?, ports::outputs(ports, Self::NAME)?)?)
    }
}
