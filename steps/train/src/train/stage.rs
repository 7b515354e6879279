//! One dataset with one set of parameters frozen: its programs, and how its batches are cut into shards.

use std::collections::BTreeSet;

use engine_backend::sharding;
use engine_core::machine::MemoryUse;
use engine_core::{Error, Result};
use engine_data::BatchShape;
use engine_nn::Role;

use super::setup::{Setup, TrainingSet};
use crate::executor::{Programs, Training, activations};
use crate::inference::largest_shape;
use crate::scorer::{Scorer, Sums};

const CURE: &str = "use smaller inputs or layers";

pub struct Stage<'a> {
    pub set: &'a TrainingSet<'a>,
    pub programs: Programs<'a>,
    /// The largest batch.
    pub largest: BatchShape,
    pub shards: usize,
    pub least_examples: usize,
    /// The positions of the parameters that get a gradient or a statistic.
    pub updated: Vec<usize>,
    /// What a replica needs for a shard of the largest batch.
    pub memory: MemoryUse,
}

impl<'a> Stage<'a> {
    pub fn new(
        setup: &'a Setup,
        set: &'a TrainingSet,
        scorer: &'a Scorer,
        frozen: &BTreeSet<String>,
    ) -> Result<Self> {
        let (Setup { network, config, .. }, loader) = (setup, &*set.loader);
        let training = Training { frozen: frozen.clone(), mixes: loader.mixes() };
        let (programs, largest) = (
            Programs { network, scorer, precision: config.precision, training: Some(training) },
            largest_shape(loader),
        );
        // Most batches of text are shorter than the longest.
        let typical = programs.forward(loader.shape(0))?.graph;
        let least_examples = sharding::least_examples(&typical);
        let mixes_examples = network.architecture.mixes_examples()
            || scorer.losses().iter().any(|term| term.loss.mixes_examples());
        let shards = match config.shards.given() {
            Some(given) => sharding::usable_shards(least_examples, given.get(), largest.rows),
            None if config.device.is_cpu() && !mixes_examples => {
                sharding::default_shards(&typical, largest.rows)
            }
            None => 1,
        };
        let plan = programs.plan(BatchShape { rows: largest.rows.div_ceil(shards), ..largest })?;
        if !plan.updated().iter().any(|&index| network.parameters[index].role == Role::Learned) {
            return Err(Error::new("no parameter is left to train").at(if frozen.is_empty() {
                "model"
            } else {
                "freeze"
            }));
        }
        let (updated, memory) = (plan.updated().to_vec(), activations(&plan, CURE));
        Ok(Self { set, programs, largest, shards, least_examples, updated, memory })
    }

    /// The shards of a batch of this many rows.
    pub fn shards_for(&self, rows: usize) -> usize {
        sharding::usable_shards(self.least_examples, self.shards, rows)
    }

    /// What a replica would need if a batch had this many rows.
    pub fn memory_for(&self, rows: usize) -> Result<MemoryUse> {
        let shape = BatchShape { rows: rows.div_ceil(self.shards_for(rows)), ..self.largest };
        Ok(activations(&self.programs.plan(shape)?, CURE))
    }

    /// An update's loss, with the dataset's weight.
    pub fn loss(&self, sums: &Sums) -> f64 {
        self.set.entry.loss_weight * self.programs.scorer.loss(sums)
    }
}
