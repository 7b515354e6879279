//! The exponential moving average of the weights.

use engine_core::{Config, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Callback, Hooks, Occasion, Outline, Run, Sight, Traits};
use crate::range;

/// Keeps a moving average of the weights, which is validated and kept in their place.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Ema {
    /// The share of the average that each update keeps.
    decay: f64,
    /// Whether update `n` uses a decay of at most `(1 + n) / (10 + n)`, so that the first weights fade quickly.
    warmup: bool,
}

impl Default for Ema {
    fn default() -> Self {
        Self { decay: 0.999, warmup: true }
    }
}

impl Config for Ema {
    const NAME: &str = "ema";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::fraction_below_one("decay", self.decay)
    }
}

impl Callback for Ema {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new(*self))
    }

    fn traits(&self) -> Traits {
        Traits { ignores_length: true, averages_weights: true, ..Traits::default() }
    }
}

impl Hooks for Ema {
    fn reads_weights(&self) -> bool {
        false
    }

    fn sight(&self, _: Occasion) -> Sight {
        Sight::Counts
    }

    fn arrays(&self) -> usize {
        1
    }

    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        let young = (1 + run.updates) as f64 / (10 + run.updates) as f64;
        run.average_weights(1.0 - if self.warmup { self.decay.min(young) } else { self.decay })
    }
}
