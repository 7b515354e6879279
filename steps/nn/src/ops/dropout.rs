//! Dropout.

use engine_kernels::dropout::{Mask, dropout};

use crate::{Backward, Call, Gradients, Graph, Operation, Result, Rows, Shard, Value};

/// One layer's rate and stream of random numbers.
#[derive(Clone, Copy)]
pub(super) struct Noise {
    rate: f32,
    stream: u64,
}

impl Noise {
    pub fn mask(self, shard: Shard) -> Mask {
        Mask { rate: self.rate, key: shard.noise.at(self.stream), first_example: shard.first_example }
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

    fn run(&self, mut call: Call) {
        let ([input], [output]) = call.operands();
        let mut mask = self.noise.mask(call.shard);
        if self.packed {
            // A token's place in the update is not known here, so each shard gets a stream of its own.
            mask = Mask { key: mask.key.at(mask.first_example as u64), first_example: 0, ..mask };
        }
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
            format!("dropout must be at least 0 and below 1, not {rate}")
        })?;
        self.noise_streams += 1;
        Ok((rate > 0.0 && self.training()).then_some(Noise { rate, stream: self.noise_streams }))
    }
}
