//! `vit`.

use engine_core::{Config, Result};
use engine_nn::models::Vit;
use engine_nn::{Graph, Parameters, Value};
use engine_train::Head;
use engine_train::model::{Foreign, Model, Ports};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ports, transformer};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct VitModel(pub Vit);

impl Config for VitModel {
    const NAME: &str = "vit";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        transformer::validate(&self.0.sizes, self.0.epsilon)
    }
}

impl Model for VitModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        Ok(self.0.build(graph, ports::images(ports, Self::NAME)?, ports::outputs(ports, Self::NAME)?)?)
    }

    fn foreign(&self, head: &Head, _: &Parameters) -> Result<Option<Foreign>> {
        transformer::foreign(self, &self.0.sizes, &[], head)
    }
}
