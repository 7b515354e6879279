//! Learning from a teacher (Hinton et al., 2015).

use engine_core::{Config, Error, Result};
use engine_data::TargetKind;
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Denominator, Loss, unsuited};
use crate::{Network, range};

/// How far the model is from the step's `teacher`: the KL divergence of its classes, times the square of the
/// temperature, or the squared error of its numbers.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Distillation {
    /// What both models' logits are divided by.
    temperature: f64,
    /// Its factor among several losses.
    weight: f64,
}

impl Default for Distillation {
    fn default() -> Self {
        Self { temperature: 2.0, weight: 1.0 }
    }
}

impl Config for Distillation {
    const NAME: &str = "distillation";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::positive("temperature", self.temperature).and(range::not_negative("weight", self.weight))
    }
}

impl Loss for Distillation {
    fn denominator(&self, target: &TargetKind) -> Result<Denominator> {
        match target {
            TargetKind::MultiLabel { .. } => Err(unsuited("classes or numbers", target)),
            _ => Ok(Denominator::Targets),
        }
    }

    fn build(&self, graph: &mut Graph, outputs: Value, targets: Value, target: &TargetKind) -> Result<Value> {
        let teacher = graph.output(Network::TEACHER);
        let teacher =
            teacher.map_err(|_| Error::new("there is no teacher").hint("set the step's `teacher`"))?;
        if !target.has_classes() {
            return Ok(graph.squared_error(outputs, teacher)?);
        }
        let temperature = self.temperature as f32;
        let [own, taught] = [outputs, teacher].map(|logits| graph.scale(logits, 1.0 / temperature));
        let ([own, taught], zero) = ([graph.log_softmax(own)?, graph.log_softmax(taught)?], graph.integer(0));
        let (chances, gaps) = (graph.exp(taught)?, graph.subtract(taught, own)?);
        let divergences = graph
            .multiply(chances, gaps)
            .and_then(|terms| graph.sum_after(terms, graph.shape(targets).len()))?;
        let (scaled, counts) =
            (graph.scale(divergences, temperature * temperature), graph.less_or_equal(zero, targets)?);
        Ok(graph.mask(scaled, counts)?)
    }

    fn weight(&self) -> f64 {
        self.weight
    }

    fn needs_teacher(&self) -> bool {
        true
    }
}
