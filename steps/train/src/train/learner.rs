//! Updates: a batch and the state give a gradient, and that gives the next state.
//!
//! A back end may run a few updates ahead of their results. Those are pending until they are in the history.

use std::collections::VecDeque;

use engine_backend::{Backend, Setting, Ticket, Watcher};
use engine_core::{Context, Ranks, Result};
use engine_nn::Key;

use super::divergence::{self, Culprits};
use super::history::Record;
use super::loss_scale::LossScale;
use super::plan::RunPlan;
use super::profile::Profile;
use super::state::TrainState;
use super::update::{Request, Shards, Update};
use crate::executor::Executor;

pub struct Learner<'a> {
    context: &'a Context,
    ranks: &'a Ranks,
    plan: &'a RunPlan<'a>,
    pub backend: Box<dyn Backend>,
    pub profile: Option<Profile>,
    /// One for each stage.
    executors: Vec<Executor<'a>>,
    key: Key,
    pending: VecDeque<Pending>,
    spare: Vec<Update>,
    /// For each parameter: what its optimizer was last told, and the sum of the squares of its scaled gradient.
    settings: Vec<Setting>,
    squares: Vec<f64>,
}

/// An update that has been asked for.
struct Pending {
    request: Request,
    update: Update,
    /// For its losses and metrics, until they are collected.
    sums: Option<Ticket>,
    /// For the norms of its gradient, if that was applied.
    norms: Option<Ticket>,
}

impl<'a> Learner<'a> {
    pub fn new(
        context: &'a Context,
        ranks: &'a Ranks,
        plan: &'a RunPlan<'a>,
        backend: Box<dyn Backend>,
    ) -> Self {
        let parameters = plan.groups.parameters.len();
        Self {
            context,
            ranks,
            plan,
            backend,
            profile: context.profile().map(Profile::new),
            executors: plan.stages.iter().map(|stage| Executor::new(stage.programs.clone())).collect(),
            key: Key::new(plan.setup.config.seed).named("noise"),
            pending: VecDeque::new(),
            spare: Vec::new(),
            settings: vec![Setting::default(); parameters],
            squares: vec![0.0; parameters],
        }
    }

    /// Asks for the next update, and records those that are far enough behind.
    pub fn update(&mut self, state: &mut TrainState) -> Result<()> {
        let (plan, request) = (self.plan, self.plan.request(&state.progress, self.key));
        let (stage, config, mut update) =
            (&plan.stages[request.stage], plan.setup.config, self.spare.pop().unwrap_or_default());
        update.load(&request, stage, &mut self.executors[request.stage], &mut *self.backend)?;
        state.progress.count(plan.set_of(request.stage), &update.batches);

        let batch = shards(
            plan,
            &self.executors,
            (&update, &request),
            self.profile.as_ref().map(|it| it as &dyn Watcher),
        );
        let (gradient, sums) = self.backend.differentiate(state.model.weights.borrow(), &batch)?;
        let mut pending = Pending { request, update, sums: Some(sums), norms: None };
        if self.backend.lookahead() == 0 {
            self.collect(&mut pending)?;
        }

        // Weights that stay as they were let a failed update be repeated, to find what went wrong.
        if pending.sums.is_some() || (stage.loss(&pending.update.sums) as f32).is_finite() {
            let step = plan.groups.step(
                (config, &pending.request),
                &stage.updated,
                &mut state.progress.counts,
                &mut self.settings,
            );
            let apply = || self.backend.apply(std::mem::take(&mut state.model), gradient, &step);
            let (next, norms) = Profile::time(self.profile.as_ref(), "optimizer", apply)?;
            (state.model, pending.norms) = (next, Some(norms));
        }
        self.pending.push_back(pending);
        // The next loss scale depends on whether this update overflows.
        let waits = config.loss_scale.is_some() || self.profile.is_some();
        let (left, profile) = (if waits { 0 } else { self.backend.lookahead() }, self.profile.take());
        let is_behind = self.backend.lookahead() > 0;
        let recorded =
            Profile::time(profile.as_ref().filter(|_| is_behind), "waiting for the device", || {
                self.record_all_but(left, state)
            });
        self.profile = profile;
        recorded
    }

    /// Adds pending updates to the history until no more than `left` are left, and fails if one diverged.
    pub fn record_all_but(&mut self, left: usize, state: &mut TrainState) -> Result<()> {
        while self.pending.len() > left {
            let mut pending = self.pending.pop_front().expect("there is one");
            self.collect(&mut pending)?;
            let grad_norm = self.norm(&mut pending, state)?;
            self.record(&pending, grad_norm, state)?;
            self.spare.push(pending.update);
        }
        Ok(())
    }

    fn collect(&mut self, Pending { request, update, sums, .. }: &mut Pending) -> Result<()> {
        let Some(ticket) = sums.take() else { return Ok(()) };
        self.backend.collect(ticket, &shards(self.plan, &self.executors, (update, request), None))?;
        update.add_up(self.ranks)
    }

    /// The gradient's norm before clipping. If that is not finite, the update does not count for the optimizers.
    fn norm(&mut self, pending: &mut Pending, state: &mut TrainState) -> Result<f64> {
        let Some(ticket) = pending.norms.take() else { return Ok(f64::NAN) };
        let is_finite = self.backend.norms(ticket, &mut self.squares)?;
        let (updated, scale) = (&self.plan.stages[pending.request.stage].updated, pending.request.loss_scale);
        updated
            .iter()
            .for_each(|&index| state.gradient_squares[index] = self.squares[index] * (1.0 / (scale * scale)));
        let norm = updated.iter().map(|&index| self.squares[index]).sum::<f64>().sqrt() / scale;
        if !is_finite {
            self.plan.groups.learned(updated).for_each(|index| state.progress.counts[index] -= 1);
        }
        Ok(if is_finite || !norm.is_finite() { norm } else { f64::INFINITY })
    }

    fn record(
        &mut self,
        Pending { request, update, .. }: &Pending,
        grad_norm: f64,
        state: &mut TrainState,
    ) -> Result<()> {
        let (config, stage, progress) =
            (self.plan.setup.config, &self.plan.stages[request.stage], &mut state.progress);
        if let Some(settings) = &config.loss_scale {
            settings.advance(&mut progress.scaling, !grad_norm.is_finite());
        }
        let (loss, learning_rate) =
            (stage.loss(&update.sums), config.optimizer.learning_rate() * request.rate_factor);
        let (source, loss_scale, overflows) =
            (self.plan.set_of(request.stage), request.loss_scale, progress.scaling.overflows);
        let record = Record { source, loss, learning_rate, grad_norm, loss_scale, overflows };
        state.history.push(stage.programs.scorer, &update.sums, record);
        if let Some(problem) = LossScale::stall(&progress.scaling, progress.updates, false) {
            return Err(divergence::remember(self.context, state, &problem)?);
        }
        if (loss as f32).is_finite() && (grad_norm.is_finite() || config.loss_scale.is_some()) {
            return Ok(());
        }
        // Later updates may have been asked for, which the back end has skipped.
        progress.updates = request.number + 1;
        let culprits = Culprits::default();
        // Frozen layers must run again too.
        let again = Shards {
            repeats: false,
            ..shards(self.plan, &self.executors, (update, request), Some(&culprits))
        };
        let (_, ticket) = self.backend.differentiate(state.model.weights.borrow(), &again)?;
        self.backend.collect(ticket, &again)?;
        Err(divergence::of_update(self.context, self.ranks, state, loss as f32, culprits)?)
    }
}

fn shards<'a>(
    plan: &'a RunPlan,
    executors: &'a [Executor],
    (update, request): (&'a Update, &'a Request),
    watcher: Option<&'a dyn Watcher>,
) -> Shards<'a> {
    let (stage, executor) = (&plan.stages[request.stage], &executors[request.stage]);
    Shards { update, request, stage, executor, repeats: plan.repeats(), watcher }
}
