//! The first half of an update: batches are cut into shards, and replicas compute their gradients.

use std::collections::BTreeSet;
use std::ops::Range;

use engine_core::machine::MemoryUse;
use engine_core::{Error, Result};
use engine_data::{BatchShape, Loader};
use engine_nn::kernels::replicas::Chunks;
use engine_nn::{Graph, Key, Mode, Precision, Role, Shard, sharding};
use smallvec::SmallVec;

use super::setup::{Setup, Source};
use crate::executor::{Executor, Job, Watcher};
use crate::gathering;
use crate::inference::largest_shape;
use crate::labels::Labels;
use crate::machine::Machine;
use crate::task::{Sums, Task, Term};

/// Differentiates one dataset's batches, with one set of parameters frozen.
pub struct Differentiator<'a> {
    pub task: &'a Task<'a>,
    pub(super) loader: &'a dyn Loader,
    loss_weight: f64,
    pub executor: Executor<'a>,
    /// The forward pass of a whole batch, which tells how far a batch can be cut.
    pub graph: Graph,
    /// The largest batch.
    pub largest: BatchShape,
    pub shards: usize,
    /// The positions of the parameters that get a gradient or a statistic.
    pub updated: Vec<usize>,
    pub chunks: Chunks,
    flat_len: usize,
    pub(super) batches: Vec<Batch>,
    pub(super) shard_sums: Vec<Sums>,
    /// The sums of the last update.
    pub sums: Sums,
}

#[derive(Default)]
pub struct Batch {
    number: u64,
    pub rows: usize,
    pub length: usize,
    pub shards: usize,
    /// The examples before it in the update.
    offset: usize,
    pub labels: Labels,
}

/// What one update's gradient is taken of.
pub struct Request {
    pub batches: Range<u64>,
    pub noise: Key,
    pub loss_scale: f64,
}

/// What the shards of one update have in common.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub weights: &'a [f32],
    pub loader: &'a dyn Loader,
    pub factors: &'a [f32],
    pub noise: Key,
    pub examples: usize,
    pub watcher: Option<&'a dyn Watcher>,
}

impl<'a> Update<'a> {
    /// A shard of a batch. A short batch may have fewer shards than the others of its update.
    pub fn job(&self, batch: &'a Batch, number: usize) -> Option<Job<'a>> {
        let (Self { weights, loader, factors, noise, .. }, watcher) =
            (*self, self.watcher.map(|it| (it, number)));
        let Batch { number: batch, rows, length, shards, offset, ref labels } = *batch;
        let rows = (number < shards).then(|| sharding::rows(rows, shards, number))?;
        let shard = Shard {
            noise,
            first_example: offset + rows.start,
            share: rows.len() as f32 / self.examples as f32,
        };
        Some(Job { weights, loader, batch, rows, length, labels, factors, shard, watcher })
    }
}

impl<'a> Differentiator<'a> {
    pub fn new(
        setup: &'a Setup,
        source: &'a Source,
        task: &'a Task,
        frozen: &BTreeSet<String>,
    ) -> Result<Self> {
        let (network, loader) = (&setup.network, &*source.loader);
        let is_on_cpu = setup.recipe.device.is_cpu();
        let precision = if is_on_cpu { setup.recipe.precision } else { Precision::F32 };
        let mode = Mode { frozen: frozen.clone(), precision, ..Mode::training() };
        let largest = largest_shape(loader);
        let graph = network.forward(source.head, largest, mode.clone())?.graph;
        // Most batches of text are shorter than the longest.
        let typical = || network.forward(source.head, loader.shape(0), mode.clone());
        let shards = match setup.recipe.shards.given() {
            Some(given) => sharding::usable_shards(&graph, given.get(), largest.rows),
            None if is_on_cpu => sharding::default_shards(&typical()?.graph, largest.rows),
            None => 1,
        };

        let mut executor = Executor::new(network, task, mode, loader.mixes());
        executor.gpu_precision = setup.recipe.precision;
        let shard_shape = BatchShape { rows: largest.rows.div_ceil(shards), ..largest };
        executor.prepare(shard_shape)?;
        let updated = executor.updated(shard_shape).to_vec();
        if !updated.iter().any(|&index| network.parameters[index].role == Role::Learned) {
            let field = if frozen.is_empty() { "model" } else { "freeze" };
            return Err(Error::new("no parameter is left to train").at(field));
        }
        let chunks = Chunks::new(updated.iter().map(|&at| (at, network.parameters[at].range.clone())));
        Ok(Self {
            task,
            loader,
            loss_weight: source.entry.loss_weight,
            executor,
            graph,
            largest,
            shards,
            chunks,
            updated,
            flat_len: network.parameters.flat_len(),
            batches: Vec::new(),
            shard_sums: Vec::new(),
            sums: Sums::default(),
        })
    }

    /// What a replica needs if a batch has this many rows.
    pub fn memory(&mut self, rows: usize) -> Result<MemoryUse> {
        let shape = BatchShape {
            rows: rows.div_ceil(sharding::usable_shards(&self.graph, self.shards, rows)),
            ..self.largest
        };
        self.executor.prepare(shape)?;
        let cure = "use smaller inputs or layers";
        Ok(MemoryUse::new(self.executor.activations(shape), self.executor.memory(shape), cure))
    }

    /// The last update's loss, with the task's weight.
    pub fn loss(&self) -> f64 {
        self.loss_weight * self.task.loss(&self.sums)
    }

    /// Leaves the gradient with the machine's replicas, for the sweeps that follow.
    pub fn run(
        &mut self,
        machine: &mut Machine,
        weights: &[f32],
        request: &Request,
        watcher: Option<&dyn Watcher>,
    ) -> Result<()> {
        if let Some(gpus) = &mut machine.gpus {
            let (_, pending) = self.start(gpus, request, watcher)?;
            return self.finish(gpus, pending);
        }
        let examples = self.load(request.batches.clone())?;
        let (factors, loader) = (&self.factors(request), self.loader);
        let update = Update { weights, loader, factors, noise: request.noise, examples, watcher };
        self.reset_shards();
        let Self { executor, batches, shard_sums, chunks, .. } = self;
        let compute = |device: &mut _, shard, batch: usize, gradient: &mut [f32], sums: &mut _| match update
            .job(&batches[batch], shard)
        {
            Some(job) => executor.run(device, &job, gradient, sums),
            None => gradient.fill(0.0),
        };
        machine.replicas.differentiate((chunks, self.flat_len), batches.len(), shard_sums, compute);
        gathering::gather(&machine.replicas.slices, "update", shard_sums)?;
        machine.replicas.exchange(chunks, shard_sums.len());
        self.shard_sums.iter().for_each(|sums| self.sums.absorb(sums));
        Ok(())
    }

    /// What the sum of each loss of the loaded update is multiplied by.
    pub(super) fn factors(&self, request: &Request) -> SmallVec<[f32; 4]> {
        let scale = self.loss_weight * request.loss_scale;
        let factor = |(index, term): (usize, &Term)| scale * term.loss.weight() * self.sums.reciprocal(index);
        self.task.losses().iter().enumerate().map(|term| factor(term) as f32).collect()
    }

    /// Makes empty sums for each shard of the loaded update.
    pub(super) fn reset_shards(&mut self) {
        self.shard_sums
            .resize_with(self.batches.iter().map(|batch| batch.shards).max().unwrap_or(1), Sums::default);
        self.shard_sums.iter_mut().for_each(|sums| self.task.reset(sums));
    }

    /// Reads the labels, counts the denominators and plans the shards. Returns the number of examples.
    pub(super) fn load(&mut self, numbers: Range<u64>) -> Result<usize> {
        self.task.reset(&mut self.sums);
        self.batches.resize_with((numbers.end - numbers.start) as usize, Batch::default);
        let mut examples = 0;
        for (number, batch) in numbers.zip(&mut self.batches) {
            let shape @ BatchShape { rows, length } = self.loader.shape(number);
            let shards = sharding::usable_shards(&self.graph, self.shards, rows);
            for rows in [rows / shards, rows.div_ceil(shards)] {
                self.executor.prepare(BatchShape { rows, length })?;
            }
            (batch.number, batch.rows, batch.length, batch.shards, batch.offset) =
                (number, rows, length, shards, examples);
            batch.labels.load(self.task, self.loader, number, shape);
            self.task.count(&batch.labels, &mut self.sums);
            examples += rows;
        }
        Ok(examples)
    }
}
