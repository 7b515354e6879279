//! Lowering the rate when validation stops improving.

use engine_core::{Config, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Curve, Length, Pace, Scheduler};
use crate::callback::{Callback, Goal, Hooks, Occasion, Outline, Patience, Report, Run, Sight, Traits};
use crate::range;

/// The rate is multiplied by `factor` when `val_metric_name` has stopped improving, as in PyTorch.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Plateau {
    #[serde(flatten)]
    pace: Pace,
    /// The factor of each drop.
    factor: f64,
    /// How many validations in a row may fail to improve before the rate drops.
    patience: u64,
    /// The share by which the metric must beat its best value to count as improved.
    threshold: f64,
    /// The lowest rate, as a share of the full one.
    final_ratio: f64,
}

impl Default for Plateau {
    fn default() -> Self {
        Self { pace: Pace::default(), factor: 0.1, patience: 10, threshold: 1e-4, final_ratio: 0.0 }
    }
}

impl Config for Plateau {
    const NAME: &str = "plateau";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::fraction_below_one("factor", self.factor)?;
        range::fraction_below_one("threshold", self.threshold)?;
        range::fraction("final_ratio", self.final_ratio).and(self.pace.validate())
    }
}

impl Scheduler for Plateau {
    fn curve(&self, length: Length) -> Result<Curve> {
        self.pace.curve(length, vec![length.updates], |_| 1.0)
    }

    fn callback(&self) -> Option<&dyn Callback> {
        Some(self)
    }
}

impl Callback for Plateau {
    fn start(&self, outline: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new((self, outline.goal(None, None)?)))
    }

    fn traits(&self) -> Traits {
        Traits { needs_validation: true, ignores_length: true, ..Traits::default() }
    }
}

impl Hooks for (&Plateau, Goal) {
    fn reads_weights(&self) -> bool {
        false
    }

    fn sight(&self, _: Occasion) -> Sight {
        Sight::Counts
    }

    fn after_validation(&mut self, run: &mut Run, report: &Report) -> Result<()> {
        let (plateau, goal) = &*self;
        let mut patience: Patience = run.memory.get()?;
        patience.observe(goal.cost(report), |best| best.abs() * plateau.threshold);
        if patience.waited > plateau.patience {
            patience.waited = 0;
            run.scale_rate(|scale| (scale * plateau.factor).max(plateau.final_ratio))?;
        }
        run.memory.set(&patience)
    }
}
