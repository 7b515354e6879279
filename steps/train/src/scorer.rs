//! A head with the losses and metrics that judge it, and the sums that they keep.

use std::ops::Range;

use engine_core::{Error, Part, Result};
use engine_data::TargetKind;
use serde_json::{Map, Value};

use crate::labels::Labels;
use crate::loss::{CrossEntropy, Denominator, Loss};
use crate::metric::{self, Direction, Metric, Numbers, Predictions, Tally, Targets, Totals};
use crate::{Head, Network};

/// What is computed from one head's outputs.
pub struct Scorer<'a> {
    /// The head's position in the network.
    pub position: usize,
    pub head: &'a Head,
    /// The losses, and after them perhaps a cross-entropy that only a metric reads.
    pub terms: Vec<Term>,
    losses: usize,
    /// The term that is a plain cross-entropy.
    cross_entropy: Option<usize>,
    pub metrics: Vec<Measure>,
    pub ignored: Vec<u32>,
}

pub struct Term {
    pub name: String,
    pub loss: Part<dyn Loss>,
    pub denominator: Denominator,
}

pub struct Measure {
    pub name: String,
    pub metric: Part<dyn Metric>,
    pub sums: usize,
}

/// What some examples add to a task's losses and metrics.
#[derive(Clone, Default)]
pub struct Sums {
    pub examples: u64,
    /// The examples, pixels or tokens that have a label. Only scoring counts them.
    pub targets: u64,
    /// Each term's sum.
    pub losses: Vec<f64>,
    /// What each term's sum is divided by.
    pub denominators: Vec<f64>,
    pub tallies: Vec<Tally>,
    /// The outputs of a prediction; for a regression's metrics, room for rounded numbers in the data's units.
    pub outputs: Vec<f32>,
    /// Room for those numbers before they are rounded.
    numbers: Vec<f64>,
}

impl<'a> Scorer<'a> {
    /// Checks that each loss and metric suits the head. With none of either, the task only predicts.
    pub fn new(
        network: &'a Network,
        position: usize,
        losses: &[Part<dyn Loss>],
        metrics: &[Part<dyn Metric>],
    ) -> Result<Self> {
        let head = &network.heads[position];
        let target = &head.signature.target;
        let is_plain = |loss: &Part<dyn Loss>| loss.downcast().is_some_and(CrossEntropy::is_plain);
        let mut all = losses.to_vec();
        if metrics.iter().any(|metric| metric.reads_cross_entropy()) && !losses.iter().any(is_plain) {
            all.push(Part::new(CrossEntropy::default(), |part| part));
        }

        let mut task = Self {
            position,
            head,
            terms: Vec::new(),
            losses: losses.len(),
            cross_entropy: all.iter().position(is_plain),
            metrics: Vec::new(),
            ignored: Vec::new(),
        };
        for metric in metrics {
            let name = metric::name_of(metric);
            let sums = metric
                .sums(target)
                .map_err(|error| metric.blame(error.context(format!("metric `{name}`"))))?;
            if task.metrics.iter().all(|earlier| earlier.name != name) {
                task.metrics.push(Measure { name, metric: metric.clone(), sums });
            }
        }
        for (index, loss) in all.iter().enumerate() {
            let kind = loss.type_name();
            let blame = |error: Error| loss.blame(error.context(format!("loss `{kind}`")));
            task.ignored.extend(loss.ignored(target).map_err(blame)?);
            let kind = loss.name().unwrap_or(kind);
            let repeated = losses.iter().filter(|it| it.name().unwrap_or(it.type_name()) == kind).count() > 1;
            let name = if repeated { format!("{kind}_{index}_loss") } else { format!("{kind}_loss") };
            task.terms.push(Term {
                name,
                loss: loss.clone(),
                denominator: loss.denominator(target).map_err(blame)?,
            });
        }
        Ok(task)
    }

    /// The terms that add up to the loss.
    pub fn losses(&self) -> &[Term] {
        &self.terms[..self.losses]
    }

    /// The terms that are reported apart from their sum: none if there is only one.
    pub fn parts(&self) -> &[Term] {
        if self.losses > 1 { self.losses() } else { &[] }
    }

    /// Whether the outputs are needed beyond the losses.
    pub fn reads_outputs(&self) -> bool {
        self.terms.is_empty() || self.metrics.iter().any(|measure| !measure.metric.reads_cross_entropy())
    }

    /// Empties `sums` and sizes them for this task.
    pub fn reset(&self, sums: &mut Sums) {
        (sums.examples, sums.targets) = (0, 0);
        for numbers in [&mut sums.losses, &mut sums.denominators] {
            numbers.clear();
            numbers.resize(self.terms.len(), 0.0);
        }
        sums.tallies.resize_with(self.metrics.len(), Tally::default);
        sums.tallies.iter_mut().zip(&self.metrics).for_each(|(tally, measure)| tally.reset(measure.sums));
    }

    /// Adds a whole batch's labels to the denominators.
    pub fn count(&self, labels: &Labels, sums: &mut Sums) {
        sums.denominators
            .iter_mut()
            .zip(&self.terms)
            .for_each(|(sum, term)| *sum += labels.count(&term.denominator));
    }

    /// Adds the outputs for some `rows` of a batch to the metrics' tallies.
    pub fn tally(&self, outputs: &[f32], labels: &Labels, rows: Range<usize>, sums: &mut Sums) {
        let target = &self.head.signature.target;
        let (width, targets) = (target.outputs(), labels.targets(rows.clone()));
        let mut predictions = Predictions { outputs, width, targets, numbers: Numbers::default() };
        if matches!(target, TargetKind::Values { .. }) && !self.metrics.is_empty() {
            sums.outputs.clear();
            sums.outputs.resize(width, 0.0);
            sums.numbers.clear();
            sums.numbers.extend(self.head.unscaled(&sums.outputs).chain(self.head.unscaled(outputs)));
            let ((centres, outputs), targets) = (sums.numbers.split_at(width), labels.exact(rows));
            predictions.numbers = Numbers { outputs, targets, centres };

            sums.outputs.clear();
            sums.outputs.extend(outputs.iter().chain(targets).map(|&number| number as f32));
            let (outputs, targets) = sums.outputs.split_at(outputs.len());
            (predictions.outputs, predictions.targets) = (outputs, Targets::Values(targets));
        }
        self.metrics
            .iter()
            .zip(&mut sums.tallies)
            .for_each(|(measure, tally)| measure.metric.add(&predictions, tally));
    }

    /// The weighted sum of the losses.
    pub fn loss(&self, sums: &Sums) -> f64 {
        self.losses().iter().enumerate().map(|(index, term)| term.loss.weight() * sums.mean(index)).sum()
    }

    /// The value of the metric at this position.
    pub fn value(&self, metric: usize, sums: &Sums) -> f64 {
        self.metrics[metric].metric.value(&self.totals(metric, sums))
    }

    /// The names of the single numbers in a report, each with its better direction.
    pub fn scores(&self) -> impl Iterator<Item = (&str, Direction)> {
        let losses = ["loss"].into_iter().chain(self.parts().iter().map(|term| term.name.as_str()));
        let metrics = self
            .metrics
            .iter()
            .filter_map(|measure| Some((measure.name.as_str(), measure.metric.direction()?)));
        losses.map(|name| (name, Direction::Lower)).chain(metrics)
    }

    /// Names and values for a whole set. What is not a number becomes `null`, and without a finite
    /// loss every score does, so that a broken model is never the best.
    pub fn report(&self, sums: &Sums) -> Map<String, Value> {
        let mut report = Map::from_iter([("count".to_owned(), sums.examples.into())]);
        if matches!(self.head.signature.target, TargetKind::NextToken { .. }) {
            report.insert("tokens".into(), sums.targets.into());
        }
        report.insert("loss".into(), self.loss(sums).into());
        report.extend(
            self.parts().iter().enumerate().map(|(index, term)| (term.name.clone(), sums.mean(index).into())),
        );
        for (index, Measure { name, metric, .. }) in self.metrics.iter().enumerate() {
            report.extend(metric.direction().map(|_| (name.clone(), self.value(index, sums).into())));
            report.extend(metric.details(&self.totals(index, sums)));
        }
        if sums.targets == 0 || !self.loss(sums).is_finite() {
            self.scores().for_each(|(name, _)| report[name] = Value::Null);
        }
        report
    }

    fn totals<'b>(&'b self, metric: usize, sums: &'b Sums) -> Totals<'b> {
        Totals {
            tally: &sums.tallies[metric],
            target: &self.head.signature.target,
            ignored: &self.ignored,
            cross_entropy: self.cross_entropy.map_or(f64::NAN, |term| sums.mean(term)),
        }
    }
}

impl Sums {
    /// Adds the sums of other examples of the same task.
    pub fn absorb(&mut self, other: &Self) {
        self.examples += other.examples;
        self.targets += other.targets;
        for (ours, theirs) in
            [(&mut self.losses, &other.losses), (&mut self.denominators, &other.denominators)]
        {
            ours.iter_mut().zip(theirs).for_each(|(sum, term)| *sum += term);
        }
        self.tallies.iter_mut().zip(&other.tallies).for_each(|(ours, theirs)| ours.absorb(theirs));
    }

    /// What a term's sum is multiplied by to give its mean. With nothing to predict, the loss is zero.
    pub fn reciprocal(&self, term: usize) -> f64 {
        if self.denominators[term] > 0.0 { 1.0 / self.denominators[term] } else { 0.0 }
    }

    /// A term's mean.
    pub fn mean(&self, term: usize) -> f64 {
        self.losses[term] * self.reciprocal(term)
    }
}
