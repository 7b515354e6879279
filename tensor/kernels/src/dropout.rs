//! Dropout whose mask is recomputed from a key, so it is never stored.

use engine_random::Key;

use crate::Team;
use crate::map::WORK_PER_ELEMENT;

/// Which elements are dropped.
#[derive(Clone, Copy)]
pub struct Mask {
    /// The share of elements to drop, below 1.
    pub rate: f32,
    /// The stream of this layer in this update.
    pub key: Key,
    /// The position of the first example in the update, so that sharding does not change the mask.
    pub first_example: usize,
}

impl Mask {
    /// The key of one of the examples at hand.
    pub fn key_of(&self, example: usize) -> Key {
        self.key.at((self.first_example + example) as u64)
    }

    /// Masks and rescales `values` in place.
    #[inline(always)]
    pub(crate) fn apply(&self, seed: u64, values: &mut [f32]) {
        let threshold = threshold(self.rate);
        let scale = 1.0 / (1.0 - self.rate);
        for (index, value) in values.iter_mut().enumerate() {
            *value *= if hash(seed, index) < threshold { 0.0 } else { scale };
        }
    }
}

/// An element whose hash is below this is dropped.
#[inline(always)]
pub fn threshold(rate: f32) -> u32 {
    (f64::from(rate) * 4_294_967_296.0) as u32
}

/// The multipliers of the hash of a seed and a position.
pub const HASH_FACTORS: [u32; 3] = [0x9e37_79b9, 0x85eb_ca6b, 0xc2b2_ae35];

/// It works on 32 bits so that loops over it vectorise.
#[inline(always)]
fn hash(seed: u64, index: usize) -> u32 {
    let bits = (index as u32).wrapping_mul(HASH_FACTORS[0]).wrapping_add(seed as u32);
    let bits = (bits ^ (bits >> 16) ^ (seed >> 32) as u32).wrapping_mul(HASH_FACTORS[1]);
    (bits ^ (bits >> 13)).wrapping_mul(HASH_FACTORS[2])
}

/// Fills a row with the numbers from 0 to below 1 that dropout compares with its rate.
pub fn uniform(seed: u64, row: &mut [f32]) {
    row.iter_mut()
        .enumerate()
        .for_each(|(index, value)| *value = (hash(seed, index) >> 8) as f32 / 16_777_216.0);
}

/// Zeroes the masked elements of `examples` equal rows and scales the rest up to keep the mean.
/// It is its own gradient.
pub fn dropout(team: &Team, mask: Mask, examples: usize, input: &[f32], output: &mut [f32]) {
    let (set, width) = (team.instruction_set(), input.len() / examples);
    team.split(examples, input.len() * WORK_PER_ELEMENT, [output], |examples, [output]| {
        simd!(set, |V| {
            for (example, output) in examples.zip(output.chunks_exact_mut(width)) {
                output.copy_from_slice(&input[example * width..][..width]);
                mask.apply(mask.key_of(example).bits(0), output);
            }
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::same_everywhere;

    fn masked(first_example: usize, examples: usize) -> Vec<f32> {
        let mask = Mask { rate: 0.25, key: Key::new(1), first_example };
        same_everywhere(examples * 1001, |team, out| {
            dropout(team, mask, examples, &vec![3.0; out.len()], out)
        })
    }

    #[test]
    fn drops_its_share_independently_and_keeps_the_mean() {
        let values = masked(0, 100);
        assert!(values.iter().all(|value| [0.0, 4.0].contains(value)));
        for lag in [0, 1, 2, 16, 1001] {
            let both = values.iter().zip(&values[lag..]).filter(|(a, b)| **a + **b == 0.0).count();
            assert!(
                (both as f32 / 1e5 - if lag == 0 { 0.25 } else { 0.0625 }).abs() < 0.004,
                "{lag}: {both}"
            );
        }
    }

    #[test]
    fn a_shard_gets_its_part_of_the_batch_mask() {
        assert_eq!(masked(3, 2), masked(0, 5)[3 * 1001..]);
    }
}
