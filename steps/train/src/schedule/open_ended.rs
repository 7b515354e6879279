//! Schedules that do not depend on the run's length, so that a longer run continues a shorter one.

use engine_core::{Config, Error, Result, ResultExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Curve, Length, Pace, Scheduler};
use crate::{Span, range};

/// After the warm-up, the rate stays as it is.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Constant {
    #[serde(flatten)]
    pace: Pace,
}

impl Config for Constant {
    const NAME: &str = "constant";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        self.pace.validate()
    }
}

impl Scheduler for Constant {
    fn curve(&self, length: Length) -> Result<Curve> {
        self.pace.curve(length, vec![length.updates], |_| 1.0)
    }
}

/// The rate is multiplied by `gamma` at regular intervals, or at each of the `milestones`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Step {
    #[serde(flatten)]
    pace: Pace,
    /// The time from one drop to the next.
    every: Option<Span>,
    /// The times of the drops, from the start of the run.
    milestones: Vec<Span>,
    /// The factor of each drop.
    gamma: f64,
}

impl Default for Step {
    fn default() -> Self {
        Self { pace: Pace::default(), every: None, milestones: Vec::new(), gamma: 0.1 }
    }
}

impl Config for Step {
    const NAME: &str = "step";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        if self.every.is_some() != self.milestones.is_empty() {
            return Err(Error::new("a `step` schedule needs either `every` or `milestones`"));
        }
        range::positive("gamma", self.gamma).and(self.pace.validate())
    }
}

impl Scheduler for Step {
    fn curve(&self, length: Length) -> Result<Curve> {
        let every = self.every.map(|every| every.updates(length.per_epoch)).transpose().at("every")?;
        let milestones = self.milestones.iter().map(|milestone| milestone.updates(length.per_epoch));
        let (milestones, gamma) = (milestones.collect::<Result<Vec<_>>>().at("milestones")?, self.gamma);
        let first_drop = every.into_iter().chain(milestones.iter().copied()).min();
        self.pace.curve(length, first_drop.into_iter().chain([length.updates]).collect(), move |update| {
            let passed = milestones.iter().filter(|&&milestone| milestone <= update).count() as u64;
            libm::pow(gamma, every.map_or(passed, |every| update / every) as f64)
        })
    }
}

/// The rate shrinks smoothly, by the factor `gamma` in each span of `every`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Exponential {
    #[serde(flatten)]
    pace: Pace,
    /// The factor.
    gamma: f64,
    /// The time that it takes.
    #[serde(default = "one_update")]
    every: Span,
}

fn one_update() -> Span {
    Span::UPDATE
}

impl Config for Exponential {
    const NAME: &str = "exponential";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::positive("gamma", self.gamma).and(self.pace.validate())
    }
}

impl Scheduler for Exponential {
    fn curve(&self, length: Length) -> Result<Curve> {
        let per_update = libm::log(self.gamma) / self.every.updates(length.per_epoch).at("every")? as f64;
        self.pace.curve(length, vec![length.updates], move |update| libm::exp(per_update * update as f64))
    }
}

/// After the warm-up, the rate falls with the root of the update's number.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct InverseSqrt {
    #[serde(flatten)]
    pace: Pace,
    /// The time for which the rate stays full. By default it is the warm-up.
    timescale: Option<Span>,
}

impl Config for InverseSqrt {
    const NAME: &str = "inverse_sqrt";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        self.pace.validate()
    }
}

impl Scheduler for InverseSqrt {
    fn curve(&self, length: Length) -> Result<Curve> {
        let timescale = match self.timescale {
            Some(timescale) => timescale.updates(length.per_epoch).at("timescale")?,
            None => self.pace.warmup(length)?.max(1),
        };
        self.pace.curve(length, vec![length.updates], move |update| {
            (timescale as f64 / timescale.max(update) as f64).sqrt()
        })
    }
}
