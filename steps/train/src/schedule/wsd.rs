//! Warm-up, stable, decay.

use engine_core::{Config, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Curve, Fall, Length, Pace, Scheduler};
use crate::range;

/// After the warm-up the rate stays full, and falls only at the end. Runs that differ in length or
/// in their decay compute the stable part once.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Wsd {
    #[serde(flatten)]
    pace: Pace,
    /// The share of the run over which the rate falls.
    decay_fraction: f64,
    /// The same in updates, in place of `decay_fraction`.
    decay_steps: Option<u64>,
    /// How it falls.
    decay: Fall,
    /// The last update's rate, as a share of the full one.
    final_ratio: f64,
}

impl Default for Wsd {
    fn default() -> Self {
        Self {
            pace: Pace::default(),
            decay_fraction: 0.1,
            decay_steps: None,
            decay: Fall::Linear,
            final_ratio: 0.0,
        }
    }
}

impl Config for Wsd {
    const NAME: &str = "wsd";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        if self.decay_steps.is_some() && self.decay_fraction != Self::default().decay_fraction {
            return Err(Error::new("`decay_steps` and `decay_fraction` contradict each other")
                .hint("keep one")
                .at("decay_steps"));
        }
        range::fraction("decay_fraction", self.decay_fraction)?;
        range::fraction("final_ratio", self.final_ratio).and(self.pace.validate())
    }
}

impl Scheduler for Wsd {
    fn curve(&self, length: Length) -> Result<Curve> {
        let falling =
            self.decay_steps.unwrap_or((self.decay_fraction * length.updates as f64).round() as u64);
        let too_long =
            || Error::new(format!("the decay takes {falling} updates, and the run has {}", length.updates));
        let stable = length.updates.checked_sub(falling).ok_or_else(|| too_long().at("decay_steps"))?;
        let (fall, final_ratio) = (self.decay, self.final_ratio);
        self.pace.curve(length, vec![stable], move |update| {
            fall.at((update + 1).saturating_sub(stable) as f64 / falling.max(1) as f64, final_ratio)
        })
    }
}
