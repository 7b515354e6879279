//! Metrics that are taken of each class against the rest, and then averaged.

use engine_core::{Config, Result};
use engine_data::TargetKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Direction, Metric, Predictions, Tally, Totals, predicted_class};
use crate::loss::unsuited;

/// The sums of one class.
#[derive(Clone, Copy)]
struct Counts {
    hits: f64,
    predicted: f64,
    actual: f64,
}

const SUMS_PER_CLASS: usize = 3;

fn sums(target: &TargetKind) -> Result<usize> {
    match target {
        TargetKind::Values { .. } | TargetKind::NextToken { .. } => Err(unsuited("classes", target)),
        _ => Ok(target.outputs() * SUMS_PER_CLASS),
    }
}

fn count(predictions: &Predictions, tally: &mut Tally) {
    const HITS: usize = 0;
    const PREDICTED: usize = 1;
    const ACTUAL: usize = 2;
    let (classes, _) = tally.sums.as_chunks_mut::<SUMS_PER_CLASS>();
    for (logits, class) in predictions.labelled() {
        let guess = predicted_class(logits);
        classes[class][HITS] += f64::from(guess == class);
        classes[guess][PREDICTED] += 1.0;
        classes[class][ACTUAL] += 1.0;
    }
    for (logits, labels) in predictions.valued() {
        for ((sums, &logit), &label) in classes.iter_mut().zip(logits).zip(labels) {
            sums[HITS] += f64::from(logit > 0.0 && label > 0.5);
            sums[PREDICTED] += f64::from(logit > 0.0);
            sums[ACTUAL] += f64::from(label > 0.5);
        }
    }
}

/// Each class's value. A class that neither occurs nor is predicted is left out, and for any other a ratio
/// with nothing below the line is zero.
fn by_class<'a>(totals: &'a Totals, ratio: fn(Counts) -> f64) -> impl Iterator<Item = (usize, f64)> + 'a {
    let classes = totals.tally.sums.as_chunks::<SUMS_PER_CLASS>().0.iter().enumerate();
    classes.filter_map(move |(class, &[hits, predicted, actual])| {
        let counts = predicted + actual > 0.0 && !totals.ignored.contains(&(class as u32));
        counts.then(|| (class, if hits == 0.0 { 0.0 } else { ratio(Counts { hits, predicted, actual }) }))
    })
}

macro_rules! class_metric {
    ($(#[$doc:meta])* $metric:ident, $name:literal, $details:literal, $ratio:expr) => {
        $(#[$doc])*
        #[derive(Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct $metric {
            /// Whether to report each class's value too.
            per_class: bool,
        }

        impl Config for $metric {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);
        }

        impl Metric for $metric {
            fn sums(&self, target: &TargetKind) -> Result<usize> {
                sums(target)
            }

            fn add(&self, predictions: &Predictions, tally: &mut Tally) {
                count(predictions, tally);
            }

            fn value(&self, totals: &Totals) -> f64 {
                let values = || by_class(totals, $ratio).map(|(_, value)| value);
                values().sum::<f64>() / values().count() as f64
            }

            fn direction(&self) -> Option<Direction> {
                Some(Direction::Higher)
            }

            fn details(&self, totals: &Totals) -> Option<(String, Value)> {
                let labels = totals.target.labels();
                let values = by_class(totals, $ratio).map(|(class, value)| (labels[class].clone(), value));
                self.per_class.then(|| ($details.to_owned(), values.collect()))
            }
        }
    };
}

class_metric! {
    /// The share of a class's predictions that are right, averaged over the classes.
    Precision, "precision", "precision_per_class", |class| class.hits / class.predicted
}

class_metric! {
    /// The share of a class's members that are found, averaged over the classes.
    Recall, "recall", "recall_per_class", |class| class.hits / class.actual
}

class_metric! {
    /// The harmonic mean of a class's precision and recall, averaged over the classes.
    F1, "f1", "f1_per_class", overlap
}

class_metric! {
    /// Twice the overlap of a class's predicted and true pixels over the sum of their areas, averaged
    /// over the classes.
    Dice, "dice", "dice_per_class", overlap
}

class_metric! {
    /// The intersection of a class's predicted and true pixels over their union, averaged over the classes.
    MeanIou, "mean_iou", "iou_per_class", |class| class.hits / (class.predicted + class.actual - class.hits)
}

fn overlap(class: Counts) -> f64 {
    2.0 * class.hits / (class.predicted + class.actual)
}
