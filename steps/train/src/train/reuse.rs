//! The updates that runs have in common.
//!
//! A state after `n` updates depends on the step's settings other than its length and schedule, and on
//! the schedule's first `n` factors. The settings pick a shelf, and the factors a name on it.

use std::rc::Rc;

use engine_core::{Config, Context, Digest, Result, SharedWork, Shelf};
use serde::{Serialize, Serializer, ser};

use super::Train;
use super::config::TrainConfig;
use crate::schedule::{Curve, Length};

/// The states that runs with the same settings have kept.
pub struct Trunk {
    pub shelf: Shelf,
    curve: Rc<Curve>,
    length: Length,
    /// How the names of the states end that this very step has kept at its interruptions.
    pub pause_mark: String,
}

impl Trunk {
    /// `None` if some part may act differently in a run of another length. Each `gpu` model and driver
    /// has states of its own, as it has bytes of its own.
    pub fn open(
        context: &Context,
        (config, gpu): (&TrainConfig, Option<&str>),
        curve: Rc<Curve>,
        length: Length,
    ) -> Result<Option<Self>> {
        let open = || {
            Ok(Self {
                shelf: context.states(context.hash(&(Train::NAME, Train::VERSION, Shaping(config), gpu))?),
                curve,
                length,
                pause_mark: format!("+paused-{:.32}", context.hash(config)?),
            })
        };
        can_share(config).then(open).transpose()
    }

    /// The names of all states that are no longer than this run, whatever their factors, with their updates.
    pub fn stored(&self) -> Result<Vec<(u64, String)>> {
        let named = self
            .shelf
            .names()?
            .into_iter()
            .filter_map(|name| Some((name.split_once('-')?.0.parse().ok()?, name)));
        Ok(named.filter(|(updates, _)| *updates <= self.length.updates).collect())
    }

    /// The name of this run's state after `updates`.
    pub fn name(&self, updates: u64) -> String {
        let factors: Vec<u8> =
            (0..updates).flat_map(|update| (self.curve.factor)(update).to_le_bytes()).collect();
        format!("{updates:012}-{}", Digest::of(&factors))
    }

    /// Whether other runs may go on from here: a branch point, or the trunk where this run ends early.
    pub fn branches_at(&self, updates: u64, ends_here: bool) -> bool {
        self.curve.branch_points.iter().any(|&point| point == updates || ends_here && point > updates)
    }
}

/// Has the steps that may share a trunk run in the order in which they leave it.
pub fn shared_work(config: &TrainConfig) -> Result<Option<SharedWork>> {
    // The data is not known yet. Any length of an epoch puts runs that count in epochs in the right order.
    let Ok(length) = config.length(Some(1000)) else { return Ok(None) };
    let Ok(curve) = config.lr_scheduler.curve(length) else { return Ok(None) };
    let points = || curve.branch_points.iter().map(|&point| point.min(length.updates).min(u32::MAX.into()));
    let Some((first, last)) = points().min().zip(points().max()).filter(|_| can_share(config)) else {
        return Ok(None);
    };
    // Schedules that differ from the start share nothing, and can run side by side.
    let first_factors = [0, 1].map(&curve.factor);
    SharedWork::new(&(Shaping(config), first_factors), (first << 32) | last).map(Some)
}

fn can_share(config: &TrainConfig) -> bool {
    let acting =
        config.callbacks.iter().filter(|callback| !callback.is_watch_only()).map(|callback| &**callback);
    config.model.deterministic()
        && acting.chain(config.lr_scheduler.callback()).all(|callback| callback.traits().ignores_length)
}

/// The settings that shape a state. Fields are left out by name, so that a new one counts by default.
struct Shaping<'a>(&'a TrainConfig);

impl Serialize for Shaping<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut settings = serde_json::to_value(self.0).map_err(ser::Error::custom)?;
        let is_only_factors = self.0.lr_scheduler.callback().is_none();
        for field in ["train_steps", "train_epochs", "save_optimizer"]
            .into_iter()
            .chain(is_only_factors.then_some("lr_scheduler"))
        {
            settings[field].take();
        }
        settings.serialize(serializer)
    }
}
