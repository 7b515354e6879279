//! Multiplying the loss, so that small gradients do not vanish in half precision.

use std::num::NonZeroU64;

use engine_core::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::range;

/// How the loss scale moves. An update whose gradient overflows is skipped and counted.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LossScale {
    /// When it changes.
    #[serde(rename = "type")]
    kind: Kind,
    /// Its first value.
    initial: f64,
    /// The updates after which it doubles.
    every: NonZeroU64,
    /// Its greatest value.
    max: f64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// Never.
    Fixed,
    /// It doubles at regular intervals.
    Stepped,
    /// It halves at an overflow, and doubles after an interval without one.
    Dynamic,
}

impl Default for LossScale {
    fn default() -> Self {
        Self {
            kind: Kind::Dynamic,
            initial: 65_536.0,
            every: const { NonZeroU64::new(2000).unwrap() },
            max: 16_777_216.0,
        }
    }
}

/// Where the loss scale stands.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scaling {
    pub scale: f64,
    /// The updates since it last changed.
    steady: u64,
    pub overflows: u64,
}

impl Scaling {
    pub fn new(settings: Option<&LossScale>) -> Self {
        Self { scale: settings.map_or(1.0, |settings| settings.initial), steady: 0, overflows: 0 }
    }
}

impl LossScale {
    pub fn validate(&self) -> Result<()> {
        range::positive("initial", self.initial)?;
        range::positive("max", self.max)?;
        if self.kind != Kind::Fixed && self.initial > self.max {
            Err(Error::new("must be at most `max`").at("initial"))
        } else {
            Ok(())
        }
    }

    /// Moves on by one update.
    pub fn advance(&self, scaling: &mut Scaling, overflowed: bool) {
        scaling.overflows += u64::from(overflowed);
        scaling.steady += 1;
        let factor = match self.kind {
            Kind::Dynamic if overflowed => 0.5,
            Kind::Dynamic | Kind::Stepped if scaling.steady >= self.every.get() => 2.0,
            _ => return,
        };
        (scaling.scale, scaling.steady) =
            ((scaling.scale * factor).clamp(f32::MIN_POSITIVE.into(), self.max), 0);
    }
}
