//! The small arrays that the host computes for each run, and sends along with the inputs.

use std::ops::Range;
use std::sync::Arc;

use engine_nn::kernels::{Epilogue, InstructionSet, Team};
use engine_nn::{Call, Noise, Operation, Shard, real_rows};

/// Ranges are among the inputs. A seed takes two numbers.
pub enum Preparation {
    /// The output of a [table](engine_nn::Description::Table), from these inputs.
    Table(Arc<dyn Operation>, Vec<Range<usize>>),
    /// The shard's share of the update.
    Share,
    /// A seed for each example.
    ExampleSeeds(Noise),
    /// A seed for each token, which follows from its place once the padding of these lengths is left out.
    TokenSeeds(Noise, Range<usize>),
    /// A seed for each example, token and head.
    QuerySeeds { noise: Noise, tokens: usize, heads: usize },
}

impl Preparation {
    /// Whether the two give the same numbers, if they give as many.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Share, Self::Share) => true,
            (Self::ExampleSeeds(a), Self::ExampleSeeds(b))
            | (Self::TokenSeeds(a, _), Self::TokenSeeds(b, _))
            | (Self::QuerySeeds { noise: a, .. }, Self::QuerySeeds { noise: b, .. }) => a.stream == b.stream,
            _ => false,
        }
    }

    pub fn fill(&self, inputs: &[f32], shard: Shard, output: &mut [f32]) {
        match *self {
            Self::Table(ref operation, ref ranges) => {
                let inputs = Vec::from_iter(ranges.iter().map(|range| &inputs[range.clone()]));
                let (team, epilogue) = (&Team::solo(InstructionSet::best()), Epilogue::default());
                operation.run(Call { team, inputs: &inputs, outputs: &mut [output], epilogue, shard });
            }
            Self::Share => output.fill(shard.share),
            Self::ExampleSeeds(noise) => {
                let mask = noise.mask(shard);
                write_seeds(output, (0..).map(|example| mask.key_of(example).bits(0)));
            }
            Self::TokenSeeds(noise, ref lengths) => {
                let (mask, room, mut first) = (noise.packed_mask(shard), output.len() / lengths.len(), 0);
                for (&length, output) in inputs[lengths.clone()].iter().zip(output.chunks_exact_mut(room)) {
                    write_seeds(output, (first..).map(|row| mask.key_of(row).bits(0)));
                    first += real_rows(length, room / 2);
                }
            }
            Self::QuerySeeds { noise, tokens, heads } => {
                for (example, output) in output.chunks_exact_mut(tokens * heads * 2).enumerate() {
                    let key = noise.mask(shard).key_of(example);
                    let keys = Vec::from_iter((0..heads as u64).map(|head| key.at(head)));
                    write_seeds(output, (0..).flat_map(|token| keys.iter().map(move |key| key.bits(token))));
                }
            }
        }
    }
}

fn write_seeds(output: &mut [f32], seeds: impl Iterator<Item = u64>) {
    for (halves, seed) in output.as_chunks_mut().0.iter_mut().zip(seeds) {
        *halves = [seed as u32, (seed >> 32) as u32].map(f32::from_bits);
    }
}
