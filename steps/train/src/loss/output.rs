//! A loss that the model computes itself.

use engine_core::{Config, Result};
use engine_data::TargetKind;
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Denominator, Loss, mean_by_example};
use crate::range;

/// One of the model's own outputs: a loss for each example, or their mean.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Output {
    /// The output's name.
    name: String,
    /// Its factor among several losses.
    weight: f64,
}

impl Default for Output {
    fn default() -> Self {
        Self { name: "loss".into(), weight: 1.0 }
    }
}

impl Config for Output {
    const NAME: &str = "output";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::not_negative("weight", self.weight)
    }
}

impl Loss for Output {
    fn denominator(&self, _: &TargetKind) -> Result<Denominator> {
        Ok(Denominator::Examples)
    }

    fn build(&self, graph: &mut Graph, outputs: Value, _: Value, _: &TargetKind) -> Result<Value> {
        mean_by_example(graph, graph.output(&self.name)?, graph.shape(outputs)[0])
    }

    fn weight(&self) -> f64 {
        self.weight
    }

    fn name(&self) -> Option<&str> {
        Some(self.name.strip_suffix("_loss").unwrap_or(&self.name)).filter(|&name| name != "loss")
    }
}
