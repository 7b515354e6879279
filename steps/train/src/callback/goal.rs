//! What a callback knows before a run starts, and how it judges validations.

use std::collections::BTreeMap;

use engine_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Network;
use crate::metric::Direction;
use crate::schedule::Length;

/// The metrics of one validation, by name. With several sets, each also has its own as `SET/NAME`.
pub type Report = Map<String, Value>;

/// A run before it starts.
pub struct Outline<'a> {
    /// The model and its parameters.
    pub network: &'a Network,
    /// How long the run is.
    pub length: Length,
    /// The single numbers in a [`Report`].
    pub(crate) scores: BTreeMap<String, Direction>,
    pub(crate) val_metric_name: &'a str,
    pub(crate) minimize_val_metric: Option<bool>,
}

impl Outline<'_> {
    /// The goal of improving `metric`, or else the step's `val_metric_name`, in the given direction or
    /// else its own.
    pub fn goal(&self, metric: Option<&str>, minimize: Option<bool>) -> Result<Goal> {
        let name = metric.unwrap_or(self.val_metric_name);
        let own = self.scores.get(name).ok_or_else(|| Error::unknown("metric", name, self.scores.keys()))?;
        let minimize = minimize.or(self.minimize_val_metric.filter(|_| name == self.val_metric_name));
        Ok(Goal { metric: name.to_owned(), minimize: minimize.unwrap_or(*own == Direction::Lower) })
    }
}

/// A metric, and the way that it should go.
#[derive(Clone, Debug)]
pub struct Goal {
    /// Its name in a [`Report`].
    pub metric: String,
    minimize: bool,
}

impl Goal {
    /// The metric with the sign that makes lower better, or `None` if it is not a number.
    pub fn cost(&self, report: &Report) -> Option<f64> {
        report.get(&self.metric)?.as_f64().map(|value| if self.minimize { value } else { -value })
    }
}

/// The lowest cost so far, and the validations since it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Patience {
    best: Option<f64>,
    pub waited: u64,
}

impl Patience {
    /// Takes the next cost. To improve, it must beat the best by more than `margin` of the best.
    pub fn observe(&mut self, cost: Option<f64>, margin: impl Fn(f64) -> f64) {
        match cost.filter(|&cost| self.best.is_none_or(|best| cost < best - margin(best))) {
            Some(cost) => *self = Self { best: Some(cost), waited: 0 },
            None => self.waited += 1,
        }
    }
}
