//! Making sure of what a step is about to read.
//!
//! A hit in the shared cache needs only a manifest, and one in the workspace only a look at its stamps. The
//! bytes are fetched or read when a step is about to use them. If they turn out bad, the step that made
//! them is reopened.

use engine_workspace::{Depth, Health};

use super::{Scheduler, State};
use crate::config::Use;
use crate::plan::Binding;
use crate::run::ending::Ending;
use crate::run::resolve::load_earlier;
use crate::{Error, Result};

impl Scheduler<'_> {
    /// Proves the results that a node uses in these ways. Unless all are sound, returns its next state.
    pub(super) fn supply(&mut self, index: usize, counts: impl Fn(Use) -> bool) -> Option<State> {
        let mut links = self.plan.nodes[index].links().filter(|(link, _)| counts(link.usage));
        let proven = links.try_for_each(|(link, binding)| match binding {
            Binding::Node(need) => self.prove(*need),
            Binding::Points(needs) => needs.clone().try_for_each(|need| self.prove(need)),
            Binding::Earlier { result, .. } if !self.proven.contains(result) => {
                load_earlier(self.run.workspace(), link, *result, Depth::Content)
                    .map(|_| _ = self.proven.insert(*result))
                    .map_err(|error: Error| error.under(&link.field))
            }
            _ => Ok(()),
        });
        match proven {
            Ok(()) => self.has_reopened_needs(index).then_some(State::Waiting),
            Err(error) => Some(State::Ended(Ending::failed(None, error))),
        }
    }

    /// Whether a node has a result whose bytes this run has not seen.
    pub(super) fn is_unproven(&self, index: usize) -> bool {
        self.endings[index].as_ref().is_some_and(|ending| {
            ending
                .success()
                .is_some_and(|stored| ending.remote.is_some() || !self.proven.contains(&stored.digest))
        })
    }

    /// Fetches a node's result, or reads it whole. If that fails, it reopens the node.
    fn prove(&mut self, index: usize) -> Result<()> {
        let is_unproven = self.is_unproven(index);
        let Some(Ending { key: Some(key), stored: Some(stored), remote, .. }) =
            self.endings[index].as_mut().filter(|_| is_unproven)
        else {
            return Ok(());
        };
        let is_sound = match remote {
            Some(outcome) => {
                let name = &self.plan.nodes[index].name;
                self.run.adopt(name, *key, outcome, &stored.manifest, &self.options.interrupt)?.is_some()
            }
            None => matches!(self.run.workspace().check(stored.digest, Depth::Content)?, Health::Sound(_)),
        };
        if is_sound {
            *remote = None;
            self.proven.insert(stored.digest);
        } else {
            self.endings[index] = None;
            self.reopened.insert(index);
            self.turns.join(index);
            self.enter(index, State::Ready);
        }
        Ok(())
    }

    pub(super) fn has_reopened_needs(&self, index: usize) -> bool {
        self.plan.nodes[index].needs.iter().any(|need| self.endings[*need].is_none())
    }
}
