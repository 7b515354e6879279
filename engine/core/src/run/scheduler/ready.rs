//! Looking nodes up in the workspace.

use engine_workspace::{Area, Depth, Status};

use super::{Scheduler, State};
use crate::run::ending::Ending;
use crate::run::lookup::{Finder, Lookup};
use crate::run::resolve::{Resolved, resolve};
use crate::{Error, Result};

/// How many nodes are looked up while clean-up is held off.
const BATCH: usize = 256;

impl Scheduler<'_> {
    pub(super) fn move_ready(&mut self) {
        let (uses, finder) = (self.run.uses(), Finder::new(self.plan, Some(self.run)));
        while !self.ready.is_empty() {
            uses.in_batch(|| {
                for _ in 0..BATCH {
                    let Some(index) = self.ready.pop() else { break };
                    let next = self.after_ready(index, &finder);
                    self.enter(index, next);
                }
            });
        }
    }

    fn after_ready(&mut self, index: usize, finder: &Finder) -> State {
        let node = &self.plan.nodes[index];
        if self.options.is_interrupted() {
            return State::Ended(Ending::new(Status::Skipped, None));
        } else if self.has_reopened_needs(index) {
            return State::Waiting;
        } else if let Some(ending) = Ending::for_lack(node, &self.endings) {
            return State::Ended(ending);
        }
        // If the other process's result has turned out damaged, it is computed here after all.
        let elsewhere = self.options.settled.get(&node.name).filter(|_| !self.reopened.contains(&index));
        let elsewhere = match elsewhere.and_then(|settled| settled.ending(node, self.run)) {
            Some(ending) if ending.stored.is_none() => return State::Ended(ending),
            other => other,
        };
        let resolved = match resolve(self.plan, node, &self.endings) {
            Ok(resolved) => resolved,
            // A value that it takes may come from a bad result.
            Err(_) if node.awaits_values() && node.needs.iter().any(|need| self.is_unproven(*need)) => {
                return self.supply(index, |_| true).unwrap_or(State::Ready);
            }
            Err(error) => return State::Ended(Ending::failed(None, error)),
        };
        if let Err(error) = self.run.use_entry(Area::Keys, resolved.key) {
            return State::Ended(Ending::failed(Some(resolved.key), error.into()));
        } else if let Some(ending) = elsewhere {
            if ending.key.map(|key| self.run.workspace().config_key(key)) == Some(resolved.key) {
                return State::Ended(ending);
            }
            let error = Error::new("its job read a result that has been replaced since")
                .hint("run the pipeline again");
            return State::Ended(Ending::failed(Some(resolved.key), error));
        }
        match self.look_up(index, &resolved, finder) {
            Ok(Lookup::Hit(ending)) => self.ended_here(index, *ending),
            Ok(Lookup::Miss) => State::Missing(resolved),
            Ok(Lookup::Damaged(why)) => {
                self.say(index, &format!("its stored result is damaged ({why}), so it runs again"));
                State::Missing(resolved)
            }
            Err(error) => State::Ended(Ending::failed(Some(resolved.key), error)),
        }
    }

    pub(super) fn may_be_cached(&self, index: usize, resolved: &Resolved) -> bool {
        !self.forced[index] && resolved.instance(&self.plan.nodes[index]).cacheable()
    }

    pub(super) fn look_up(&self, index: usize, resolved: &Resolved, finder: &Finder) -> Result<Lookup> {
        if !self.may_be_cached(index, resolved) {
            return Ok(Lookup::Miss);
        }
        let depth = if self.reopened.contains(&index) { Depth::Content } else { Depth::Stamps };
        finder.here(resolved, depth)
    }
}
