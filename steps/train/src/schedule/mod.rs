//! Schedules: the factor by which each update scales the optimizer's learning rate.

mod annealing;
mod open_ended;
mod plateau;
mod wsd;

use std::num::NonZeroU64;

use engine_core::{Error, Family, Part, Registry, Result, ResultExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::callback::Callback;
use crate::{Span, range};

/// A description of a schedule, which becomes a [`Curve`] once the run's length is known.
pub trait Scheduler: Send + Sync {
    /// The schedule for a run of this length.
    fn curve(&self, length: Length) -> Result<Curve>;

    /// The part of it that reacts to the run, through [`Run::scale_rate`](crate::callback::Run::scale_rate).
    fn callback(&self) -> Option<&dyn Callback> {
        None
    }
}

impl Family for dyn Scheduler {
    const NAME: &str = "schedule";
}

/// How long a run is.
#[derive(Clone, Copy, Debug)]
pub struct Length {
    /// The updates in all, unless a callback stops it.
    pub updates: u64,
    /// The updates in an epoch, or `None` for an endless stream.
    pub per_epoch: Option<u64>,
}

/// The factors of a whole run.
pub struct Curve {
    /// The factor for an update, given how many came before it.
    pub factor: Box<dyn Fn(u64) -> f64>,
    /// The numbers of updates after which a longer or otherwise different schedule may part from this
    /// one. The state is kept there. Runs share it only if all their factors up to it are equal.
    pub branch_points: Vec<u64>,
}

/// The settings that all built-in schedules have.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Pace {
    /// The updates over which the rate rises linearly to its full value. The first is above zero.
    warmup_steps: u64,
    /// The same in epochs.
    warmup_epochs: f64,
    /// Moves the rate only this many times an epoch, and not at each update. The warm-up stays smooth.
    changes_per_epoch: Option<NonZeroU64>,
}

impl Pace {
    fn validate(&self) -> Result<()> {
        if self.warmup_steps > 0 && self.warmup_epochs > 0.0 {
            return Err(Error::new("`warmup_steps` and `warmup_epochs` contradict each other")
                .hint("keep one")
                .at("warmup_epochs"));
        }
        range::not_negative("warmup_epochs", self.warmup_epochs)
    }

    fn warmup(&self, length: Length) -> Result<u64> {
        match self.warmup_epochs {
            0.0 => Ok(self.warmup_steps),
            epochs => Span::Epochs { epochs }.updates(length.per_epoch).at("warmup_epochs"),
        }
    }

    /// `decay` of the update, times the warm-up.
    fn curve(
        &self,
        length: Length,
        branch_points: Vec<u64>,
        decay: impl Fn(u64) -> f64 + 'static,
    ) -> Result<Curve> {
        let warmup = self.warmup(length)?;
        let stairs = match self.changes_per_epoch {
            Some(changes) => {
                let epoch = Span::EPOCH.updates(length.per_epoch).at("changes_per_epoch")?;
                Some((epoch, epoch.div_ceil(changes.get())))
            }
            None => None,
        };
        let factor = move |update: u64| {
            let held = stairs.map_or(update, |(epoch, stair)| update - update % epoch % stair);
            decay(held) * if update < warmup { (update + 1) as f64 / warmup as f64 } else { 1.0 }
        };
        Ok(Curve { factor: Box::new(factor), branch_points })
    }
}

/// How a rate falls from 1 to its final ratio.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Fall {
    /// In a straight line.
    Linear,
    /// Along half a wave.
    Cosine,
}

impl Fall {
    fn at(self, done: f64, final_ratio: f64) -> f64 {
        let left = match self {
            Self::Linear => 1.0 - done,
            Self::Cosine => (1.0 + libm::cos(std::f64::consts::PI * done)) / 2.0,
        };
        // Exactly 1 before the fall, so that the trunk is shared whatever the final ratio.
        if done == 0.0 { 1.0 } else { final_ratio + (1.0 - final_ratio) * left }
    }
}

pub(crate) fn constant() -> Part<dyn Scheduler> {
    Part::new(open_ended::Constant::default(), |part| part)
}

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Scheduler, open_ended::Constant>(|part| part);
    registry.part::<dyn Scheduler, open_ended::Step>(|part| part);
    registry.part::<dyn Scheduler, open_ended::Exponential>(|part| part);
    registry.part::<dyn Scheduler, open_ended::InverseSqrt>(|part| part);
    registry.part::<dyn Scheduler, annealing::Linear>(|part| part);
    registry.part::<dyn Scheduler, annealing::Cosine>(|part| part);
    registry.part::<dyn Scheduler, wsd::Wsd>(|part| part);
    registry.part::<dyn Scheduler, plateau::Plateau>(|part| part);
}
