//! Counter-based random numbers.
//!
//! A draw is a pure function of a [`Key`] and a counter. There is no state to save, and it does not
//! matter which thread draws or in what order. Every stored result depends on these exact values.
//!
//! ```
//! use engine_random::Key;
//!
//! let example = Key::new(42).named("flip").at(7).at(123); // seed, purpose, update, example
//! assert_eq!(example.uniform(0), example.uniform(0));
//! ```

/// Names one stream of random numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u64);

/// The step between the counters of a stream. A device that draws the same numbers needs it too.
pub const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
/// The multipliers of SplitMix64's finalizer.
pub const MIX_FACTORS: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];

/// The SplitMix64 finalizer: a bijection in which each input bit reaches every output bit.
#[inline]
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(MIX_FACTORS[0]);
    bits = (bits ^ (bits >> 27)).wrapping_mul(MIX_FACTORS[1]);
    bits ^ (bits >> 31)
}

impl Key {
    /// The root of all streams of one seed.
    pub fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    /// What a device needs to draw from this stream.
    pub fn state(self) -> u64 {
        self.0
    }

    /// An independent stream for a purpose, such as `"shuffle"` or a parameter's name.
    pub fn named(self, purpose: &str) -> Self {
        purpose.bytes().fold(self.at(u64::MAX - purpose.len() as u64), |key, byte| key.at(byte.into()))
    }

    /// An independent stream for an epoch, an update or an example.
    #[inline]
    pub fn at(self, index: u64) -> Self {
        Self(mix(!self.bits(index)))
    }

    /// 64 random bits.
    #[inline]
    pub fn bits(self, counter: u64) -> u64 {
        mix(self.0.wrapping_add(counter.wrapping_add(1).wrapping_mul(GOLDEN_GAMMA)))
    }

    /// Uniform in `[0, 1)`.
    #[inline]
    pub fn uniform(self, counter: u64) -> f32 {
        (self.bits(counter) >> 40) as f32 / (1u32 << 24) as f32
    }

    /// Uniform in `0..bound`, with a bias below `bound / 2^64`.
    #[inline]
    pub fn below(self, counter: u64, bound: u64) -> u64 {
        ((u128::from(self.bits(counter)) * u128::from(bound)) >> 64) as u64
    }

    /// Standard normal, by the Box-Muller transform.
    pub fn normal(self, counter: u64) -> f32 {
        let bits = self.bits(counter);
        let above_zero = ((bits >> 40) + 1) as f32 / (1u32 << 24) as f32;
        let turns = (bits & 0xff_ffff) as f32 / (1u32 << 24) as f32;
        (-2.0 * libm::logf(above_zero)).sqrt() * libm::cosf(std::f32::consts::TAU * turns)
    }

    /// Puts `items` in a uniformly random order.
    pub fn shuffle<T>(self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64, last as u64 + 1) as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn bits_are_the_published_splitmix64_sequence() {
        assert_eq!(Key(1_234_567).bits(0), 6_457_827_717_110_365_317);
        assert_eq!(Key(1_234_567).bits(1), 3_203_168_211_198_807_973);
    }

    #[test]
    fn nearby_seeds_purposes_and_indices_share_no_draws() {
        let mut seen = BTreeSet::new();
        for seed in 0..8 {
            for purpose in ["", "a", "b", "ab"] {
                for index in 0..32 {
                    let key = Key::new(seed).named(purpose).at(index);
                    assert!((0..32).all(|counter| seen.insert(key.bits(counter))));
                }
            }
        }
    }

    #[test]
    fn normal_draws_have_mean_zero_and_variance_one() {
        let draws: Vec<f64> = (0..100_000).map(|counter| Key::new(1).normal(counter).into()).collect();
        assert!((draws.iter().sum::<f64>() / 1e5).abs() < 0.01);
        assert!((draws.iter().map(|x| x * x).sum::<f64>() / 1e5 - 1.0).abs() < 0.02);
    }

    #[test]
    fn every_order_of_a_shuffle_is_equally_likely() {
        let mut counts = std::collections::BTreeMap::new();
        for index in 0..6000 {
            let mut items = [0, 1, 2];
            Key::new(2).at(index).shuffle(&mut items);
            *counts.entry(items).or_insert(0) += 1;
        }
        assert_eq!(counts.len(), 6);
        assert!(counts.values().all(|count| (900..1100).contains(count)), "{counts:?}");
    }
}
