//! Softmax cross-entropy.

use std::collections::BTreeMap;

use engine_core::config::{by_shape, parse};
use engine_core::{Config, Error, Result, ResultExt};
use engine_data::TargetKind;
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Denominator, Loss, unsuited};
use crate::range;

/// The negative log-probability of the right class, for examples, pixels or tokens.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CrossEntropy {
    /// The share of each target that is spread evenly over all classes.
    label_smoothing: f64,
    /// How much each class counts: an object from label to weight, in which 1 is the default, or a
    /// list in the order of the labels.
    class_weights: Option<ClassWeights>,
    /// A label, or a token's ID, that counts in no loss and no metric.
    #[serde(deserialize_with = "label")]
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    ignore_label: Option<String>,
    /// Its factor in the sum of several losses.
    weight: f64,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum ClassWeights {
    InOrder(Vec<f64>),
    ByLabel(BTreeMap<String, f64>),
}

impl<'de> Deserialize<'de> for ClassWeights {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            if value.is_array() { parse(value).map(Self::InOrder) } else { parse(value).map(Self::ByLabel) }
        })
    }
}

/// Labels are text, but `255` needs no quotes.
fn label<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    by_shape(deserializer, |value| if value.is_number() { Ok(Some(value.to_string())) } else { parse(value) })
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self { label_smoothing: 0.0, class_weights: None, ignore_label: None, weight: 1.0 }
    }
}

impl CrossEntropy {
    /// Whether its mean is the log of the perplexity.
    pub fn is_plain(&self) -> bool {
        self.label_smoothing == 0.0 && self.class_weights.is_none()
    }

    fn class_weights(&self, target: &TargetKind) -> Result<Option<Vec<f32>>> {
        let classes = target.outputs();
        match &self.class_weights {
            None => Ok(None),
            Some(ClassWeights::InOrder(weights)) if weights.len() != classes => {
                Err(Error::new(format!("there are {} weights for {classes} classes", weights.len()))
                    .at("class_weights"))
            }
            Some(ClassWeights::InOrder(weights)) => {
                Ok(Some(weights.iter().map(|&weight| weight as f32).collect()))
            }
            Some(ClassWeights::ByLabel(by_label)) => {
                let mut weights = vec![1.0; classes];
                for (label, &weight) in by_label {
                    weights[class_of(label, target).at("class_weights")?] = weight as f32;
                }
                Ok(Some(weights))
            }
        }
    }
}

fn class_of(label: &str, target: &TargetKind) -> Result<usize> {
    let class = match target {
        TargetKind::NextToken { vocabulary } => label.parse().ok().filter(|token| token < vocabulary),
        _ => target.labels().iter().position(|known| known == label),
    };
    class.ok_or_else(|| Error::unknown("label", label, target.labels()))
}

impl Config for CrossEntropy {
    const NAME: &str = "cross_entropy";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::fraction("label_smoothing", self.label_smoothing)?;
        let check = |weight: &f64| range::not_negative("class_weights", *weight);
        match &self.class_weights {
            Some(ClassWeights::InOrder(weights)) => weights.iter().try_for_each(check)?,
            Some(ClassWeights::ByLabel(weights)) => weights.values().try_for_each(check)?,
            None => {}
        }
        range::not_negative("weight", self.weight)
    }
}

impl Loss for CrossEntropy {
    fn denominator(&self, target: &TargetKind) -> Result<Denominator> {
        if matches!(target, TargetKind::Values { .. } | TargetKind::MultiLabel { .. }) {
            return Err(unsuited("classes", target));
        }
        Ok(self.class_weights(target)?.map_or(Denominator::Targets, Denominator::ClassWeights))
    }

    fn build(&self, graph: &mut Graph, outputs: Value, targets: Value, target: &TargetKind) -> Result<Value> {
        let class_weights = self.class_weights(target)?.unwrap_or_default();
        let settings = engine_nn::CrossEntropy { smoothing: self.label_smoothing as f32, class_weights };
        Ok(graph.cross_entropy(outputs, targets, settings)?)
    }

    fn weight(&self) -> f64 {
        self.weight
    }

    fn ignored(&self, target: &TargetKind) -> Result<Option<u32>> {
        let class = |label: &String| class_of(label, target).map(|class| class as u32).at("ignore_label");
        self.ignore_label.as_ref().map(class).transpose()
    }
}
