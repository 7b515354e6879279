//! Choosing a token from logits.

use std::num::NonZeroUsize;

use engine_core::{Error, Result};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sampling {
    /// What the logits are divided by. At 0 the likeliest token is always taken.
    temperature: f64,
    /// Draws among only this many of the likeliest tokens.
    top_k: Option<NonZeroUsize>,
    /// Draws among only the likeliest tokens that have this probability together. It applies after `top_k`.
    top_p: f64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: None, top_p: 1.0 }
    }
}

impl Sampling {
    pub fn validate(&self) -> Result<()> {
        range::not_negative("temperature", self.temperature)?;
        range::positive("top_p", self.top_p)?;
        range::fraction("top_p", self.top_p)
    }

    /// The token on which `draw`, from 0 up to 1, falls.
    pub fn choose(&self, logits: &[f32], draw: f32) -> Result<u32> {
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(Error::new("the model's logits are not finite"));
        }
        let mut tokens: Vec<(u32, f32)> = (0..).zip(logits.iter().copied()).collect();
        let likeliest_first = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let &(best, highest) =
            tokens.iter().min_by(|a, b| likeliest_first(a, b)).expect("a model has outputs");
        if self.temperature == 0.0 {
            return Ok(best);
        }
        if let Some(kept) = self.top_k.map(NonZeroUsize::get).filter(|&kept| kept < tokens.len()) {
            tokens.select_nth_unstable_by(kept, likeliest_first);
            tokens.truncate(kept);
        }
        // Selection leaves an order that may change with the standard library.
        if self.top_p < 1.0 || tokens.len() < logits.len() {
            tokens.sort_unstable_by(likeliest_first);
        }

        let mut total = 0.0;
        let mut add = |logit: f32| {
            total += libm::exp(f64::from(logit - highest) / self.temperature);
            total
        };
        let sums: Vec<f64> = tokens.iter().map(|&(_, logit)| add(logit)).collect();
        let last = sums.partition_point(|&sum| sum < self.top_p * total);
        Ok(tokens[sums[..last].partition_point(|&sum| sum <= f64::from(draw) * sums[last])].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1000 evenly spread draws fall on each token, whose probabilities are 0.1, 0.5, 0.15 and 0.25.
    fn counts(temperature: f64, top_k: usize, top_p: f64) -> [usize; 4] {
        let sampling = Sampling { temperature, top_k: NonZeroUsize::new(top_k), top_p };
        let (logits, mut counts) = ([0.1, 0.5, 0.15, 0.25].map(|it| libm::logf(it) + 7.0), [0; 4]);
        (0..1000).for_each(|draw| {
            counts[sampling.choose(&logits, (draw as f32 + 0.5) / 1000.0).unwrap() as usize] += 1
        });
        counts
    }

    #[test]
    fn tokens_are_drawn_as_often_as_the_settings_say() {
        assert_eq!(counts(1.0, 0, 1.0), [100, 500, 150, 250]);
        assert_eq!(counts(0.0, 0, 1.0), [0, 1000, 0, 0]);
        assert_eq!(counts(0.5, 0, 1.0), [29, 725, 65, 181]);
        assert_eq!(counts(1.0, 2, 1.0), [0, 667, 0, 333]);
        assert_eq!(counts(1.0, 0, 0.8), [0, 556, 167, 277]);
        assert_eq!(counts(1.0, 3, 0.8), [0, 667, 0, 333]);
        assert_eq!(counts(1.0, 9, 1e-9), [0, 1000, 0, 0]);
    }
}
