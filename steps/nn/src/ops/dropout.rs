//! Dropout.

use engine_kernels::dropout::{Mask, dropout};

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Rows, Shard, Value};

/// One layer's rate and stream of random numbers.
#[derive(Clone, Copy)]
pub struct Noise {
    /// The share that is dropped.
    pub rate: f32,
    /// Tells it from the other layers of its graph.
    pub stream: u64,
}

impl Noise {
    /// The mask of a shard.
    pub fn mask(self, shard: Shard) -> Mask {
        Mask { rate: self.rate, key: shard.noise.at(self.stream), first_example: shard.first_example }
    }

    /// The mask of a shard's tokens without their padding. A token's place in the update is not known, so
    /// each shard gets a stream of its own.
    pub fn packed_mask(self, shard: Shard) -> Mask {
        let mask = self.mask(shard);
        Mask { key: mask.key.at(mask.first_example as u64), first_example: 0, ..mask }
    }
}

#[derive(Clone, Copy)]
struct Dropout {
    noise: Noise,
    /// The numbers that share a key: an example's, or a token's where the padding is left out.
    unit: usize,
    packed: bool,
}

impl Operation for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Dropout(self.noise, self.unit))
    }

    fn run(&self, mut call: Call) {
        let ([input], [output]) = call.operands();
        let mask = if self.packed { self.noise.packed_mask(call.shard) } else { self.noise.mask(call.shard) };
        dropout(call.team, mask, input.len() / self.unit, input, output);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.apply_alike(*self, &[node.upstream]))])
    }

    fn rows(&self) -> Rows {
        Rows::Kept
    }
}

impl Graph {
    /// In training, zeroes each element with probability `rate` and scales the rest to keep the mean.
    /// The first axis of `x` is the examples.
    pub fn dropout(&mut self, x: Value, rate: f32) -> Result<Value> {
        let Some(noise) = self.noise(rate)? else { return Ok(x) };
        let examples = self.shape(x).first().copied().unwrap_or(1);
        let packed = self.packed_lengths.is_some();
        let unit = if packed { self.width(x) } else { self.len(x) / examples.max(1) };
        Ok(self.apply_alike(Dropout { noise, unit, packed }, &[x]))
    }

    /// A new stream, unless nothing is to be dropped here.
    pub(super) fn noise(&mut self, rate: f32) -> Result<Option<Noise>> {
        self.require((0.0..1.0).contains(&rate), || {
            format!("dropout must be at least 0 and below 1, not {rate:?}")
        })?;
        self.noise_streams += 1;
        Ok((rate > 0.0 && self.training()).then_some(Noise { rate, stream: self.noise_streams }))
    }
}
