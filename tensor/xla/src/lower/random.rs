//! The CPU's random numbers, bit for bit: [`Key`](engine_random::Key) and [`Stream::seeds`] on tensors.

use engine_ir::composites::dropout::Dropout;
use engine_ir::primitives::random::{Seeding, Stream};
use engine_kernels::dropout::{HASH_FACTORS, threshold};
use engine_random::{GOLDEN_GAMMA, MIX_FACTORS};

use super::index::cumulative_sum;
use crate::hlo::{Element, Tensor};

/// A [`Shard`](engine_ir::Shard) as scalars.
#[derive(Clone, Copy)]
pub struct ShardTensors<'m> {
    key: Tensor<'m>,
    first_example: Tensor<'m>,
    pub share: Tensor<'m>,
}

fn shifted(bits: Tensor, by: u8) -> Tensor {
    bits.binary("shift_right_logical", bits.like(by.into()))
}

fn wide(beside: Tensor, value: u64) -> Tensor {
    beside.module.constant(Element::U64.of(&[]), &value.to_le_bytes())
}

fn mix(bits: Tensor) -> Tensor {
    let bits = (bits ^ shifted(bits, 30)) * wide(bits, MIX_FACTORS[0]);
    let bits = (bits ^ shifted(bits, 27)) * wide(bits, MIX_FACTORS[1]);
    bits ^ shifted(bits, 31)
}

fn bits<'m>(key: Tensor<'m>, counter: Tensor<'m>) -> Tensor<'m> {
    mix(key + (counter.convert(Element::U64) + key.like(1.0)) * wide(key, GOLDEN_GAMMA))
}

fn at<'m>(key: Tensor<'m>, index: Tensor<'m>) -> Tensor<'m> {
    mix(!bits(key, index))
}

impl<'m> ShardTensors<'m> {
    pub const WORDS: usize = 4;

    pub fn encode(shard: engine_ir::Shard) -> [f32; ShardTensors::WORDS] {
        let key = shard.key.state();
        [key as u32, (key >> 32) as u32, shard.first_example as u32, shard.share.to_bits()]
            .map(f32::from_bits)
    }

    /// From a vector that starts with [these](Self::encode) words.
    pub fn decode(words: Tensor<'m>) -> Self {
        let [low, high] = [0, 1].map(|at| words.at(at).bitcast(Element::U32).convert(Element::U64));
        let key = low | high.binary("shift_left", high.like(32.0));
        Self { key, first_example: words.at(2), share: words.at(3).bitcast(Element::F32) }
    }

    /// The seed of each row of a tensor that has these `axes`.
    fn seeds(self, stream: Stream, axes: &[usize], lengths: Option<Tensor<'m>>) -> Tensor<'m> {
        let (key, zero) = (at(self.key, self.key.like(stream.number.into())), self.key.like(0.0));
        let count = |axes: &[usize]| self.key.module.iota(Element::I32.of(axes), 0);
        let seeds = match stream.per {
            Seeding::Example => bits(at(key, count(&[stream.rows(axes)]) + self.first_example), zero),
            Seeding::Token => {
                let lengths = lengths.expect("a seed per token needs lengths");
                let real = lengths
                    .binary("maximum", lengths.like(1.0))
                    .binary("minimum", lengths.like(axes[1] as f64));
                let firsts = (cumulative_sum(real, 0, false) - real).reshape(&[axes[0], 1]);
                bits(at(at(key, self.first_example), firsts + count(&[axes[1]])), zero)
            }
            Seeding::Query => {
                let examples = at(key, count(&[axes[0], 1, 1]) + self.first_example);
                bits(at(examples, count(&[axes[1], 1])), count(&[axes[2]]))
            }
        };
        // Otherwise they might be computed again for each element of their rows.
        seeds.reshape(&[stream.rows(axes), 1]).materialised()
    }

    /// 32 random bits for each element.
    fn hashes(self, stream: Stream, axes: &[usize], lengths: Option<Tensor<'m>>) -> Tensor<'m> {
        let seeds = self.seeds(stream, axes, lengths);
        let [low, high] = [seeds, shifted(seeds, 32)].map(|half| half.convert(Element::U32));
        let places = seeds.module.iota(Element::U32.of(&[engine_ir::count(axes) / seeds.len()]), 0);
        let [first, second, third] = HASH_FACTORS.map(|factor| places.like(factor.into()));
        let bits = places * first + low;
        let bits = (bits ^ shifted(bits, 16) ^ high) * second;
        ((bits ^ shifted(bits, 13)) * third).reshape(axes)
    }

    pub(super) fn uniform(self, stream: Stream, axes: &[usize], lengths: Option<Tensor<'m>>) -> Tensor<'m> {
        let whole = shifted(self.hashes(stream, axes, lengths), 8).convert(Element::F32);
        whole * whole.like(1.0 / f64::from(1 << 24))
    }

    pub(super) fn dropout(self, dropout: Dropout, x: Tensor<'m>, lengths: Option<Tensor<'m>>) -> Tensor<'m> {
        let hashes = self.hashes(dropout.stream, &x.axes(), lengths);
        let is_kept = hashes.like(threshold(dropout.rate).into()).at_most(hashes);
        x * x.like((1.0 / (1.0 - dropout.rate)).into()).masked(is_kept)
    }
}
