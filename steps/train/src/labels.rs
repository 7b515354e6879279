//! One batch's targets in memory.

use std::ops::Range;

use engine_data::{BatchShape, IGNORED, Loader, TargetKind};
use engine_nn::DType;

use crate::loss::Denominator;
use crate::metric::Targets;
use crate::scorer::Scorer;
use crate::task::{Batch, Examples};

/// The targets of a whole batch. They are read before any shard runs, because each loss is divided by
/// what it counts in the whole update.
#[derive(Default)]
pub struct Labels {
    /// The numbers that each example has.
    per_example: usize,
    examples: usize,
    classes: Vec<u32>,
    values: Vec<f32>,
    /// A regression's targets in the data's units, if a metric reads them.
    exact: Vec<f64>,
    /// Under mixup, each example's second class and the weight of its first.
    second: Vec<u32>,
    weights: Vec<f32>,
}

impl Labels {
    /// Reads a batch's targets, with [`IGNORED`] in place of the classes that a loss ignores.
    pub fn load(&mut self, scorer: &Scorer, loader: &dyn Loader, batch: u64, shape: BatchShape) {
        let (Scorer { head, ignored, .. }, target) = (scorer, &scorer.head.signature.target);
        let (rows, len) = (shape.rows, target.shape(shape).product());
        (self.examples, self.per_example) = (rows, len / rows);
        let (classes, values) = if target.has_classes() { (len, 0) } else { (0, len) };
        let mixed = if loader.mixes() { rows } else { 0 };
        self.classes.resize(classes, 0);
        self.values.resize(values, 0.0);
        self.second.resize(mixed, 0);
        self.weights.resize(mixed, 0.0);

        let mut tensors = Batch::default();
        match target.has_classes() {
            true => tensors.add(Batch::TARGET, DType::I32, bytemuck::cast_slice_mut(&mut self.classes)),
            false => tensors.add(Batch::TARGET, DType::F32, &mut self.values),
        }
        let examples =
            Examples { loader, data: &head.data, batch, rows: 0..rows, length: shape.length, team: None };
        head.task.fill_target(&examples, &mut tensors);
        drop(tensors);
        if matches!(target, TargetKind::Values { .. }) && !scorer.metrics.is_empty() {
            self.exact.resize(len, 0.0);
            if !head.task.is_plain() || !loader.fill_exact_values(batch, 0..rows, &mut self.exact) {
                self.exact.clear();
                self.exact.extend(head.unscaled(&self.values));
            }
        }
        if loader.mixes() {
            loader.fill_mix(batch, 0..rows, &mut self.second, &mut self.weights);
        }
        for ignored in ignored {
            let all = self.classes.iter_mut().chain(&mut self.second);
            all.filter(|class| *class == ignored).for_each(|class| *class = IGNORED);
        }
    }

    /// The targets of some examples. Under mixup these are the first classes.
    pub fn targets(&self, rows: Range<usize>) -> Targets<'_> {
        let range = rows.start * self.per_example..rows.end * self.per_example;
        if self.values.is_empty() {
            Targets::Classes(&self.classes[range])
        } else {
            Targets::Values(&self.values[range])
        }
    }

    /// A regression's targets for some examples, in the data's units.
    pub fn exact(&self, rows: Range<usize>) -> &[f64] {
        &self.exact[rows.start * self.per_example..rows.end * self.per_example]
    }

    /// The second class of some examples, and the weight of their first.
    pub fn mix(&self, rows: Range<usize>) -> (&[u32], &[f32]) {
        (&self.second[rows.clone()], &self.weights[rows])
    }

    /// This batch's part of a loss's denominator.
    pub fn count(&self, denominator: &Denominator) -> f64 {
        match denominator {
            Denominator::Examples => self.examples as f64,
            Denominator::Targets if !self.values.is_empty() => self.values.len() as f64,
            Denominator::Targets if self.second.is_empty() => {
                self.classes.iter().filter(|&&class| class != IGNORED).count() as f64
            }
            Denominator::Targets => self.weigh(|class| f64::from(class != IGNORED)),
            Denominator::ClassWeights(weights) => {
                self.weigh(|class| weights.get(class as usize).map_or(0.0, |&weight| weight.into()))
            }
        }
    }

    fn weigh(&self, weight: impl Fn(u32) -> f64) -> f64 {
        if self.second.is_empty() {
            return self.classes.iter().map(|&class| weight(class)).sum();
        }
        let mixed =
            self.classes.iter().zip(&self.second).zip(self.weights.iter().map(|&share| f64::from(share)));
        mixed.map(|((&first, &second), share)| share * weight(first) + (1.0 - share) * weight(second)).sum()
    }
}
