//! The training loop.

use engine_core::{Context, Error, Result};
use engine_nn::Key;
use engine_nn::kernels::Buffer;

use super::checkpoints::Checkpoints;
use super::gradient::Request;
use super::history::Record;
use super::hooks::{Attached, Role};
use super::preparation::Preparation;
use super::profile::Profile;
use super::recipe::Select;
use super::reuse::Trunk;
use super::state::{Best, TrainState};
use super::{divergence, init, result};
use crate::callback::log::Log;
use crate::callback::watchdog::Watchdog;
use crate::callback::{Hooks, Run};
use crate::inference::Event;
use crate::machine::Machine;

/// Room for what a frozen backbone makes of some 100,000 images.
const MOST_REMEMBERED_BYTES: u64 = 256 << 20;

pub struct Trainer<'a> {
    context: &'a Context,
    parts: Preparation<'a>,
    state: TrainState,
    machine: Machine,
    checkpoints: Checkpoints<'a>,
    profile: Option<Profile>,
    noise: Key,
}

impl<'a> Trainer<'a> {
    /// Starts from the longest stored state that fits, or else from the first weights.
    pub fn new(context: &'a Context, mut parts: Preparation<'a>, watchdog: Watchdog) -> Result<Self> {
        let (setup, length) = (parts.setup, parts.length);
        let (recipe, parameters) = (setup.recipe, &setup.network.parameters);
        let machine = machine(context, &mut parts)?;
        let mut state = TrainState::blank(&parts);
        let trunk = Trunk::open(context, recipe, parts.curve.clone(), length)?;
        let mut checkpoints = Checkpoints::new(context, recipe, parameters, length.per_epoch, trunk)?;
        if !checkpoints.resume(&mut state)? {
            init::initialise(context, setup, &parts.updater.groups, &mut state)?;
        }
        let log = Log::new(context, length.updates, recipe.log_every.get(), &recipe.val_metric_name);
        parts.callbacks.extend([Attached::watching(log), Attached::watching(watchdog)]);
        let (profile, noise) = (context.profile().map(Profile::new), Key::new(recipe.seed).named("noise"));
        Ok(Self { context, parts, state, machine, checkpoints, profile, noise })
    }

    /// Trains to the end and writes the result.
    pub fn run(mut self) -> Result<()> {
        let first = self.state.ledger.updates;
        let outcome = self.train();
        self.context.count("updates_run", self.state.ledger.updates - first);
        self.profile.take().map_or(Ok(()), |profile| profile.finish(self.context))?;
        outcome?;
        // Writing copies the weights, and the replicas' memory makes room for that.
        drop(self.machine);
        result::write(self.context, &self.parts, &self.state)
    }

    fn train(&mut self) -> Result<()> {
        let (per_epoch, log_every) = (self.parts.length.per_epoch, self.parts.setup.recipe.log_every.get());
        self.call(|hooks, run| hooks.before_run(run))?;
        while !self.is_over() {
            if self.context.interrupted() {
                self.checkpoints.save_now(&mut self.state, &mut self.machine)?;
                return Err(Error::interrupted());
            }
            if self.has_reached(per_epoch) {
                self.call(|hooks, run| hooks.before_epoch(run))?;
            }
            self.call(|hooks, run| hooks.before_update(run))?;
            self.update()?;
            self.call(|hooks, run| hooks.after_update(run))?;
            if self.has_reached(Some(log_every)) {
                self.call(|hooks, run| hooks.on_log(run))?;
            }
            if self.has_reached(self.parts.validate_every) {
                self.validate()?;
            }
            if self.has_reached(per_epoch) {
                self.call(|hooks, run| hooks.after_epoch(run))?;
            }
            let is_last = self.is_over();
            self.checkpoints.after_update(&mut self.state, &mut self.machine, is_last)?;
        }
        // From here on the state is no longer that of a longer run, so none of it is stored.
        let validated = self.state.history.validations().last().map(|(update, _)| *update);
        if !self.parts.validator.is_empty() && validated != Some(self.state.ledger.updates) {
            self.validate()?;
        }
        self.call(|hooks, run| hooks.after_run(run))
    }

    fn is_over(&self) -> bool {
        self.state.ledger.updates >= self.parts.length.updates || self.state.ledger.controls.stopped
    }

    fn has_reached(&self, interval: Option<u64>) -> bool {
        interval.is_some_and(|interval| self.state.ledger.updates.is_multiple_of(interval))
    }

    fn update(&mut self) -> Result<()> {
        if self.context.cores() != self.machine.cores() {
            // What is free now leaves out what this run holds already, so its replicas fit in any case.
            let (cores, held) = (self.context.cores(), self.machine.replica_count());
            let memory = self.context.memory().saturating_add(self.parts.budget.total(held));
            self.machine = Machine::new(self.parts.budget.replicas(cores, memory).unwrap_or(held), cores)?;
        }
        let Self { parts, state, machine, profile, .. } = self;
        let (recipe, update, loss_scale) =
            (parts.setup.recipe, state.ledger.updates, state.ledger.scaling.scale);
        let (source, batches) = parts.mixture.next(&state.ledger.taken);
        let phase = parts
            .phases
            .iter_mut()
            .rfind(|phase| phase.start <= update)
            .expect("the first phase starts at 0");
        let differentiator = &mut phase.differentiators[source];
        let request = Request { batches, noise: self.noise.at(update), loss_scale };
        let watcher = profile
            .as_ref()
            .map(|profile| |shard, executed: engine_nn::Executed| profile.record(shard, executed));
        differentiator.run(
            machine,
            &state.weights,
            &request,
            watcher.as_ref().map(|watcher| watcher as _),
        )?;

        let factor = (parts.curve.factor)(update) * state.ledger.controls.rate_scale;
        let loss_is_finite = (differentiator.loss() as f32).is_finite();
        let apply = || parts.updater.apply(machine, differentiator, state, factor);
        let grad_norm =
            if loss_is_finite { Profile::time(profile.as_ref(), "optimizer", apply) } else { f64::NAN };

        let ledger = &mut state.ledger;
        recipe
            .loss_scale
            .iter()
            .for_each(|settings| settings.advance(&mut ledger.scaling, !grad_norm.is_finite()));
        ledger.updates += 1;
        ledger.taken[source] += 1;
        ledger.examples += differentiator.sums.examples;
        ledger.tokens += differentiator.tokens();
        let learning_rate = recipe.optimizer.learning_rate() * factor;
        state.history.push(
            differentiator,
            Record { source, learning_rate, grad_norm, loss_scale, scaling: &ledger.scaling },
        );
        if loss_is_finite && (grad_norm.is_finite() || recipe.loss_scale.is_some()) {
            return Ok(());
        }
        Err(divergence::of_update(self.context, state, (differentiator, &parts.updater), machine, &request)?)
    }

    fn validate(&mut self) -> Result<()> {
        self.call(|hooks, run| hooks.before_validation(run))?;
        let Self {
            parts: Preparation { validator, callbacks, goal, setup, .. },
            state,
            machine,
            profile,
            ..
        } = self;
        let report = Profile::time(profile.as_ref(), "validation", || {
            validator.run(machine, state.kept_weights(), |set, task, event| {
                callbacks.iter_mut().for_each(|Attached { hooks, .. }| match event {
                    Event::Started(batch) => hooks.before_validation_batch(set, batch),
                    Event::Finished(batch, sums, ()) => {
                        hooks.after_validation_batch(set, batch, task.loss(sums))
                    }
                });
            })
        })?;
        let (update, cost) = (state.ledger.updates, goal.as_ref().and_then(|goal| goal.cost(&report)));
        if let Some(cost) = cost.filter(|&cost| state.ledger.best.is_none_or(|best| cost < best.cost)) {
            state.ledger.best = Some(Best { update, cost });
            if setup.recipe.select == Some(Select::Best) {
                let mut best =
                    state.best_weights.take().unwrap_or_else(|| Buffer::zeros(state.weights.len()));
                machine.copy(&mut best, state.kept_weights());
                state.best_weights = Some(best);
            }
        }
        state.history.validations.push((update, report.clone()));
        self.call(|hooks, run| hooks.after_validation(run, &report))
    }

    /// Calls one hook of each callback.
    fn call(&mut self, hook: impl Fn(&mut dyn Hooks, &mut Run) -> Result<()>) -> Result<()> {
        let TrainState { ledger, weights, averaged, memories, history, .. } = &mut self.state;
        let Preparation { callbacks, updater, setup, .. } = &mut self.parts;
        for Attached { hooks, role } in callbacks {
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
                gradient_norms: &|parameter| updater.gradient_norm(parameter),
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

/// As many replicas as the cores and the memory allow.
fn machine(context: &Context, parts: &mut Preparation) -> Result<Machine> {
    // One replica may take more than the step's share, as long as the machine has it.
    let memory = context.memory().max(parts.budget.total(1)).min(context.memory_limit());
    let cores = context.cores();
    let Some(replicas) = parts.budget.replicas(cores, memory) else {
        return Err(parts.budget.refusal(&mut parts.phases, memory)?);
    };
    if replicas < parts.budget.wanted_replicas(cores) {
        context
            .notice(format!("there is memory for only {replicas} shard(s) at once; the result is the same"));
    }
    if parts.length.per_epoch.is_some_and(|per_epoch| parts.length.updates > per_epoch) {
        let spare =
            (memory.saturating_sub(parts.budget.total(replicas)) / 2).min(MOST_REMEMBERED_BYTES) as usize;
        let all: Vec<_> = parts.phases.iter_mut().flat_map(|phase| &mut phase.differentiators).collect();
        let each = spare / all.len();
        all.into_iter().for_each(|differentiator| differentiator.executor.remember_up_to(each));
    }
    Machine::new(replicas, cores)
}
