//! Other units for the cross-entropy. They leave out label smoothing and class weights.

use engine_core::{Config, Result};
use engine_data::TargetKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Direction, Metric, Predictions, Tally, Totals};
use crate::loss::{CrossEntropy, Loss};

macro_rules! from_cross_entropy {
    ($(#[$doc:meta])* $metric:ident, $name:literal, $convert:expr) => {
        $(#[$doc])*
        #[derive(Default, Serialize, Deserialize, JsonSchema)]
        pub struct $metric {}

        impl Config for $metric {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);
        }

        impl Metric for $metric {
            fn sums(&self, target: &TargetKind) -> Result<usize> {
                CrossEntropy::default().denominator(target).map(|_| 0)
            }

            fn add(&self, _: &Predictions, _: &mut Tally) {}

            fn value(&self, totals: &Totals) -> f64 {
                $convert(totals.cross_entropy)
            }

            fn direction(&self) -> Option<Direction> {
                Some(Direction::Lower)
            }

            fn reads_cross_entropy(&self) -> bool {
                true
            }
        }
    };
}

from_cross_entropy! {
    /// The number of equally likely tokens that would be as hard to guess among.
    Perplexity, "perplexity", libm::exp
}

from_cross_entropy! {
    /// The mean length of a token in the best code that the model allows.
    BitsPerToken, "bits_per_token", |nats| nats / std::f64::consts::LN_2
}
