//! `resnet`.

use engine_core::{Config, Error, Result};
use engine_nn::models::ResNet;
use engine_nn::{Graph, Parameters, Value};
use engine_train::Head;
use engine_train::model::{Foreign, Library, Model, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ports;
use crate::checkpoint::{CONFIG, timm};
use engine_data::InputKind;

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

    fn foreign(&self, head: &Head, _: &Parameters) -> Result<Option<Foreign>> {
        let InputKind::Image { height, width, channels } = head.signature.inputs[0].kind else {
            return Ok(None);
        };
        let config = timm::write(&self.0, head, [height, width, channels]);
        Ok(config.map(|config| Foreign {
            companions: None,
            library: Library::Timm,
            configs: vec![(CONFIG, config)],
            zeros: Vec::new(),
        }))
    }
}
