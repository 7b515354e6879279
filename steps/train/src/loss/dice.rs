//! The Dice loss.

use engine_core::{Config, Result};
use engine_data::TargetKind;
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Denominator, Loss, unsuited};
use crate::range;

/// One minus the soft overlap of the predicted and the true mask, for each example by itself.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Dice {
    /// What is added above and below the line, so that an absent class has a loss too.
    smoothing: f64,
    /// Its factor in the sum of several losses.
    weight: f64,
}

impl Default for Dice {
    fn default() -> Self {
        Self { smoothing: 1.0, weight: 1.0 }
    }
}

impl Config for Dice {
    const NAME: &str = "dice";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::positive("smoothing", self.smoothing).and(range::not_negative("weight", self.weight))
    }
}

impl Loss for Dice {
    fn denominator(&self, target: &TargetKind) -> Result<Denominator> {
        if matches!(target, TargetKind::Pixels { .. }) {
            Ok(Denominator::Examples)
        } else {
            Err(unsuited("masks", target))
        }
    }

    fn build(&self, graph: &mut Graph, outputs: Value, targets: Value, _: &TargetKind) -> Result<Value> {
        Ok(graph.dice(outputs, targets, self.smoothing as f32)?)
    }

    fn weight(&self) -> f64 {
        self.weight
    }
}
