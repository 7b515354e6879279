//! Multiplying the loss, so that small gradients do not vanish in half precision.

use std::num::NonZeroU64;

use engine_core::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::range;

/// A dynamic scale has fallen by 2^100 after this many, and any other will not recover.
const MOST_OVERFLOWS_IN_A_ROW: u64 = 100;

/// How the loss scale moves. An update whose gradient overflows is skipped and counted.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LossScale {
    /// When it changes.
    #[serde(rename = "type")]
    kind: Kind,
    /// Its first value: by default 65,536, or 64 if it is `stepped`.
    initial: Option<f64>,
    /// The updates after which it doubles.
    every: NonZeroU64,
    /// Its greatest value: by default 16,777,216, or 1,024 if it is `stepped`.
    max: Option<f64>,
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
            initial: None,
            every: const { NonZeroU64::new(2000).unwrap() },
            max: None,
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
    /// The overflows since the last update that was applied.
    in_a_row: u64,
}

impl Scaling {
    pub fn new(settings: Option<&LossScale>) -> Self {
        Self {
            scale: settings.map_or(1.0, |settings| settings.range()[0]),
            steady: 0,
            overflows: 0,
            in_a_row: 0,
        }
    }
}

impl LossScale {
    pub fn validate(&self) -> Result<()> {
        let [initial, max] = self.range();
        range::positive("initial", initial)?;
        range::positive("max", max)?;
        if self.kind != Kind::Fixed && initial > max {
            Err(Error::new("must be at most `max`").at("initial"))
        } else {
            Ok(())
        }
    }

    /// The first and the greatest scale. One that never backs off has to stay well clear of overflow.
    fn range(&self) -> [f64; 2] {
        let [initial, max] =
            if self.kind == Kind::Stepped { [64.0, 1024.0] } else { [65_536.0, 16_777_216.0] };
        [self.initial.unwrap_or(initial), self.max.unwrap_or(max)]
    }

    /// Spells out the defaults that depend on its type.
    pub fn complete(&mut self) {
        [self.initial, self.max] = self.range().map(Some);
    }

    /// Why training has stopped moving, if it has. At the `end` of a run, that is if it never moved.
    pub fn stall(scaling: &Scaling, updates: u64, end: bool) -> Option<String> {
        let is_stuck =
            scaling.in_a_row >= MOST_OVERFLOWS_IN_A_ROW || end && updates > 0 && scaling.overflows == updates;
        is_stuck.then(|| {
            format!(
                "the last {} of {updates} updates overflowed and were skipped; lower `loss_scale`",
                scaling.in_a_row
            )
        })
    }

    /// Moves on by one update.
    pub fn advance(&self, scaling: &mut Scaling, overflowed: bool) {
        scaling.overflows += u64::from(overflowed);
        scaling.in_a_row = if overflowed { scaling.in_a_row + 1 } else { 0 };
        scaling.steady += 1;
        let factor = match self.kind {
            Kind::Dynamic if overflowed => 0.5,
            Kind::Dynamic | Kind::Stepped if scaling.steady >= self.every.get() => 2.0,
            _ => return,
        };
        (scaling.scale, scaling.steady) =
            ((scaling.scale * factor).clamp(f32::MIN_POSITIVE.into(), self.range()[1]), 0);
    }
}
