//! Starting steps.

use std::sync::mpsc::Sender;
use std::thread::{self, Scope};
use std::time::Duration;

use engine_workspace::Status;

use super::{Scheduler, State};
use crate::run::ending::Ending;
use crate::run::lookup::{Finder, Lookup};
use crate::run::resolve::Resolved;
use crate::{Error, Result};

/// A step that waited longer than this asks the shared cache again before it starts.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);
const STACK: usize = 16 << 20;

impl<'a> Scheduler<'a> {
    /// Takes the nodes in order, for as long as they fit and none before them is asking again.
    pub(super) fn move_queued(&mut self) {
        while self.missing.is_empty()
            && let Some(first) = self.queued.first_entry()
            && self.machine.fits(first.get().instance(&self.plan.nodes[*first.key()]))
        {
            let (index, resolved) = first.remove_entry();
            let key = resolved.key;
            let next = self.after_queued(index, resolved);
            self.enter(index, next.unwrap_or_else(|error| State::Ended(Ending::failed(Some(key), error))));
        }
    }

    fn after_queued(&mut self, index: usize, resolved: Resolved) -> Result<State> {
        if self.options.is_interrupted() {
            return Ok(State::Ended(Ending::new(Status::Skipped, Some(resolved.key))));
        } else if self.asked.get(&index).is_some_and(|asked| asked.elapsed() > ASK_AGAIN_AFTER) {
            return Ok(State::Missing(resolved));
        }
        let Some(lock) = self.run.try_lock(resolved.key)? else { return Ok(State::LockedOut(resolved)) };
        // Someone may have finished it since the first look.
        Ok(match self.look_up(index, &resolved, &Finder::new(self.plan, Some(self.run)))? {
            Lookup::Hit(ending) => self.ended_here(index, *ending),
            Lookup::Miss | Lookup::Damaged(_) => State::Running(resolved, lock),
        })
    }

    pub(super) fn start_threads<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, '_>,
        endings: &Sender<(usize, Ending)>,
    ) where
        'a: 'scope,
    {
        // Cores that are handed out are not taken back, so none go while a ready step may want them.
        if self.is_settled() {
            self.machine.share_out(&Vec::from_iter(self.starting.iter().map(|(index, ..)| *index)));
        }
        for (index, attempt, lock) in std::mem::take(&mut self.starting) {
            let endings = endings.clone();
            let work = move || {
                let ending = attempt.run();
                drop(lock);
                let _ = endings.send((index, ending));
            };
            if let Err(error) = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work) {
                self.machine.release(index);
                let error = Error::from(error).context("cannot start a thread");
                self.enter(index, State::Ended(Ending::failed(None, error)));
            }
        }
    }
}
