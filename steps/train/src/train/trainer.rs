//! The training loop.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use engine_core::{Context, Error, Ranks, Result};
use engine_nn::Key;

use super::checkpoints::Checkpoints;
use super::gradient::Request;
use super::history::Record;
use super::hooks::{Attached, Role};
use super::loss_scale::LossScale;
use super::on_gpu::{self, Flight};
use super::preparation::Preparation;
use super::profile::Profile;
use super::reuse::Trunk;
use super::state::TrainState;
use super::{budget, divergence, first_weights, ranks, result};
use crate::callback::log::Log;
use crate::callback::watchdog::Watchdog;
use crate::callback::{Hooks, Occasion, Run, Sight};
use crate::executor::Watcher;
use crate::inference::Event;
use crate::machine::Machine;
use crate::task::Task;

/// An interruption waits for a validation that takes less, and gives up any other.
const SHORT_VALIDATION: Duration = Duration::from_secs(1);

pub struct Trainer<'a> {
    context: &'a Context,
    pub(super) state: TrainState,
    pub(super) machine: Machine,
    checkpoints: Checkpoints<'a>,
    /// It holds the reservation of the memory of those above, and so is dropped after them.
    pub(super) parts: Preparation<'a>,
    pub(super) profile: Option<Profile>,
    noise: Key,
    /// The updates that GPUs have been asked for, and that are not yet in the history.
    pub(super) flights: VecDeque<Flight>,
}

/// What is settled about an update before it is computed.
pub struct Turn {
    /// The updates before it.
    update: u64,
    /// The positions of its phase and its dataset.
    pub phase: usize,
    pub source: usize,
    pub request: Request,
    /// What the learning rates are multiplied by.
    pub factor: f64,
}

impl<'a> Trainer<'a> {
    /// Starts from the longest stored state that fits, or else from the first weights.
    pub fn new(
        context: &'a Context,
        ranks: &Ranks,
        mut parts: Preparation<'a>,
        watchdog: Watchdog,
    ) -> Result<Self> {
        let (setup, length) = (parts.setup, parts.length);
        let (recipe, parameters) = (setup.recipe, &setup.network.parameters);
        let mut machine = budget::first_machine(context, ranks, &mut parts)?;
        let mut state = TrainState::blank(&parts);
        let gpu = machine.gpus.as_mut().map(|gpus| gpus.first().card.name.as_str());
        let trunk = Trunk::open(context, (recipe, gpu), parts.curve.clone(), length)?;
        let mut checkpoints = Checkpoints::new(context, recipe, parameters, length.per_epoch, trunk)?;
        if ranks.is_leader() && !checkpoints.resume(&mut state)? {
            first_weights::fill(context, setup, &parts.updater.groups, &mut state)?;
        }
        ranks::hand_out(&mut state, &mut machine, parameters)?;
        machine.gpus.as_mut().map_or(Ok(()), |gpus| on_gpu::upload(context, &mut state, gpus))?;
        if state.ledger.has_changed_gpu {
            checkpoints.stop_sharing();
        }
        let log = Log::new(context, length.updates, recipe.log_every.get(), recipe.metric_name());
        parts.callbacks.extend([Attached::watching(log), Attached::watching(watchdog)]);
        parts.callbacks.retain(|callback| ranks.is_leader() || matches!(callback.role, Role::Acting(_)));
        let (profile, noise) = (context.profile().map(Profile::new), Key::new(recipe.seed).named("noise"));
        Ok(Self { context, parts, state, machine, checkpoints, profile, noise, flights: VecDeque::new() })
    }

    /// Trains to the end and writes the result.
    pub fn run(mut self) -> Result<()> {
        let first = self.state.ledger.updates;
        let sent = self.machine.ranks().bytes_sent();
        let outcome = self.train();
        ranks::report_traffic(self.context, &self.machine, sent, self.state.ledger.updates - first);
        self.context.count("updates_run", self.state.ledger.updates - first);
        self.profile.take().map_or(Ok(()), |profile| profile.finish(self.context))?;
        outcome?;
        if !self.machine.ranks().is_leader() {
            return Ok(());
        }
        // Writing copies the weights, and the replicas' memory makes room for that.
        drop(self.machine);
        result::write(self.context, &self.parts, &self.state)
    }

    fn train(&mut self) -> Result<()> {
        let (per_epoch, log_every) = (self.parts.length.per_epoch, self.parts.setup.recipe.log_every.get());
        self.call(None, |hooks, run| hooks.before_run(run))?;
        if self.state.ledger.is_validating && self.has_reached(self.parts.validate_every) {
            self.follow_up()?;
        }
        while !self.is_over() {
            if self.machine.ranks().any("interrupt", self.context.interrupted())? {
                return self.save_and_stop();
            }
            if self.has_reached(per_epoch) {
                self.call(Some(Occasion::Epoch), |hooks, run| hooks.before_epoch(run))?;
            }
            self.call(Some(Occasion::Update), |hooks, run| hooks.before_update(run))?;
            self.update()?;
            self.call(Some(Occasion::Update), |hooks, run| hooks.after_update(run))?;
            if self.has_reached(Some(log_every)) {
                self.call(Some(Occasion::Log), |hooks, run| hooks.on_log(run))?;
            }
            self.follow_up()?;
        }
        self.catch_up(Sight::Weights)?;
        // From here on the state is no longer that of a longer run, so none of it is shared.
        let validated = self.state.history.validations().last().map(|(update, _)| *update);
        if !self.parts.validator.is_empty() && validated != Some(self.state.ledger.updates) {
            self.validate()?;
        }
        if self.parts.setup.recipe.save_optimizer {
            self.catch_up_with_moments()?;
            ranks::collect_moments(&mut self.state, &self.machine)?;
        }
        if self.machine.ranks().is_leader() {
            self.call(None, |hooks, run| hooks.after_run(run))
        } else {
            Ok(())
        }
    }

    /// Validates, ends the epoch and stores the state, as far as the last update makes those due.
    fn follow_up(&mut self) -> Result<()> {
        if self.has_reached(self.parts.validate_every) {
            self.validate()?;
        }
        if self.has_reached(self.parts.length.per_epoch) {
            self.call(Some(Occasion::Epoch), |hooks, run| hooks.after_epoch(run))?;
        }
        if let Some(place) = self.checkpoints.due(&self.state, &self.machine, self.is_over())? {
            self.catch_up_with_moments()?;
            self.checkpoints.store(&mut self.state, &mut self.machine, place)?;
        }
        Ok(())
    }

    /// Always an error: that of the save, or else the interruption.
    fn save_and_stop(&mut self) -> Result<()> {
        self.catch_up_with_moments()?;
        self.checkpoints.save_now(&mut self.state, &mut self.machine)?;
        Err(Error::interrupted())
    }

    fn is_over(&self) -> bool {
        self.state.ledger.updates >= self.parts.length.updates || self.state.ledger.controls.stopped
    }

    fn has_reached(&self, interval: Option<u64>) -> bool {
        interval.is_some_and(|interval| self.state.ledger.updates.is_multiple_of(interval))
    }

    fn update(&mut self) -> Result<()> {
        let Self { context, parts, state, machine, profile, .. } = self;
        if context.cores() != machine.cores() && machine.gpus.is_none() {
            *machine = parts.budget.larger_machine(context, machine)?;
        }
        let update = state.ledger.updates;
        let (source, batches) = parts.mixture.next(&state.ledger.taken);
        let phase = parts.phases.partition_point(|phase| phase.start <= update) - 1;
        let request =
            Request { batches, noise: self.noise.at(update), loss_scale: state.ledger.scaling.scale };
        let factor = (parts.curve.factor)(update) * state.ledger.controls.rate_scale;
        let turn = Turn { update, phase, source, request, factor };
        if machine.gpus.is_some() {
            return self.launch(turn);
        }

        let differentiator = &mut parts.phases[phase].differentiators[source];
        let watcher = profile.as_ref().map(|profile| profile as &dyn Watcher);
        differentiator.run(machine, &state.weights, &turn.request, watcher)?;
        let loss_is_finite = (differentiator.loss() as f32).is_finite();
        let apply = || parts.updater.apply(machine, differentiator, state, factor);
        let grad_norm =
            if loss_is_finite { Profile::time(profile.as_ref(), "optimizer", apply) } else { f64::NAN };
        state.ledger.count(source, &differentiator.batches);
        self.record(&turn, grad_norm)
    }

    /// Adds the update that its differentiator has last finished to the history, and fails if it diverged.
    pub(super) fn record(&mut self, turn: &Turn, grad_norm: f64) -> Result<()> {
        let Self { context, parts, state, machine, .. } = self;
        let Turn { update, phase, source, ref request, factor } = *turn;
        let (recipe, differentiator) = (parts.setup.recipe, &mut parts.phases[phase].differentiators[source]);
        let TrainState { ledger, history, gradient_squares, .. } = state;
        parts.updater.note_squares(differentiator, gradient_squares);
        if let Some(settings) = &recipe.loss_scale {
            settings.advance(&mut ledger.scaling, !grad_norm.is_finite());
        }
        let (learning_rate, overflows) =
            (recipe.optimizer.learning_rate() * factor, ledger.scaling.overflows);
        let loss_scale = request.loss_scale;
        history.push(differentiator, Record { source, learning_rate, grad_norm, loss_scale, overflows });
        if let Some(problem) = LossScale::stall(&state.ledger.scaling, state.ledger.updates, false) {
            return Err(divergence::remember(context, state, &problem)?);
        }
        if (differentiator.loss() as f32).is_finite()
            && (grad_norm.is_finite() || recipe.loss_scale.is_some())
        {
            return Ok(());
        }
        // A GPU may have been asked for later updates, which it has skipped.
        state.ledger.updates = update + 1;
        Err(divergence::of_update(context, state, differentiator, machine, request)?)
    }

    fn validate(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.state.ledger.is_validating, true) {
            self.call(None, |hooks, run| hooks.before_validation(run))?;
        }
        let Self { context, parts, state, machine, profile, .. } = self;
        let tell = |set: &str, task: &Task, event: Event| {
            parts.callbacks.iter_mut().for_each(|Attached { hooks, .. }| match event {
                Event::Started(batch) => hooks.before_validation_batch(set, batch),
                Event::Finished(batch, sums, ()) => hooks.after_validation_batch(set, batch, task.loss(sums)),
            });
        };
        let started = Instant::now();
        let interrupted = || context.interrupted() && started.elapsed() > SHORT_VALIDATION;
        let score = || parts.validator.run(machine, state.kept_weights(), &interrupted, tell);
        let report = match Profile::time(profile.as_ref(), "validation", score) {
            Err(error) if error.is_interrupted() => {
                // A longer run need not validate here.
                self.checkpoints.stop_sharing();
                return self.save_and_stop();
            }
            report => report?,
        };
        state.ledger.is_validating = false;
        if let Some(cost) = parts.goal.as_ref().and_then(|goal| goal.cost(&report)) {
            state.keep_if_best(cost, machine);
        }
        state.history.validations.push((state.ledger.updates, report.clone()));
        self.call(None, |hooks, run| hooks.after_validation(run, &report))
    }

    /// Calls one hook of each callback.
    fn call(
        &mut self,
        occasion: Option<Occasion>,
        hook: impl Fn(&mut dyn Hooks, &mut Run) -> Result<()>,
    ) -> Result<()> {
        for position in 0..self.parts.callbacks.len() {
            if self.machine.gpus.is_some() {
                let hooks = &self.parts.callbacks[position].hooks;
                self.catch_up(occasion.map_or(Sight::Weights, |occasion| hooks.sight(occasion)))?;
            }
            let TrainState { ledger, weights, averaged, memories, gradient_squares, history, .. } =
                &mut self.state;
            let Preparation { callbacks, setup, .. } = &mut self.parts;
            let Attached { hooks, role, .. } = &mut callbacks[position];
            let (memory, controls) = match role {
                Role::Acting(position) => (&mut memories[*position], Some(&mut ledger.controls)),
                Role::Watching(memory) => (memory, None),
            };
            let mut run = Run {
                context: self.context,
                network: &setup.network,
                updates: ledger.updates,
                examples: ledger.examples,
                tokens: ledger.tokens,
                weights,
                gradient_norms: &|parameter| gradient_squares[parameter].sqrt(),
                history,
                memory,
                machine: &mut self.machine,
                averaged,
                controls,
            };
            hook(&mut **hooks, &mut run)?;
        }
        Ok(())
    }
}
