//! `unet`.

use engine_core::{Config, Error, Result};
use engine_data::TargetKind;
use engine_nn::models::UNet;
use engine_nn::{Graph, Value};
use engine_train::model::{Model, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ports;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct UNetModel(UNet);

impl Config for UNetModel {
    const NAME: &str = "unet";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        if self.0.channels.is_empty() {
            return Err(Error::new("needs at least one level").at("channels"));
        }
        range::fraction_below_one("dropout", self.0.dropout)
    }
}

impl Model for UNetModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let images = ports::images(ports, Self::NAME)?;
        let TargetKind::Pixels { labels, .. } = ports.target else {
            let error = Error::new("a `unet` predicts masks, and the data has none");
            return Err(error.hint("read masks with `data::segmentation`, or use a `cnn` or a `resnet`"));
        };
        Ok(self.0.build(graph, images, labels.len())?)
    }
}
