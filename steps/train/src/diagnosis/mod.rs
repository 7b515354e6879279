//! Where a model errs: what `eval` stores beside its metrics, for `engine report` to draw.

mod masks;

use engine_core::{Config, Context, Part, Result};
use engine_data::{Split, TargetKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::metric::confusion::ConfusionMatrix;
use crate::metric::{Direction, Metric, Predictions, Tally, Totals};
use crate::{Inference, Network};

/// Each batch has a matrix of its own, so more classes would slow scoring down.
const MOST_CLASSES: usize = 256;
/// The outputs of a regression, and the examples, whose predictions are stored.
const MOST_OUTPUTS: usize = 4;
const MOST_EXAMPLES: usize = 1000;

/// The metric that gathers a diagnosis while a split is scored, if there is one for `target`.
pub fn metric_for(target: &TargetKind) -> Option<Part<dyn Metric>> {
    let is_gathered = match target {
        TargetKind::Classes { labels } | TargetKind::Pixels { labels, .. } => labels.len() <= MOST_CLASSES,
        TargetKind::Values { .. } => true,
        TargetKind::MultiLabel { .. } | TargetKind::NextToken { .. } => false,
    };
    is_gathered.then(|| Part::<dyn Metric>::new(Diagnosis {}, |part| part))
}

/// Moves what [`metric_for`] gathered from `report` to `diagnosis.json`, with some masks if the head has them.
pub fn write(
    context: &Context,
    report: &mut Map<String, Value>,
    network: &Network,
    head: usize,
    weights: &[f32],
    split: &Split,
) -> Result<()> {
    let Some(mut diagnosis) = report.shift_remove(Diagnosis::NAME) else { return Ok(()) };
    if let TargetKind::Pixels { height, width, .. } = network.heads[head].signature.target {
        let (cores, memory) = (context.cores(), context.memory_limit());
        let inference =
            Inference { network, head, weights, precision: engine_nn::Precision::F32, cores, memory };
        diagnosis["masks"] = masks::write(context.output(), &inference, split, [height, width])?;
    }
    context.write("diagnosis.json", format!("{diagnosis}\n"))
}

/// A confusion matrix of classes, or a sample of predicted numbers beside the true ones.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Diagnosis {}

impl Config for Diagnosis {
    const NAME: &str = "$diagnosis";
    const VERSION: Option<u32> = Some(1);
}

impl Metric for Diagnosis {
    fn sums(&self, target: &TargetKind) -> Result<usize> {
        if matches!(target, TargetKind::Values { .. }) { Ok(0) } else { ConfusionMatrix {}.sums(target) }
    }

    fn kept_bytes(&self, target: &TargetKind) -> usize {
        if matches!(target, TargetKind::Values { .. }) {
            target.outputs().min(MOST_OUTPUTS) * size_of::<[f64; 2]>()
        } else {
            0
        }
    }

    fn add(&self, predictions: &Predictions, tally: &mut Tally) {
        ConfusionMatrix {}.add(predictions, tally);
        for (outputs, targets) in predictions.numbers.rows() {
            let pairs = targets.iter().zip(outputs).take(MOST_OUTPUTS);
            tally.kept_exactly.extend(pairs.flat_map(|(&target, &output)| [target, output]));
        }
    }

    fn value(&self, _: &Totals) -> f64 {
        f64::NAN
    }

    fn direction(&self) -> Option<Direction> {
        None
    }

    fn details(&self, totals: &Totals) -> Option<(String, Value)> {
        let diagnosis = match totals.target {
            TargetKind::Values { names } => {
                json!({"residuals": residuals(names, &totals.tally.kept_exactly)})
            }
            _ => Value::from_iter([ConfusionMatrix {}.details(totals)?]),
        };
        Some((Self::NAME.to_owned(), diagnosis))
    }
}

/// For each output, the true and predicted values of examples that are spread evenly over the split.
fn residuals(names: &[String], pairs: &[f64]) -> Vec<Value> {
    let names = &names[..names.len().min(MOST_OUTPUTS)];
    let count = pairs.len() / (2 * names.len());
    let kept = count.min(MOST_EXAMPLES);
    let column = |offset: usize| -> Vec<Value> {
        let values = (0..kept).map(|index| pairs[index * count / kept * 2 * names.len() + offset]);
        values.map(Value::from).collect()
    };
    let output = |(index, name)| json!({"name": name, "count": count, "true": column(2 * index), "predicted": column(2 * index + 1)});
    names.iter().enumerate().map(output).collect()
}
