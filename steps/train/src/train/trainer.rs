//! The training loop.

use std::time::{Duration, Instant};

use engine_core::{Context, Error, Ranks, Result};

use super::budget::Budget;
use super::checkpoints::Checkpoints;
use super::devices::{self, Grant};
use super::hooks::{Attached, Role};
use super::learner::Learner;
use super::plan::RunPlan;
use super::profile::Profile;
use super::reuse::Trunk;
use super::state::TrainState;
use super::validation::Validator;
use super::{first_weights, ranks, result};
use crate::callback::log::Log;
use crate::callback::watchdog::Watchdog;
use crate::callback::{Hooks, Occasion, Run, Sight};
use crate::inference::Event;
use crate::scorer::Scorer;

/// An interruption waits for a validation that takes less, and gives up any other.
const SHORT_VALIDATION: Duration = Duration::from_secs(1);

pub struct Trainer<'a> {
    context: &'a Context,
    ranks: &'a Ranks,
    plan: &'a RunPlan<'a>,
    state: TrainState,
    learner: Learner<'a>,
    validator: Validator<'a>,
    callbacks: Vec<Attached<'a>>,
    checkpoints: Checkpoints<'a>,
    /// It holds the reservation of the memory of those above, and so is dropped after them.
    grant: Grant,
}

impl<'a> Trainer<'a> {
    /// Starts from the longest stored state that fits, or else from the first weights.
    pub fn new(
        context: &'a Context,
        ranks: &'a Ranks,
        (plan, budget): (&'a RunPlan<'a>, Budget),
        mut callbacks: Vec<Attached<'a>>,
        watchdog: Watchdog,
    ) -> Result<Self> {
        let (setup, length, config) = (plan.setup, plan.length, plan.setup.config);
        let (mut backend, grant) = devices::open(context, ranks, plan, budget)?;
        let mut validator = Validator::new(setup, plan.scorers);
        // What cannot run or does not fit is found now, and not after an epoch.
        validator.prepare(&mut *backend, plan.repeats())?;

        let mut state = TrainState::blank(plan, &callbacks);
        let trunk = Trunk::open(context, (config, backend.hardware()), plan.curve.clone(), length)?;
        let mut checkpoints = Checkpoints::new(context, ranks, plan, trunk)?;
        if ranks.is_leader() && !checkpoints.resume(&mut state)? {
            first_weights::fill(context, setup, &plan.groups, &mut state)?;
        }
        ranks::hand_out(ranks, &mut state, &mut *backend, plan.groups.parameters)?;
        state.upload(context, &mut *backend)?;
        if state.progress.has_changed_gpu {
            checkpoints.stop_sharing();
        }
        let log = Log::new(context, length.updates, config.log_every.get(), config.metric_name());
        callbacks.extend([Attached::watching(log), Attached::watching(watchdog)]);
        callbacks.retain(|callback| ranks.is_leader() || matches!(callback.role, Role::Acting(_)));
        let learner = Learner::new(context, ranks, plan, backend);
        Ok(Self { context, ranks, plan, state, learner, validator, callbacks, checkpoints, grant })
    }

    /// Trains to the end and writes the result.
    pub fn run(mut self) -> Result<()> {
        let (first, sent) = (self.state.progress.updates, self.ranks.bytes_sent());
        let outcome = self.train();
        if outcome.is_err() {
            self.callbacks.iter_mut().for_each(|callback| callback.hooks.on_failure(&self.state.history));
        }
        ranks::report_traffic(self.context, self.ranks, sent, self.state.progress.updates - first);
        self.context.count("updates_run", self.state.progress.updates - first);
        self.learner
            .backend
            .counters()
            .into_iter()
            .for_each(|(name, amount)| self.context.count(name, amount));
        self.learner.profile.take().map_or(Ok(()), |profile| profile.finish(self.context))?;
        outcome?;
        if !self.ranks.is_leader() {
            return Ok(());
        }
        // Writing copies the weights, and the replicas' memory makes room for that.
        drop(self.learner);
        result::write(self.context, self.plan, &self.state)
    }

    fn train(&mut self) -> Result<()> {
        let (per_epoch, config) = (self.plan.length.per_epoch, self.plan.setup.config);
        self.call(None, |hooks, run| hooks.before_run(run))?;
        if self.state.progress.is_validating && self.has_reached(self.plan.validate_every) {
            self.follow_up()?;
        }
        while !self.is_over() {
            if self.ranks.any("interrupt", self.context.interrupted())? {
                return self.save_and_stop();
            }
            if self.has_reached(per_epoch) {
                self.call(Some(Occasion::Epoch), |hooks, run| hooks.before_epoch(run))?;
            }
            self.call(Some(Occasion::Update), |hooks, run| hooks.before_update(run))?;
            self.grant.follow(self.context, &mut *self.learner.backend);
            self.learner.update(&mut self.state)?;
            self.call(Some(Occasion::Update), |hooks, run| hooks.after_update(run))?;
            if self.has_reached(Some(config.log_every.get())) {
                self.call(Some(Occasion::Log), |hooks, run| hooks.on_log(run))?;
            }
            self.follow_up()?;
        }
        self.catch_up(Sight::Weights)?;
        // From here on the state is no longer that of a longer run, so none of it is shared.
        let validated = self.state.history.validations().last().map(|(update, _)| *update);
        if !self.validator.is_empty() && validated != Some(self.state.progress.updates) {
            self.validate()?;
        }
        if config.save_optimizer {
            self.state.download_moments(self.ranks, &mut *self.learner.backend)?;
        }
        if self.ranks.is_leader() { self.call(None, |hooks, run| hooks.after_run(run)) } else { Ok(()) }
    }

    /// Validates, ends the epoch and stores the state, as far as the last update makes those due.
    fn follow_up(&mut self) -> Result<()> {
        if self.has_reached(self.plan.validate_every) {
            self.validate()?;
        }
        if self.has_reached(self.plan.length.per_epoch) {
            self.call(Some(Occasion::Epoch), |hooks, run| hooks.after_epoch(run))?;
        }
        if let Some(place) = self.checkpoints.due(&self.state, self.is_over())? {
            self.catch_up(Sight::Weights)?;
            self.checkpoints.store(&mut self.state, &mut *self.learner.backend, place)?;
        }
        Ok(())
    }

    /// Always an error: that of the save, or else the interruption.
    fn save_and_stop(&mut self) -> Result<()> {
        self.catch_up(Sight::Weights)?;
        self.checkpoints.save_now(&mut self.state, &mut *self.learner.backend)?;
        Err(Error::interrupted())
    }

    fn is_over(&self) -> bool {
        self.state.progress.updates >= self.plan.length.updates || self.state.progress.controls.stopped
    }

    fn has_reached(&self, interval: Option<u64>) -> bool {
        interval.is_some_and(|interval| self.state.progress.updates.is_multiple_of(interval))
    }

    /// Brings this much of the host's copy of the state up to date.
    fn catch_up(&mut self, sight: Sight) -> Result<()> {
        if sight >= Sight::History {
            self.learner.record_all_but(0, &mut self.state)?;
        }
        let weights = [&mut self.state.model.weights].into_iter().chain(&mut self.state.averaged);
        let mut behind = weights.filter(|array| array.is_stale && sight == Sight::Weights);
        Ok(behind.try_for_each(|array| self.learner.backend.download(array))?)
    }

    fn validate(&mut self) -> Result<()> {
        self.catch_up(Sight::History)?;
        if !std::mem::replace(&mut self.state.progress.is_validating, true) {
            self.call(None, |hooks, run| hooks.before_validation(run))?;
        }
        let Self {
            context,
            ranks,
            state,
            learner: Learner { backend, profile, .. },
            validator,
            callbacks,
            ..
        } = self;
        let tell = |set: &str, scorer: &Scorer, event: Event| {
            callbacks.iter_mut().for_each(|Attached { hooks, .. }| match event {
                Event::Started(batch) => hooks.before_validation_batch(set, batch),
                Event::Finished(batch, sums, ()) => {
                    hooks.after_validation_batch(set, batch, scorer.loss(sums))
                }
            });
        };
        let started = Instant::now();
        let interrupted = || context.interrupted() && started.elapsed() > SHORT_VALIDATION;
        let score = || validator.run((&mut **backend, ranks), state.kept_weights(), &interrupted, tell);
        let report = match Profile::time(profile.as_ref(), "validation", score) {
            Err(error) if error.is_interrupted() => {
                // A longer run need not validate here.
                self.checkpoints.stop_sharing();
                return self.save_and_stop();
            }
            report => report?,
        };
        state.progress.is_validating = false;
        if let Some(cost) = self.plan.goal.as_ref().and_then(|goal| goal.cost(&report)) {
            state.keep_if_best(cost, &mut **backend)?;
        }
        state.history.validations.push((state.progress.updates, report.clone()));
        self.call(None, |hooks, run| hooks.after_validation(run, &report))
    }

    /// Calls one hook of each callback.
    fn call(
        &mut self,
        occasion: Option<Occasion>,
        hook: impl Fn(&mut dyn Hooks, &mut Run) -> Result<()>,
    ) -> Result<()> {
        for position in 0..self.callbacks.len() {
            let hooks = &self.callbacks[position].hooks;
            let otherwise = if hooks.reads_weights() { Sight::Weights } else { Sight::History };
            self.catch_up(occasion.map_or(otherwise, |occasion| hooks.sight(occasion)))?;
            let TrainState { progress, model, averaged, memories, gradient_squares, history, .. } =
                &mut self.state;
            let Attached { hooks, role, .. } = &mut self.callbacks[position];
            let (memory, controls) = match role {
                Role::Acting(position) => (&mut memories[*position], Some(&mut progress.controls)),
                Role::Watching(memory) => (memory, None),
            };
            let mut run = Run {
                context: self.context,
                network: &self.plan.setup.network,
                updates: progress.updates,
                examples: progress.examples,
                tokens: progress.tokens,
                weights: &model.weights.host,
                gradient_norms: &|parameter| gradient_squares[parameter].sqrt(),
                history,
                memory,
                backend: &mut *self.learner.backend,
                current: model.weights.borrow(),
                averaged,
                controls,
            };
            hook(&mut **hooks, &mut run)?;
        }
        Ok(())
    }
}
