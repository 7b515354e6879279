//! All that is settled about a run before any weight takes memory. Nothing here changes while it runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use engine_core::{Result, ResultExt};
use engine_nn::Key;

use super::config::{Select, TrainConfig};
use super::freeze;
use super::groups::Groups;
use super::mixture::Mixture;
use super::setup::{Scorers, Setup};
use super::stage::Stage;
use super::state::Progress;
use super::update::Request;
use super::validation::Validator;
use crate::Span;
use crate::callback::{Goal, Outline};
use crate::schedule::{Curve, Length};

pub struct RunPlan<'a> {
    pub setup: &'a Setup<'a>,
    pub scorers: &'a [Scorers<'a>],
    pub length: Length,
    pub curve: Rc<Curve>,
    mixture: Mixture,
    /// The updates before each stretch of the run in which the same parameters are frozen.
    phases: Vec<u64>,
    /// For each of those stretches in turn, one for each dataset.
    pub stages: Vec<Stage<'a>>,
    pub groups: Groups<'a>,
    /// The updates between validations, if there are any before the closing one.
    pub validate_every: Option<u64>,
    /// What makes a validation the best, if its weights are to be the result.
    pub goal: Option<Goal>,
    /// What callbacks are told.
    pub outline: Outline<'a>,
}

impl TrainConfig {
    pub fn length(&self, per_epoch: Option<u64>) -> Result<Length> {
        let in_epochs = || Span::Epochs { epochs: self.train_epochs.unwrap_or(1.0) }.updates(per_epoch);
        let updates = self
            .train_steps
            .map_or_else(in_epochs, Ok)
            .map_err(|error| error.hint("set `train_steps`").at("train_epochs"))?;
        Ok(Length { updates, per_epoch })
    }
}

impl<'a> RunPlan<'a> {
    pub fn new(setup: &'a Setup, scorers: &'a [Scorers]) -> Result<Self> {
        let Setup { config, network, .. } = setup;
        let mixture = Mixture::new(setup)?;
        let length = config.length(mixture.per_epoch)?;
        let curve = config.lr_scheduler.curve(length).at("lr_scheduler")?.into();

        let (mut phases, mut stages) = (Vec::new(), Vec::new());
        for (start, frozen) in freeze::phases(&config.freeze, network, length.per_epoch)? {
            phases.push(start);
            for (set, scorers) in setup.sources.iter().zip(scorers) {
                stages.push(Stage::new(setup, set, &scorers.training, &frozen)?);
            }
        }
        let groups = Groups::new(config, network)?;

        let validator = Validator::new(setup, scorers);
        let given_interval = config
            .validate_every
            .map(|span| span.updates(length.per_epoch))
            .transpose()
            .at("validate_every")?;
        let validate_every = given_interval.or(length.per_epoch).filter(|_| !validator.is_empty());
        let outline = Outline {
            network,
            length,
            scores: validator.scores(),
            val_metric_name: config.metric_name(),
            minimize_val_metric: config.minimize_val_metric,
        };
        let goal =
            (!validator.is_empty()).then(|| outline.goal(None, None)).transpose().at("val_metric_name")?;
        let goal = goal.filter(|_| config.select == Some(Select::Best));
        Ok(Self {
            setup,
            scorers,
            length,
            curve,
            mixture,
            phases,
            stages,
            groups,
            validate_every,
            goal,
            outline,
        })
    }

    /// The update that follows `progress`. `key` is that of the run's random numbers.
    pub fn request(&self, progress: &Progress, key: Key) -> Request {
        let (number, (set, batches)) = (progress.updates, self.mixture.next(&progress.taken));
        let phase = self.phases.partition_point(|start| *start <= number) - 1;
        Request {
            number,
            stage: phase * self.setup.sources.len() + set,
            batches,
            key: key.at(number),
            loss_scale: progress.scaling.scale,
            rate_factor: (self.curve.factor)(number) * progress.controls.rate_scale,
        }
    }

    /// The position of a stage's dataset.
    pub fn set_of(&self, stage: usize) -> usize {
        stage % self.setup.sources.len()
    }

    /// The positions of the parameters that any update reaches.
    pub fn updated(&self) -> BTreeSet<usize> {
        self.stages.iter().flat_map(|stage| &stage.updated).copied().collect()
    }

    /// The most shards of any batch.
    pub fn shards(&self) -> usize {
        self.stages.iter().map(|stage| stage.shards).max().unwrap_or(1)
    }

    /// Whether examples come more than once.
    pub fn repeats(&self) -> bool {
        self.length.per_epoch.is_some_and(|per_epoch| self.length.updates > per_epoch)
    }
}
