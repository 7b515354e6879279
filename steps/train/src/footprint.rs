//! The memory that running a network over a split takes, beyond its weights.

use engine_core::machine::MemoryUse;
use engine_data::{BatchShape, TargetKind};

use crate::scorer::{Measure, Scorer};

/// Replicas wait for each other once in this many batches each.
const MOST_BATCHES_PER_TURN: usize = 8;
/// Turns are shorter where their results would take more than this on each replica.
const MOST_BYTES_PER_TURN: usize = 32 << 20;
/// An output is also written as text, into a buffer that grows.
const BYTES_PER_PREDICTED_NUMBER: usize = 32;

/// What scoring or predicting takes.
#[derive(Clone)]
pub struct Footprint {
    /// On each replica: a batch's activations, and the results of one turn.
    pub replica: MemoryUse,
    /// What each metric gathers over the whole split.
    pub metrics: Vec<MemoryUse>,
}

impl Footprint {
    /// All that it takes with this many replicas.
    pub fn uses(&self, replicas: usize) -> Vec<MemoryUse> {
        let bytes = self.replica.bytes.saturating_mul(replicas as u64);
        self.metrics.iter().cloned().chain([MemoryUse { bytes, ..self.replica.clone() }]).collect()
    }

    pub fn total(&self, replicas: usize) -> u64 {
        MemoryUse::total(&self.uses(replicas))
    }
}

impl Scorer<'_> {
    /// The batches of this shape that a replica computes in a turn, and the bytes of their results.
    pub fn turn(&self, shape: BatchShape) -> (usize, usize) {
        let (target, rows) = (&self.head.signature.target, self.output_rows(shape));
        let outputs = match target {
            _ if !self.terms.is_empty() => 0,
            TargetKind::Pixels { .. } => size_of::<f32>(),
            _ => BYTES_PER_PREDICTED_NUMBER,
        };
        let tallies = self.metrics.iter().map(|measure| self.tally_bytes(measure, rows));
        let each = tallies.fold(rows.saturating_mul(target.outputs() * outputs), usize::saturating_add);
        let batches = (MOST_BYTES_PER_TURN / each.max(1)).clamp(1, MOST_BATCHES_PER_TURN);
        (batches, batches.saturating_mul(each))
    }

    /// What each metric gathers over all of a split's examples, as one batch.
    pub fn metric_uses(&self, all: BatchShape) -> Vec<MemoryUse> {
        let (rows, outputs) = (self.output_rows(all), self.head.signature.target.outputs());
        let memory_use = |measure: &Measure| {
            let what = format!("the metric `{}`, on {rows} predictions of {outputs} outputs", measure.name);
            MemoryUse::new(
                what,
                self.tally_bytes(measure, rows),
                "leave that metric out, or score fewer examples",
            )
        };
        self.metrics.iter().map(memory_use).collect()
    }

    /// There is a row of outputs for each example, pixel or token.
    fn output_rows(&self, shape: BatchShape) -> usize {
        shape.rows.saturating_mul(match self.head.signature.target {
            TargetKind::Pixels { height, width, .. } => height * width,
            TargetKind::NextToken { .. } => shape.length,
            _ => 1,
        })
    }

    /// What is kept counts twice: its list grows by doubling.
    fn tally_bytes(&self, measure: &Measure, rows: usize) -> usize {
        let kept = measure.metric.kept_bytes(&self.head.signature.target).saturating_mul(rows);
        kept.saturating_mul(2).saturating_add(measure.sums * size_of::<f64>())
    }
}
