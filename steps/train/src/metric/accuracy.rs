//! The share of predictions that are right.

use std::num::NonZeroUsize;

use engine_core::{Config, Result};
use engine_data::TargetKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Direction, Metric, Predictions, Tally, Totals, predicted_class};
use crate::loss::unsuited;

/// The share of examples, pixels or tokens whose class is predicted. A set of labels must be all right.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Accuracy {}

/// The share of pixels whose class is predicted.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct PixelAccuracy {}

/// The share of targets that are among the `k` likeliest classes. It is reported as `top_K_accuracy`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct TopK {
    /// How many guesses the model has.
    k: NonZeroUsize,
}

impl Default for TopK {
    fn default() -> Self {
        Self { k: const { NonZeroUsize::new(5).unwrap() } }
    }
}

/// What sets one kind of accuracy apart.
trait Hits: Config {
    fn check(target: &TargetKind) -> Result<()>;

    fn hit(&self, logits: &[f32], class: usize) -> bool {
        predicted_class(logits) == class
    }

    fn name(&self) -> Option<String> {
        None
    }
}

impl Hits for Accuracy {
    fn check(target: &TargetKind) -> Result<()> {
        if matches!(target, TargetKind::Values { .. }) { Err(unsuited("classes", target)) } else { Ok(()) }
    }
}

impl Hits for PixelAccuracy {
    fn check(target: &TargetKind) -> Result<()> {
        if matches!(target, TargetKind::Pixels { .. }) { Ok(()) } else { Err(unsuited("masks", target)) }
    }
}

impl Hits for TopK {
    fn check(target: &TargetKind) -> Result<()> {
        let has_classes = !matches!(target, TargetKind::Values { .. } | TargetKind::MultiLabel { .. });
        if has_classes { Ok(()) } else { Err(unsuited("classes", target)) }
    }

    fn hit(&self, logits: &[f32], class: usize) -> bool {
        // Ties go to the earlier class, as they do for the first guess.
        let ahead = |(other, logit): &(usize, &f32)| {
            **logit > logits[class] || **logit == logits[class] && *other < class
        };
        !logits[class].is_nan() && logits.iter().enumerate().filter(ahead).count() < self.k.get()
    }

    fn name(&self) -> Option<String> {
        Some(format!("top_{}_accuracy", self.k))
    }
}

macro_rules! share_of_hits {
    ($($metric:ident = $name:literal),*) => {$(
        impl Config for $metric {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);
        }

        impl Metric for $metric {
            fn sums(&self, target: &TargetKind) -> Result<usize> {
                Self::check(target).map(|()| 2)
            }

            fn add(&self, predictions: &Predictions, tally: &mut Tally) {
                add_hits(self, predictions, tally);
            }

            fn value(&self, totals: &Totals) -> f64 {
                totals.tally.sums[0] / totals.tally.sums[1]
            }

            fn direction(&self) -> Option<Direction> {
                Some(Direction::Higher)
            }

            fn name(&self) -> Option<String> {
                Hits::name(self)
            }
        }
    )*};
}

share_of_hits!(Accuracy = "accuracy", PixelAccuracy = "pixel_accuracy", TopK = "top_k");

fn add_hits(metric: &impl Hits, predictions: &Predictions, tally: &mut Tally) {
    let (mut hits, mut rows) = (0u64, 0u64);
    let mut count = |hit: bool| (hits, rows) = (hits + u64::from(hit), rows + 1);
    predictions.labelled().for_each(|(logits, class)| count(metric.hit(logits, class)));
    for (logits, labels) in predictions.valued() {
        count(logits.iter().zip(labels).all(|(&logit, &label)| (logit > 0.0) == (label > 0.5)));
    }
    tally.sums[0] += hits as f64;
    tally.sums[1] += rows as f64;
}
