//! What depends on which part of an update is being computed: random numbers, and the shard's share.

use engine_kernels::dropout::Mask;
use serde::{Deserialize, Serialize};

use crate::composites::packing::real_rows;
use crate::op::{Inferred, operands};
use crate::{DType, Definition, Graph, Key, Result, Type, Value, count};

/// Which part of an update a run computes.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    /// The update's random numbers, the same for all its shards.
    pub key: Key,
    /// The position of the shard's first example within the update.
    pub first_example: usize,
    /// Its share of the update's examples, by which batch statistics are weighted.
    pub share: f32,
}

impl Shard {
    /// All of an update, or an evaluation.
    pub fn whole(key: Key) -> Self {
        Self { key, first_example: 0, share: 1.0 }
    }
}

/// The shard's [share](Shard::share), as a scalar.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share;

impl Definition for Share {
    fn name(&self) -> &'static str {
        "share"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        operands(inputs).map(|[]| vec![Type::floats(&[])])
    }
}

/// One layer's random numbers. Each row of a tensor has a seed, which is hashed with the position in the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    /// Tells it from the others of its graph.
    pub number: u32,
    /// What a row is.
    pub per: Seeding,
}

/// What has a seed of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seeding {
    /// Each position of the first axis, by its place in the update.
    Example,
    /// Each row of `[examples, tokens, width]`, by its place among the shard's real tokens. The lengths are an input.
    Token,
    /// Each row of `[examples, heads, queries, keys]`.
    Query,
}

impl Stream {
    /// The dropout mask of a shard.
    pub fn mask(self, rate: f32, Shard { key, first_example, .. }: Shard) -> Mask {
        let key = key.at(self.number.into());
        match self.per {
            // A token's place in the update is not known, so each shard gets a stream of its own.
            Seeding::Token => Mask { rate, key: key.at(first_example as u64), first_example: 0 },
            _ => Mask { rate, key, first_example },
        }
    }

    /// The number of seeds for a tensor of this shape.
    pub fn rows(self, shape: &[usize]) -> usize {
        count(if self.per == Seeding::Example {
            &shape[..shape.len().min(1)]
        } else {
            &shape[..shape.len() - 1]
        })
    }

    /// Calls `visit` with the seed of each row in turn, padding included.
    pub fn seeds(self, shard: Shard, shape: &[usize], lengths: &[f32], mut visit: impl FnMut(u64)) {
        let (mask, mut first, mut lengths) = (self.mask(0.0, shard), 0, lengths.iter());
        for example in 0..shape.first().copied().unwrap_or(1) {
            match self.per {
                Seeding::Example => visit(mask.key_of(example).bits(0)),
                Seeding::Token => {
                    (first..first + shape[1]).for_each(|row| visit(mask.key_of(row).bits(0)));
                    first += real_rows(*lengths.next().expect("each example has a length"), shape[1]);
                }
                Seeding::Query => {
                    for key in (0..shape[1] as u64).map(|head| mask.key_of(example).at(head)) {
                        (0..shape[2] as u64).for_each(|query| visit(key.bits(query)));
                    }
                }
            }
        }
    }

    /// Checks that it suits a tensor of `shape`, with these further inputs.
    pub(crate) fn check(self, shape: &[usize], others: &[&Type]) -> std::result::Result<(), String> {
        let fits = match (self.per, shape, others) {
            (Seeding::Example, _, []) | (Seeding::Query, [_, _, _, _], []) => true,
            (Seeding::Token, [examples, _, _], [lengths]) => {
                lengths.require(DType::I32)?.shape == [*examples]
            }
            _ => false,
        };
        require!(
            fits,
            "a tensor of shape {shape:?} and {} other input(s) have no seed per {:?}",
            others.len(),
            self.per
        );
        Ok(())
    }
}

/// Numbers that are uniform from 0 to below 1, and a function of the shard alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Random {
    /// Which ones.
    pub stream: Stream,
    /// Their shape.
    pub shape: Vec<usize>,
}

impl Definition for Random {
    fn name(&self) -> &'static str {
        "random"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        self.stream.check(&self.shape, inputs).map(|()| vec![Type::floats(&self.shape)])
    }
}

impl Graph {
    /// Numbers that are uniform from 0 to below 1. The first axis is the examples, each of which gets the same
    /// numbers however the update is cut into shards.
    pub fn uniform(&mut self, shape: &[usize]) -> Result<Value> {
        let stream = self.stream(Seeding::Example);
        self.push(Random { stream, shape: shape.to_vec() }, &[])
    }

    pub(crate) fn stream(&mut self, per: Seeding) -> Stream {
        self.random_streams += 1;
        Stream { number: self.random_streams as u32, per }
    }
}
