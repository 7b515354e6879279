//! Schedules that fall over the whole run.

use engine_core::{Config, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Curve, Fall, Length, Pace, Scheduler};
use crate::range;

macro_rules! annealing {
    ($(#[$doc:meta])* $schedule:ident, $name:literal) => {
        $(#[$doc])*
        #[derive(Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub(super) struct $schedule {
            #[serde(flatten)]
            pace: Pace,
            /// The last update's rate, as a share of the full one.
            final_ratio: f64,
        }

        impl Config for $schedule {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);

            fn validate(&self) -> Result<()> {
                range::fraction("final_ratio", self.final_ratio).and(self.pace.validate())
            }
        }

        impl Scheduler for $schedule {
            fn curve(&self, length: Length) -> Result<Curve> {
                anneal(&self.pace, length, Fall::$schedule, self.final_ratio)
            }
        }
    };
}

annealing! {
    /// After the warm-up, the rate falls in a straight line until the last update.
    Linear, "linear"
}

annealing! {
    /// After the warm-up, the rate falls along half a cosine until the last update.
    Cosine, "cosine"
}

fn anneal(pace: &Pace, length: Length, fall: Fall, final_ratio: f64) -> Result<Curve> {
    let warmup = pace.warmup(length)?;
    let span = length.updates.saturating_sub(1).saturating_sub(warmup).max(1) as f64;
    pace.curve(length, Vec::new(), move |update| {
        fall.at(update.saturating_sub(warmup) as f64 / span, final_ratio)
    })
}
