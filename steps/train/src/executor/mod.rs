//! What training and inference ask of a device: a shard goes in, and a gradient and sums come out.

mod cpu;

use std::ops::Range;

use engine_core::Result;
use engine_data::{BatchShape, Loader};
use engine_nn::kernels::replicas::Device;
use engine_nn::{Arena, Executed, Shard};

pub use self::cpu::CpuExecutor;
use crate::labels::Labels;
use crate::task::Sums;

/// Runs one task of a network, in training or in evaluation.
pub trait Executor: Send + Sync {
    /// Gets ready for shards of this shape. It is cheap for a shape that was seen before.
    fn prepare(&mut self, shape: BatchShape) -> Result<()>;

    /// The bytes that a replica needs for a prepared shape, beyond weights and gradients.
    fn memory(&self, shape: BatchShape) -> usize;

    /// Lets it keep up to `bytes` of what frozen layers made of examples that will come again.
    fn remember_up_to(&mut self, bytes: usize);

    /// The positions of the parameters that get a gradient from a prepared shape.
    fn updated(&self, shape: BatchShape) -> &[usize];

    /// Computes a shard of a prepared shape and adds to `sums`. In training it also writes `gradient`,
    /// which is laid out like the weights.
    fn run(&self, device: &mut Device<Arena>, job: &Job, gradient: &mut [f32], sums: &mut Sums);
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
