//! Saving the state while the run goes on, and finding it again.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use engine_backend::Backend;
use engine_core::{Context, Error, Ranks, Result, ResultExt, Shelf};
use engine_nn::Parameters;

use super::plan::RunPlan;
use super::reuse::Trunk;
use super::state::TrainState;
use crate::span::Period;

enum Due {
    EachUpdates(u64),
    After { period: Duration, since: Instant },
}

/// Where a state goes, and which earlier ones it replaces there.
pub struct Place {
    shelf: Shelf,
    name: String,
    /// Of the earlier states whose names end with this, the newest `keep` stay.
    mark: String,
    keep: usize,
    /// Where other runs find it too, and by what name, until this run ends or saves again.
    loan: Option<(Shelf, String)>,
}

/// A run's recovery checkpoints, and the states that it shares with other runs.
pub struct Checkpoints<'a> {
    context: &'a Context,
    ranks: &'a Ranks,
    parameters: &'a Parameters,
    own: Shelf,
    trunk: Option<Trunk>,
    due: Due,
    keep: usize,
    /// The updates in the newest state that is stored.
    saved: u64,
    writer: Option<JoinHandle<Result<()>>>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(
        context: &'a Context,
        ranks: &'a Ranks,
        plan: &'a RunPlan,
        trunk: Option<Trunk>,
    ) -> Result<Self> {
        let (config, parameters, per_epoch) =
            (plan.setup.config, plan.groups.parameters, plan.length.per_epoch);
        let due = match config.checkpoint_every {
            Period::Work(span) => Due::EachUpdates(span.updates(per_epoch).at("checkpoint_every")?),
            Period::Time { seconds } => Due::After {
                period: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
                since: Instant::now(),
            },
        };
        let keep = config.keep_checkpoints.get() as usize;
        Ok(Self {
            context,
            ranks,
            parameters,
            own: context.checkpoints(),
            trunk,
            due,
            keep,
            saved: 0,
            writer: None,
        })
    }

    /// Takes on the longest stored state that is whole, and says whether there was one.
    pub fn resume(&mut self, state: &mut TrainState) -> Result<bool> {
        let own =
            self.own.names()?.into_iter().filter_map(|name| Some((name.parse::<u64>().ok()?, None, name)));
        let mut candidates: Vec<_> = own.collect();
        if let Some(trunk) = &self.trunk {
            candidates
                .extend(trunk.stored()?.into_iter().map(|(updates, name)| (updates, Some(trunk), name)));
        }
        // The sort is stable, so a checkpoint comes before its own loan.
        candidates.sort_by_key(|(updates, ..)| std::cmp::Reverse(*updates));
        for (updates, trunk, name) in candidates {
            if trunk.is_some_and(|trunk| !name.starts_with(&trunk.name(updates))) {
                continue;
            }
            let (shelf, what) = trunk
                .map_or((&self.own, "checkpoint"), |trunk| (&trunk.shelf, "state that an earlier run kept"));
            let damage = match shelf.get(&name) {
                Ok(None) => continue,
                Ok(Some(bytes)) => state.restore(&bytes, self.parameters).err(),
                Err(error @ engine_workspace::Error::Damaged(_)) => Some(error.into()),
                // It may be whole, so it stays for a better day.
                Err(error) => {
                    let error = Error::from(error);
                    self.context.notice(format!("passing over the {what} after update {updates}: {error}"));
                    continue;
                }
            };
            let Some(damage) = damage else {
                self.context.notice(format!("continuing from the {what} after update {updates}"));
                self.saved = updates;
                return Ok(true);
            };
            self.context.notice(format!("passing over the damaged {what} after update {updates}: {damage}"));
            let _ = shelf.remove(&name);
        }
        Ok(false)
    }

    /// From now on, stores nothing for other runs.
    pub fn stop_sharing(&mut self) {
        self.trunk = None;
    }

    /// Where the state is to be stored, if it is a branch point or a checkpoint is due.
    pub fn due(&self, state: &TrainState, is_last: bool) -> Result<Option<Place>> {
        let updates = state.progress.updates;
        let is_due = match &self.due {
            Due::EachUpdates(period) => updates.is_multiple_of(*period),
            // On a slow disk the next one waits, and the training does not.
            Due::After { period, since } => {
                let is_due =
                    since.elapsed() >= *period && self.writer.as_ref().is_none_or(JoinHandle::is_finished);
                self.ranks.any("checkpoint", is_due && self.ranks.is_leader())?
            }
        };
        let place = self.shared_place(updates, state.progress.controls.stopped);
        Ok(place.or_else(|| (is_due && !is_last).then(|| self.own_place(updates))))
    }

    /// Stores the state, unless it is stored already, and waits until it is durable. It fails if it is not.
    pub fn save_now(&mut self, state: &mut TrainState, backend: &mut dyn Backend) -> Result<()> {
        let updates = state.progress.updates;
        self.wait_or_warn();
        if self.ranks.any("save", updates > self.saved && self.ranks.is_leader())? {
            // People interrupt a run to change its length, which makes it another step.
            // Only like hardware finds a GPU's shared states, and any finds a checkpoint.
            let place = match self.shared_place(updates, true).filter(|_| state.progress.gpu.is_none()) {
                Some(place) => Place { name: place.name + &place.mark, ..place },
                None => self.own_place(updates),
            };
            self.store(state, backend, place)?;
            self.wait()?;
        }
        if updates > 0 && updates == self.saved {
            self.context.notice(format!(
                "saved after update {updates}; the same command continues from there, unless it forces this step"
            ));
        }
        Ok(())
    }

    fn own_place(&self, updates: u64) -> Place {
        // After a crash, too, people change a run's length.
        let loan = self.shared_place(updates, true).map(|place| (place.shelf, place.name));
        let name = format!("{updates:012}");
        Place { shelf: self.own.clone(), name, mark: String::new(), keep: self.keep - 1, loan }
    }

    /// A state there replaces only those that this step kept because it was interrupted.
    fn shared_place(&self, updates: u64, ends_here: bool) -> Option<Place> {
        let trunk = self.trunk.as_ref().filter(|trunk| trunk.branches_at(updates, ends_here))?;
        let (name, mark) = (trunk.name(updates), trunk.pause_mark.clone());
        Some(Place { shelf: trunk.shelf.clone(), name, mark, keep: 0, loan: None })
    }

    /// Only the copy holds the training up. The oldest go once the new one is durable.
    pub fn store(
        &mut self,
        state: &mut TrainState,
        backend: &mut dyn Backend,
        Place { shelf, name, mark, keep, loan }: Place,
    ) -> Result<()> {
        self.wait_or_warn();
        state.download_moments(self.ranks, backend)?;
        if !self.ranks.is_leader() {
            return Ok(());
        }
        let encoded = state.encode(backend, self.parameters)?;
        let write = move || {
            shelf.put(&name, bytemuck::cast_slice(&encoded))?;
            loan.map_or(Ok(()), |(trunk, alias)| shelf.lend(&name, &trunk, &alias))?;
            // Later ones that could not be read must not push this one out.
            let earlier = shelf.names()?.into_iter().rev().filter(|old| *old < name && old.ends_with(&mark));
            earlier.skip(keep).try_for_each(|old| Ok(shelf.remove(&old)?))
        };
        self.writer = Some(thread::Builder::new().spawn(write)?);
        self.saved = state.progress.updates;
        if let Due::After { since, .. } = &mut self.due {
            *since = Instant::now();
        }
        Ok(())
    }

    /// Waits for the state that is being written.
    fn wait(&mut self) -> Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        let written = writer.join().unwrap_or_else(|_| Err(Error::new("its writer panicked")));
        written.map_err(|error| {
            error.context(format!("the state after update {} was not saved", std::mem::take(&mut self.saved)))
        })
    }

    /// The run is worth more than one of its checkpoints, so a failed write does not end it.
    fn wait_or_warn(&mut self) {
        self.wait().unwrap_or_else(|error| self.context.notice(error));
    }
}

impl Drop for Checkpoints<'_> {
    fn drop(&mut self) {
        self.wait_or_warn();
    }
}
