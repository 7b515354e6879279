//! Which dataset, and which of its batches, each update takes.

use std::ops::Range;

use engine_core::{Error, Result};
use engine_nn::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::setup::Setup;

/// How each update picks one of several datasets.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mix {
    /// An epoch has each dataset once, in a random order of updates.
    #[default]
    Size,
    /// At random, in proportion to each task's `weight`.
    Weight,
    /// One after another.
    Turns,
}

pub struct Mixture {
    mix: Mix,
    key: Key,
    streams: Vec<Stream>,
    grad_accum: u64,
    /// The updates that all datasets take to pass once, unless one is endless.
    pub per_epoch: Option<u64>,
}

struct Stream {
    weight: f64,
    /// The batches and the updates in one pass, unless it is endless.
    pass: Option<(u64, u64)>,
}

impl Mixture {
    pub fn new(setup: &Setup) -> Result<Self> {
        let (config, grad_accum) = (setup.config, u64::from(setup.config.grad_accum.get()));
        let streams = setup.sources.iter().map(|source| Stream {
            weight: source.entry.weight,
            pass: source.loader.batches_per_epoch().map(|batches| (batches, batches.div_ceil(grad_accum))),
        });
        let streams: Vec<Stream> = streams.collect();
        let per_epoch: Option<u64> =
            streams.iter().map(|stream| stream.pass.map(|(_, updates)| updates)).sum();
        if per_epoch.is_none() && streams.len() > 1 && config.mix == Mix::Size {
            return Err(Error::new("an endless stream has no size to mix by")
                .hint("use `weight` or `turns`")
                .at("mix"));
        }
        Ok(Self { mix: config.mix, key: Key::new(config.seed).named("mix"), streams, grad_accum, per_epoch })
    }

    /// The dataset and the batches of the next update, given how many updates each dataset has had.
    pub fn next(&self, taken: &[u64]) -> (usize, Range<u64>) {
        let source = if self.streams.len() == 1 { 0 } else { self.pick(taken) };
        let update = taken[source];
        let Some((batches, updates)) = self.streams[source].pass else {
            return (source, update * self.grad_accum..(update + 1) * self.grad_accum);
        };
        // An update never reaches into the next pass, so the last of a pass may be short.
        let (pass_start, first) = (update / updates * batches, update % updates * self.grad_accum);
        (source, pass_start + first..pass_start + batches.min(first + self.grad_accum))
    }

    fn pick(&self, taken: &[u64]) -> usize {
        let update: u64 = taken.iter().sum();
        let chance = |(stream, &taken): (&Stream, &u64)| match (self.mix, stream.pass.zip(self.per_epoch)) {
            (Mix::Size, Some(((_, updates), per_epoch))) => {
                ((update / per_epoch + 1) * updates - taken) as f64
            }
            _ => stream.weight,
        };
        if self.mix == Mix::Turns {
            return (update % self.streams.len() as u64) as usize;
        }
        let chances = || self.streams.iter().zip(taken).map(chance);
        let (drawn, mut reached) = (f64::from(self.key.uniform(update)) * chances().sum::<f64>(), 0.0);
        let picked = chances().position(|chance| {
            reached += chance;
            drawn < reached
        });
        picked.expect("the draw is below the sum")
    }
}
