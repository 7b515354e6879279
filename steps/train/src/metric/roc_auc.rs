//! The area under the ROC curve.

use engine_core::{Config, Result};
use engine_data::TargetKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Direction, Metric, Predictions, Tally, Totals};
use crate::loss::unsuited;

/// The chance that a member of a class gets a higher probability for it than a non-member, averaged
/// over the classes that have both.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct RocAuc {}

impl Config for RocAuc {
    const NAME: &str = "roc_auc";
    const VERSION: Option<u32> = Some(1);
}

impl Metric for RocAuc {
    fn sums(&self, target: &TargetKind) -> Result<usize> {
        match target {
            TargetKind::Values { .. } | TargetKind::NextToken { .. } => Err(unsuited("classes", target)),
            _ => Ok(0),
        }
    }

    fn kept_bytes(&self, target: &TargetKind) -> usize {
        target.outputs() * size_of::<[f32; 2]>()
    }

    /// Keeps each output's log-odds, which unlike probabilities do not round to 1, and its truth.
    fn add(&self, predictions: &Predictions, tally: &mut Tally) {
        for (logits, class) in predictions.labelled() {
            let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let mass = |logit: f32| libm::exp(f64::from(logit - peak));
            let below_peak: f64 =
                logits.iter().filter(|&&logit| logit < peak).map(|&logit| mass(logit)).sum();
            let at_peak = logits.iter().filter(|&&logit| logit == peak).count() as f64;
            for (index, &logit) in logits.iter().enumerate() {
                let log_odds = f64::from(logit - peak) - libm::log(at_peak - mass(logit) + below_peak);
                tally.kept.extend([log_odds as f32, f32::from(index == class)]);
            }
        }
        for (logits, labels) in predictions.valued() {
            tally.kept.extend(
                logits.iter().zip(labels).flat_map(|(&logit, &label)| [logit, f32::from(label > 0.5)]),
            );
        }
    }

    fn value(&self, totals: &Totals) -> f64 {
        let (pairs, classes) = (totals.tally.kept.as_chunks::<2>().0, totals.target.outputs());
        if pairs.iter().any(|[score, _]| score.is_nan()) {
            return f64::NAN;
        }
        let areas = (0..classes)
            .filter_map(|class| area(pairs.iter().skip(class).step_by(classes).copied().collect()));
        let areas: Vec<f64> = areas.collect();
        areas.iter().sum::<f64>() / areas.len() as f64
    }

    fn direction(&self) -> Option<Direction> {
        Some(Direction::Higher)
    }
}

/// The share of pairs of a member and a non-member that are in the right order. A tie counts half.
fn area(mut scores: Vec<[f32; 2]>) -> Option<f64> {
    scores.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
    let (mut members, mut others, mut in_order) = (0.0, 0.0, 0.0);
    for tied in scores.chunk_by(|a, b| a[0] == b[0]) {
        let tied_members: f64 = tied.iter().map(|[_, member]| f64::from(*member)).sum();
        let tied_others = tied.len() as f64 - tied_members;
        in_order += tied_members * (others + tied_others / 2.0);
        (members, others) = (members + tied_members, others + tied_others);
    }
    (members * others > 0.0).then(|| in_order / (members * others))
}
