//! Which classes are taken for which.

use engine_core::{Config, Error, Result};
use engine_data::TargetKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Direction, Metric, Predictions, Tally, Totals, predicted_class};
use crate::loss::unsuited;

const MOST_CLASSES: usize = 1000;

/// The `labels`, and `counts` with a row for each true class and a column for each predicted one.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ConfusionMatrix {}

impl Config for ConfusionMatrix {
    const NAME: &str = "confusion_matrix";
    const VERSION: Option<u32> = Some(1);
}

impl Metric for ConfusionMatrix {
    fn sums(&self, target: &TargetKind) -> Result<usize> {
        match (target, target.outputs()) {
            (TargetKind::Classes { .. } | TargetKind::Pixels { .. }, classes @ ..=MOST_CLASSES) => {
                Ok(classes * classes)
            }
            (TargetKind::Classes { .. }, classes) => Err(Error::new(format!(
                "a confusion matrix takes up to {MOST_CLASSES} classes, and there are {classes}"
            ))),
            _ => Err(unsuited("classes", target)),
        }
    }

    fn add(&self, predictions: &Predictions, tally: &mut Tally) {
        for (logits, class) in predictions.labelled() {
            tally.sums[class * predictions.width + predicted_class(logits)] += 1.0;
        }
    }

    fn value(&self, _: &Totals) -> f64 {
        f64::NAN
    }

    fn direction(&self) -> Option<Direction> {
        None
    }

    fn details(&self, totals: &Totals) -> Option<(String, Value)> {
        let rows = totals.tally.sums.chunks(totals.target.outputs());
        let counts: Vec<Vec<u64>> = rows.map(|row| row.iter().map(|&count| count as u64).collect()).collect();
        Some((Self::NAME.to_owned(), json!({"labels": totals.target.labels(), "counts": counts})))
    }
}
