//! Everything that a run is made of, checked and planned before any weight takes memory.

use std::collections::BTreeSet;
use std::rc::Rc;

use engine_core::{Result, ResultExt};

use super::budget::Budget;
use super::freeze;
use super::gradient::Differentiator;
use super::groups::Groups;
use super::hooks::{self, Attached};
use super::mixture::Mixture;
use super::recipe::{Recipe, Select};
use super::setup::{Setup, Tasks};
use super::update::Updater;
use super::validation::Validator;
use crate::Span;
use crate::callback::{Goal, Outline};
use crate::schedule::{Curve, Length};

pub struct Preparation<'a> {
    pub setup: &'a Setup<'a>,
    pub tasks: &'a [Tasks<'a>],
    pub length: Length,
    pub curve: Rc<Curve>,
    pub mixture: Mixture,
    pub phases: Vec<Phase<'a>>,
    pub updater: Updater<'a>,
    pub validator: Validator<'a>,
    /// The updates between validations, if there are any before the closing one.
    pub validate_every: Option<u64>,
    /// What makes a validation the best, if its weights are to be the result.
    pub goal: Option<Goal>,
    pub callbacks: Vec<Attached<'a>>,
    pub budget: Budget,
}

/// A stretch of the run in which the same parameters are frozen.
pub struct Phase<'a> {
    /// The updates before it.
    pub start: u64,
    /// One for each dataset.
    pub differentiators: Vec<Differentiator<'a>>,
}

impl Recipe {
    pub fn length(&self, per_epoch: Option<u64>) -> Result<Length> {
        let in_epochs = || Span::Epochs { epochs: self.train_epochs.unwrap_or(1.0) }.updates(per_epoch);
        let updates = self
            .train_steps
            .map_or_else(in_epochs, Ok)
            .map_err(|error| error.hint("set `train_steps`").at("train_epochs"))?;
        Ok(Length { updates, per_epoch })
    }
}

impl<'a> Preparation<'a> {
    pub fn new(setup: &'a Setup, tasks: &'a [Tasks]) -> Result<Self> {
        let Setup { recipe, network, .. } = setup;
        let mixture = Mixture::new(setup)?;
        let length = recipe.length(mixture.per_epoch)?;
        let curve = recipe.lr_scheduler.curve(length).at("lr_scheduler")?.into();

        let mut phases = Vec::new();
        for (start, frozen) in freeze::phases(&recipe.freeze, network, length.per_epoch)? {
            let differentiators = setup
                .sources
                .iter()
                .zip(tasks)
                .map(|(source, tasks)| Differentiator::new(setup, source, &tasks.training, &frozen));
            phases.push(Phase { start, differentiators: differentiators.collect::<Result<_>>()? });
        }
        let updater = Updater::new(recipe, Groups::new(recipe, network)?);

        let mut validator = Validator::new(setup, tasks);
        let given_interval = recipe
            .validate_every
            .map(|span| span.updates(length.per_epoch))
            .transpose()
            .at("validate_every")?;
        let validate_every = given_interval.or(length.per_epoch).filter(|_| !validator.is_empty());
        let outline = Outline {
            network,
            length,
            scores: validator.scores(),
            val_metric_name: recipe.metric_name(),
            minimize_val_metric: recipe.minimize_val_metric,
        };
        let goal =
            (!validator.is_empty()).then(|| outline.goal(None, None)).transpose().at("val_metric_name")?;
        let goal = goal.filter(|_| recipe.select == Some(Select::Best));
        let callbacks = hooks::attach(recipe, &outline)?;
        let budget = Budget::new(recipe, &updater.groups, &callbacks, &mut phases, validator.footprint()?)?;
        Ok(Self {
            setup,
            tasks,
            length,
            curve,
            mixture,
            phases,
            updater,
            validator,
            validate_every,
            goal,
            callbacks,
            budget,
        })
    }

    /// The positions of the parameters that any update reaches.
    pub fn updated(&self) -> BTreeSet<usize> {
        let differentiators = self.phases.iter().flat_map(|phase| &phase.differentiators);
        differentiators.flat_map(|source| &source.updated).copied().collect()
    }
}
