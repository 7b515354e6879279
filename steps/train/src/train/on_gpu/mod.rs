//! Training on GPUs. The loop is the CPU's, but it runs a few updates ahead of their results.
//!
//! The weights and moments are on the GPU. The host's copy of the state catches up when someone is to see it.

mod gradient;
mod update;

use engine_core::machine::require_memory;
use engine_core::{Context, Result};
use engine_nn::kernels::Buffer;

use self::gradient::Pending;
use super::preparation::Preparation;
use super::profile::Profile;
use super::state::TrainState;
use super::trainer::{Trainer, Turn};
use crate::callback::Sight;
use crate::executor::Watcher;
use crate::gpu::{Card, Gpus, Receipt};
use crate::machine::Machine;

/// Enough to keep a GPU busy while the host prepares, and few enough for Ctrl-C to act soon.
const MOST_IN_FLIGHT: usize = 3;

/// An update whose results have not been read.
pub struct Flight {
    turn: Turn,
    pending: Pending,
    norms: Receipt,
}

/// A machine with as many GPUs as the run asks for, has shards for and can get.
pub fn machine(context: &Context, run: &mut Preparation) -> Result<Machine> {
    run.updater.check_traceable()?;
    require_memory("the host of the GPUs", &run.budget.lasting, context.memory_limit())?;
    let (wanted, shards) =
        (run.setup.recipe.device_count.given().map_or(1, |count| count.get()), run.budget.shards);
    let cards = Card::for_step(context, wanted.min(shards))?;
    if wanted > shards {
        context.notice(format!(
            "a batch is cut into {shards} shard(s), so no more GPUs can share it; to use {wanted}, raise `shards`, \
             which makes this another step"
        ));
    } else if wanted > cards.len() {
        context
            .notice(format!("only {} GPU(s) of one kind are free, which gives the same result", cards.len()));
    }
    let mut gpus = Gpus::new(cards, &run.setup.network.parameters, context.cores())?;
    for replica in &mut gpus.replicas {
        replica.stores.is_worthwhile =
            run.length.per_epoch.is_some_and(|per_epoch| run.length.updates > per_epoch);
    }
    // What cannot run or does not fit is found now, and not after an epoch.
    run.validator.load(gpus.first())?;
    Machine::with_gpus(gpus, context.cores())
}

/// Puts the state that the run starts from on the GPUs.
pub fn upload(context: &Context, state: &mut TrainState, gpus: &mut Gpus) -> Result<()> {
    let name = gpus.first().card.name.clone();
    if let Some(earlier) = state.ledger.gpu.replace(name.clone()).filter(|earlier| *earlier != name) {
        state.ledger.has_changed_gpu = true;
        context.notice(format!(
            "the updates so far ran on {earlier}, so the result will differ slightly from that of one GPU alone"
        ));
    }
    gpus.set_weights(&state.weights)?;
    gpus.moments = state.moments.iter().map(|moment| gpus.first().upload(moment)).collect::<Result<_>>()?;
    gpus.averaged = state.averaged.as_ref().map(|average| gpus.first().upload(average)).transpose()?;
    Ok(())
}

impl Trainer<'_> {
    /// Asks for an update, and reads the results of those that are far enough behind.
    pub(super) fn launch(&mut self, turn: Turn) -> Result<()> {
        let Self { parts, state, machine, profile, flights, .. } = self;
        let gpus = machine.gpus.as_mut().expect("only a machine with GPUs launches");
        let differentiator = &mut parts.phases[turn.phase].differentiators[turn.source];
        let watcher = profile.as_ref().map(|profile| profile as &dyn Watcher);
        let (gradient, pending) = differentiator.start(gpus, &turn.request, watcher)?;
        let is_scaled = parts.setup.recipe.loss_scale.is_some();
        let norms = parts.updater.start(
            gpus,
            (differentiator, gradient),
            &mut state.ledger,
            (turn.factor, is_scaled),
        )?;
        state.ledger.count(turn.source, pending.batches());
        flights.push_back(Flight { turn, pending, norms });
        // The next loss scale depends on whether this update overflows.
        let in_flight = if is_scaled || profile.is_some() { 0 } else { MOST_IN_FLIGHT };
        self.land(in_flight)
    }

    /// Records updates until no more than `in_flight` are left.
    fn land(&mut self, in_flight: usize) -> Result<()> {
        while self.flights.len() > in_flight {
            let Self { parts, state, machine, profile, flights, .. } = self;
            let (Some(Flight { turn, pending, norms }), Some(gpus)) =
                (flights.pop_front(), &mut machine.gpus)
            else {
                unreachable!("a flight is on a GPU")
            };
            let differentiator = &mut parts.phases[turn.phase].differentiators[turn.source];
            let (counts, loss_scale) = (&mut state.ledger.counts, turn.request.loss_scale);
            let finish = || parts.updater.finish(gpus, (differentiator, norms), counts, loss_scale);
            let grad_norm = Profile::time(profile.as_ref(), "optimizer", finish)?;
            differentiator.finish(gpus, pending)?;
            self.record(&turn, grad_norm)?;
        }
        Ok(())
    }

    /// Brings this much of the host's state up to date. On the CPU it always is.
    pub(super) fn catch_up(&mut self, sight: Sight) -> Result<()> {
        if sight >= Sight::History {
            self.land(0)?;
        }
        let is_behind = |gpus: &&mut Gpus| sight == Sight::Weights && !gpus.is_downloaded;
        let Some(gpus) = self.machine.gpus.as_mut().filter(is_behind) else { return Ok(()) };
        let (TrainState { weights, averaged, .. }, first) = (&mut self.state, &mut gpus.replicas[0]);
        first.card.gpu.read(first.weights, 0, weights)?;
        if let Some(array) = gpus.averaged {
            first.card.gpu.read(array, 0, averaged.get_or_insert_with(|| Buffer::zeros(weights.len())))?;
        }
        gpus.is_downloaded = true;
        Ok(())
    }

    /// Brings all of it up to date, to be stored.
    pub(super) fn catch_up_with_moments(&mut self) -> Result<()> {
        self.catch_up(Sight::Weights)?;
        let Some(Gpus { replicas, moments, .. }) = &mut self.machine.gpus else { return Ok(()) };
        let mut pairs = moments.iter().zip(&mut self.state.moments);
        pairs.try_for_each(|(&array, moment)| replicas[0].card.gpu.read(array, 0, moment))
    }
}
