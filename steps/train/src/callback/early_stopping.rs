//! Stopping when validation no longer improves.

use std::num::NonZeroU64;

use engine_core::{Config, Result, ResultExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Callback, Goal, Hooks, Occasion, Outline, Patience, Report, Run, Sight, Traits};
use crate::range;

/// Stops the run when a metric has not improved for some validations. The best weights are then kept.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EarlyStopping {
    /// The run stops at this many validations in a row without improvement.
    patience: NonZeroU64,
    /// The amount by which the metric must beat its best value to count as improved.
    min_delta: f64,
    /// The metric. It and the step's `val_metric_name`, which picks the best weights, default to each other.
    metric: Option<String>,
    /// Whether lower is better. By default the metric knows.
    minimize: Option<bool>,
}

impl Default for EarlyStopping {
    fn default() -> Self {
        Self { patience: const { NonZeroU64::new(5).unwrap() }, min_delta: 0.0, metric: None, minimize: None }
    }
}

impl Config for EarlyStopping {
    const NAME: &str = "early_stopping";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::not_negative("min_delta", self.min_delta)
    }
}

impl Callback for EarlyStopping {
    fn start(&self, outline: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new((self, outline.goal(self.metric.as_deref(), self.minimize).at("metric")?)))
    }

    fn traits(&self) -> Traits {
        Traits {
            ignores_length: true,
            needs_validation: true,
            metric: self.metric.clone(),
            minimize: self.minimize,
            prefers_best: true,
            ..Traits::default()
        }
    }
}

impl Hooks for (&EarlyStopping, Goal) {
    fn reads_weights(&self) -> bool {
        false
    }

    fn sight(&self, _: Occasion) -> Sight {
        Sight::Counts
    }

    fn after_validation(&mut self, run: &mut Run, report: &Report) -> Result<()> {
        let (settings, goal) = &*self;
        let mut patience: Patience = run.memory.get()?;
        patience.observe(goal.cost(report), |_| settings.min_delta);
        if patience.waited >= settings.patience.get() {
            let (update, metric, waited) = (run.updates, &goal.metric, patience.waited);
            run.context.notice(format!(
                "stopping after update {update}: `{metric}` has not improved in {waited} validation(s)"
            ));
            run.stop()?;
        }
        run.memory.set(&patience)
    }
}
