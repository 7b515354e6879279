//! Metrics: numbers that describe a whole set of predictions.
//!
//! A metric adds each batch to a [`Tally`] and is computed once, from the tally of all batches. So it
//! is never a mean of means.

mod accuracy;
mod classes;
pub(crate) mod confusion;
mod language;
mod regression;
mod roc_auc;

pub use self::accuracy::Accuracy;
pub use self::classes::{F1, MeanIou};
pub use self::language::{BitsPerToken, Perplexity};
pub use self::regression::{Mae, R2, Rmse};
use engine_core::{Family, Part, Registry, Result};
use engine_data::{IGNORED, TargetKind};
use serde_json::Value;

/// A measure of predictions against their targets.
pub trait Metric: Send + Sync {
    /// Checks that the metric suits `target`, and says how many [sums](Tally::sums) it keeps.
    fn sums(&self, target: &TargetKind) -> Result<usize>;

    /// How many bytes it [keeps](Tally::kept) for each row of outputs, so that their memory can be planned.
    fn kept_bytes(&self, _target: &TargetKind) -> usize {
        0
    }

    /// Adds some predictions to a tally.
    fn add(&self, predictions: &Predictions, tally: &mut Tally);

    /// Its value for a whole set; NaN where it is undefined.
    fn value(&self, totals: &Totals) -> f64;

    /// Which way is better, or `None` if it has only [details](Self::details) and no single value.
    fn direction(&self) -> Option<Direction>;

    /// Its name in reports, if that is not its type.
    fn name(&self) -> Option<String> {
        None
    }

    /// More for the report, with its name there: values by class, say.
    fn details(&self, _totals: &Totals) -> Option<(String, Value)> {
        None
    }

    /// Whether it reads [`Totals::cross_entropy`] and not the model's outputs.
    fn reads_cross_entropy(&self) -> bool {
        false
    }
}

impl Family for dyn Metric {
    const NAME: &str = "metric";
}

/// Which values of a metric are better.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// As for an error.
    Lower,
    /// As for accuracy.
    Higher,
}

/// Some of a model's outputs, beside their targets.
pub struct Predictions<'a> {
    /// A row of `width` numbers for each example, pixel or token: logits, or values in the data's units.
    pub outputs: &'a [f32],
    /// The number of classes, labels or values.
    pub width: usize,
    /// What the outputs should have been.
    pub targets: Targets<'a>,
    /// For a regression, the same before they were rounded to `f32`. For other tasks they are empty.
    pub numbers: Numbers<'a>,
}

/// A regression's predictions and targets in the data's units, a row for each example.
#[derive(Clone, Copy, Default)]
pub struct Numbers<'a> {
    /// The predictions.
    pub outputs: &'a [f64],
    /// The true values.
    pub targets: &'a [f64],
    /// A typical value of each column, the same in every batch. Squares about it lose no digits to an offset.
    pub centres: &'a [f64],
}

impl Numbers<'_> {
    /// Each row of predictions with its row of true values.
    pub fn rows(&self) -> impl Iterator<Item = (&[f64], &[f64])> {
        let width = self.centres.len().max(1);
        self.outputs.chunks_exact(width).zip(self.targets.chunks_exact(width))
    }
}

/// What was to be predicted.
#[derive(Clone, Copy)]
pub enum Targets<'a> {
    /// A class for each row of outputs, or [`IGNORED`].
    Classes(&'a [u32]),
    /// A number for each output. For a set of labels it is 1 or 0.
    Values(&'a [f32]),
}

impl Predictions<'_> {
    /// Each row of logits with its class, unless that is ignored.
    pub fn labelled(&self) -> impl Iterator<Item = (&[f32], usize)> {
        let classes = if let Targets::Classes(classes) = self.targets { classes } else { &[] };
        let rows = self.outputs.chunks_exact(self.width).zip(classes);
        rows.filter(|(_, class)| **class != IGNORED).map(|(row, class)| (row, *class as usize))
    }

    /// Each row of outputs with its row of target values.
    pub fn valued(&self) -> impl Iterator<Item = (&[f32], &[f32])> {
        let values = if let Targets::Values(values) = self.targets { values } else { &[] };
        self.outputs.chunks_exact(self.width).zip(values.chunks_exact(self.width))
    }
}

/// The class with the largest logit; the first, if several are equal.
pub fn predicted_class(logits: &[f32]) -> usize {
    let mut best = (0, logits[0]);
    for (class, &logit) in logits.iter().enumerate().skip(1) {
        best = if logit > best.1 { (class, logit) } else { best };
    }
    best.0
}

/// What a metric remembers of some predictions.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Numbers that start at zero and are added up over batches.
    pub sums: Vec<f64>,
    /// Numbers that are kept one by one, for what sums cannot express.
    pub kept: Vec<f32>,
    /// The same, for numbers that need an `f64`.
    pub kept_exactly: Vec<f64>,
}

impl Tally {
    pub(crate) fn reset(&mut self, sums: usize) {
        self.sums.clear();
        self.sums.resize(sums, 0.0);
        self.kept.clear();
        self.kept_exactly.clear();
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, term)| *sum += term);
        self.kept.extend(&other.kept);
        self.kept_exactly.extend(&other.kept_exactly);
    }
}

/// All that is known about a whole set of predictions.
pub struct Totals<'a> {
    /// The metric's own tally.
    pub tally: &'a Tally,
    /// The kind of target, with its labels.
    pub target: &'a TargetKind,
    /// The classes that do not count.
    pub ignored: &'a [u32],
    /// The mean negative log-probability of the targets, for a metric that asks for it.
    pub cross_entropy: f64,
}

/// A metric's name in reports.
pub(crate) fn name_of(metric: &Part<dyn Metric>) -> String {
    metric.name().unwrap_or_else(|| metric.type_name().to_owned())
}

/// Refuses two metrics with other settings that would be reported under one name.
pub(crate) fn check_distinct(metrics: &[Part<dyn Metric>]) -> Result<()> {
    let settings = |metric| serde_json::to_value(metric).ok();
    for (index, metric) in metrics.iter().enumerate() {
        let name = name_of(metric);
        if metrics[..index].iter().any(|other| name_of(other) == name && settings(other) != settings(metric))
        {
            let error = engine_core::Error::new(format!("`{name}` is listed twice, with other settings"));
            return Err(metric.blame(error.hint("keep one, or score the other in an `eval` step of its own")));
        }
    }
    Ok(())
}

/// The names that [`defaults_for`] gives for one kind of target or another.
pub(crate) const DEFAULT_NAMES: [&str; 8] =
    ["accuracy", "f1", "rmse", "mae", "r2", "perplexity", "bits_per_token", "mean_iou"];

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Metric, accuracy::Accuracy>(|part| part);
    registry.part::<dyn Metric, accuracy::PixelAccuracy>(|part| part);
    registry.part::<dyn Metric, accuracy::TopK>(|part| part);
    registry.part::<dyn Metric, classes::Precision>(|part| part);
    registry.part::<dyn Metric, classes::Recall>(|part| part);
    registry.part::<dyn Metric, classes::F1>(|part| part);
    registry.part::<dyn Metric, classes::Dice>(|part| part);
    registry.part::<dyn Metric, classes::MeanIou>(|part| part);
    registry.part::<dyn Metric, confusion::ConfusionMatrix>(|part| part);
    registry.part::<dyn Metric, roc_auc::RocAuc>(|part| part);
    registry.part::<dyn Metric, regression::Rmse>(|part| part);
    registry.part::<dyn Metric, regression::Mae>(|part| part);
    registry.part::<dyn Metric, regression::R2>(|part| part);
    registry.part::<dyn Metric, language::Perplexity>(|part| part);
    registry.part::<dyn Metric, language::BitsPerToken>(|part| part);
}
