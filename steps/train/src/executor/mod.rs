//! What training and inference ask of a device: a shard goes in, and a gradient and sums come out.

mod cpu;
mod gpu;
mod program;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use engine_core::Result;
use engine_data::{BatchShape, Loader};
use engine_nn::{Executed, Memo, Mode, Precision, Shard};

pub use self::gpu::Started;
use self::program::Program;
use crate::Network;
use crate::gpu::Loaded;
use crate::labels::Labels;
use crate::task::{Sums, Task};

/// Each shape has tables of its own: a full shard's, a shorter one's, and that of an epoch's last batch.
const USUAL_SHAPES: usize = 3;

/// Runs one task of a network, in training or in evaluation. It keeps a plan for each shape of shard.
pub struct Executor<'a> {
    pub network: &'a Network,
    task: &'a Task<'a>,
    mode: Mode,
    /// Whether examples have a second class.
    mixes: bool,
    programs: BTreeMap<BatchShape, Program<'a>>,
    memo: Option<Arc<Memo>>,
    /// A GPU rounds within its products, so its graphs are built in `f32`.
    pub gpu_precision: Precision,
    /// By shape and replica.
    loaded: BTreeMap<(BatchShape, usize), Loaded>,
}

impl<'a> Executor<'a> {
    pub fn new(network: &'a Network, task: &'a Task, mode: Mode, mixes: bool) -> Self {
        let (programs, loaded, gpu_precision) = Default::default();
        Self { network, task, mode, mixes, programs, memo: None, gpu_precision, loaded }
    }

    /// Gets ready for shards of this shape. It is cheap for a shape that was seen before.
    pub fn prepare(&mut self, shape: BatchShape) -> Result<()> {
        if !self.programs.contains_key(&shape) {
            let mut program = self.compile(shape)?;
            self.memo.iter().for_each(|memo| program.plan.remember_in(memo.clone()));
            self.programs.insert(shape, program);
        }
        Ok(())
    }

    /// The bytes that a replica needs for a prepared shape, beyond weights and gradients.
    pub fn memory(&self, shape: BatchShape) -> usize {
        let plan = &self.programs[&shape].plan;
        plan.memory().saturating_add(plan.table_bytes().saturating_mul(USUAL_SHAPES))
    }

    /// What takes that memory, in words.
    pub fn activations(&self, shape: BatchShape) -> String {
        match self.programs[&shape].plan.largest_value() {
            Some(("", shape)) => {
                format!("the activations of a batch, of which the largest has the shape {shape:?}")
            }
            Some((layer, shape)) => {
                format!("the activations of a batch, of which the largest is {shape:?} in layer `{layer}`")
            }
            None => "the inputs of a batch".to_owned(),
        }
    }

    /// The positions of the parameters that get a gradient from a prepared shape.
    pub fn updated(&self, shape: BatchShape) -> &[usize] {
        self.programs[&shape].plan.updated()
    }

    /// Adds a program's results for some rows to `sums`.
    fn absorb<'b>(
        &self,
        mut results: impl Iterator<Item = &'b [f32]>,
        labels: &Labels,
        rows: Range<usize>,
        sums: &mut Sums,
    ) {
        sums.examples += rows.len() as u64;
        sums.losses.iter_mut().zip(&mut results).for_each(|(sum, terms)| *sum += total(terms));
        match results.next() {
            Some(outputs) if self.task.terms.is_empty() => outputs.clone_into(&mut sums.outputs),
            Some(outputs) => self.task.tally(outputs, labels, rows, sums),
            None => {}
        }
    }
}

/// A sum in double precision, on several chains so that the additions overlap.
fn total(terms: &[f32]) -> f64 {
    let (groups, rest) = terms.as_chunks::<8>();
    let mut chains = [0.0; 8];
    for group in groups {
        chains.iter_mut().zip(group).for_each(|(chain, &term)| *chain += f64::from(term));
    }
    chains.into_iter().chain(rest.iter().map(|&term| term.into())).sum()
}

/// Is told of each operation that a shard has run.
pub trait Watcher: Sync {
    fn see(&self, shard: usize, executed: Executed);
}

/// Some rows of one batch, with all that is needed to compute them.
pub struct Job<'a> {
    pub weights: &'a [f32],
    pub loader: &'a dyn Loader,
    pub batch: u64,
    pub rows: Range<usize>,
    /// The length to which the batch's tokens are padded.
    pub length: usize,
    /// The labels of the whole batch.
    pub labels: &'a Labels,
    /// In training, what the sum of each loss is multiplied by before it is differentiated.
    pub factors: &'a [f32],
    pub shard: Shard,
    /// Who is to be told of each operation, and the shard's number.
    pub watcher: Option<(&'a dyn Watcher, usize)>,
}

impl Job<'_> {
    pub fn shape(&self) -> BatchShape {
        BatchShape { rows: self.rows.len(), length: self.length }
    }
}
