//! One update's batches, cut into shards, as work for a back end.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use engine_backend::{Backend, Examples, Position, Run, Watcher, Work, sharding};
use engine_core::{Ranks, Result};
use engine_data::BatchShape;
use engine_nn::kernels::Team;
use engine_nn::{Key, Shard};
use smallvec::SmallVec;

use super::stage::Stage;
use crate::executor::{Executor, Job};
use crate::gathering;
use crate::labels::Labels;
use crate::scorer::Sums;

/// What is settled about an update before it is computed.
#[derive(Clone)]
pub struct Request {
    /// The updates before it.
    pub number: u64,
    /// The position of its stage.
    pub stage: usize,
    pub batches: Range<u64>,
    pub key: Key,
    pub loss_scale: f64,
    /// What the learning rates are multiplied by.
    pub rate_factor: f64,
}

/// An update's labels, and its sums once they are collected. Its memory is used again by a later one.
#[derive(Default)]
pub struct Update {
    pub batches: Vec<BatchCut>,
    examples: usize,
    /// What the sum of each loss is multiplied by.
    factors: SmallVec<[f32; 4]>,
    shard_sums: Vec<Mutex<Sums>>,
    pub sums: Sums,
}

/// A batch, and how it is cut.
#[derive(Default)]
pub struct BatchCut {
    number: u64,
    pub rows: usize,
    length: usize,
    /// With the loader's own padding, and none for the back end.
    pub tokens: usize,
    shards: usize,
    /// The examples before it in the update.
    offset: usize,
    labels: Labels,
}

impl Update {
    /// Reads the labels, counts the denominators, and has the programs for the shards compiled.
    pub fn load(
        &mut self,
        request: &Request,
        stage: &Stage,
        executor: &mut Executor,
        backend: &mut dyn Backend,
    ) -> Result<()> {
        let (scorer, loader) = (stage.programs.scorer, &*stage.set.loader);
        scorer.reset(&mut self.sums);
        self.batches.resize_with((request.batches.end - request.batches.start) as usize, BatchCut::default);
        self.examples = 0;
        for (number, batch) in request.batches.clone().zip(&mut self.batches) {
            let own = loader.shape(number);
            let shape @ BatchShape { rows, length } = executor.shape(backend, loader, own)?;
            let shards = stage.shards_for(rows);
            for rows in [rows / shards, rows.div_ceil(shards)] {
                executor.prepare(backend, BatchShape { rows, length })?;
            }
            (batch.number, batch.rows, batch.length, batch.shards, batch.offset) =
                (number, rows, length, shards, self.examples);
            batch.tokens = rows * own.length;
            batch.labels.load(scorer, loader, number, shape);
            scorer.count(&batch.labels, &mut self.sums);
            self.examples += rows;
        }
        let (scale, losses) =
            (stage.set.entry.loss_weight * request.loss_scale, scorer.losses().iter().enumerate());
        self.factors = losses
            .map(|(index, term)| (scale * term.loss.weight() * self.sums.reciprocal(index)) as f32)
            .collect();
        self.shard_sums
            .resize_with(self.batches.iter().map(|batch| batch.shards).max().unwrap_or(1), Mutex::default);
        self.shard_sums.iter_mut().for_each(|sums| scorer.reset(sums.get_mut().expect(POISON)));
        Ok(())
    }

    /// Adds up the shards' sums, those of the other ranks too, once they have been collected.
    pub fn add_up(&mut self, ranks: &Ranks) -> Result<()> {
        let mut all = SmallVec::<[_; 8]>::from_iter(
            self.shard_sums.iter_mut().map(|sums| sums.get_mut().expect(POISON)),
        );
        gathering::gather(ranks, "update", &mut all)?;
        all.iter().for_each(|sums| self.sums.absorb(sums));
        Ok(())
    }
}

const POISON: &str = "a panic in a shard ends the step";

/// An update, joined to what computes it.
pub struct Shards<'a> {
    pub update: &'a Update,
    pub request: &'a Request,
    pub stage: &'a Stage<'a>,
    pub executor: &'a Executor<'a>,
    /// Whether its examples will come again.
    pub repeats: bool,
    pub watcher: Option<&'a dyn Watcher>,
}

impl Shards<'_> {
    fn job(&self, at: Position) -> Job<'_> {
        let BatchCut { number, rows, length, shards, .. } = self.update.batches[at.batch];
        Job {
            loader: &*self.stage.set.loader,
            batch: number,
            rows: sharding::rows(rows, shards, at.shard),
            length,
        }
    }

    fn sums(&self, at: Position) -> MutexGuard<'_, Sums> {
        self.update.shard_sums[at.shard].lock().expect(POISON)
    }
}

impl Work for Shards<'_> {
    fn shards(&self) -> usize {
        self.update.shard_sums.len()
    }

    fn batches(&self) -> usize {
        self.update.batches.len()
    }

    fn run(&self, at: Position) -> Option<Run> {
        let batch = &self.update.batches[at.batch];
        let job = (at.shard < batch.shards).then(|| self.job(at))?;
        let (first_example, share) =
            (batch.offset + job.rows.start, job.rows.len() as f32 / self.update.examples as f32);
        Some(Run {
            executable: self.executor.executable(&job),
            shard: Shard { key: self.request.key, first_example, share },
        })
    }

    fn fill(&self, at: Position, inputs: &mut [f32], team: &Team, has_examples: bool) {
        let labels = (&self.update.batches[at.batch].labels, &self.update.factors[..]);
        self.executor.fill(&self.job(at), labels, inputs, (!has_examples).then_some(team));
    }

    fn take(&self, at: Position, outputs: &[&[f32]]) {
        self.executor.absorb(
            outputs,
            &self.update.batches[at.batch].labels,
            self.job(at).rows,
            &mut self.sums(at),
        );
    }

    fn repeats(&self) -> Option<usize> {
        self.repeats.then_some(self.request.stage)
    }

    fn examples(&self, at: Position) -> Option<Examples> {
        self.repeats.then(|| self.executor.examples(&self.job(at))).flatten()
    }

    fn watcher(&self) -> Option<&dyn Watcher> {
        self.watcher
    }
}
