//! Between a miss in the workspace and the queue: asking the shared cache, and making sure of what a step reads.
//!
//! A hit in the shared cache needs only a manifest, and one in the workspace only a look at its stamps. The
//! bytes are fetched or read when a step is about to use them. If they turn out bad, the step that made
//! them is reopened.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Instant;

use engine_workspace::{Depth, Digest, Health, Manifest, Outcome, Status, overlap};

use super::Scheduler;
use crate::config::Use;
use crate::metrics::parse_metrics;
use crate::plan::Binding;
use crate::run::Ending;
use crate::run::resolve::{Resolved, load_earlier};
use crate::{Error, Result};

const LOOKUPS_AT_ONCE: usize = 16;
/// Up to this size a result with metrics is fetched though no step reads it, since reports show it.
const SMALL: u64 = 1 << 20;

impl Scheduler<'_> {
    /// Ends the nodes that the workspace lacks and the shared cache has, and lines up the others.
    pub(super) fn settle_misses(&mut self) {
        let mut missing = std::mem::take(&mut self.missing);
        for (index, ending) in self.find_shared(missing.iter().map(|(index, resolved)| (*index, resolved))) {
            missing.remove(&index);
            self.proven
                .extend(ending.success().filter(|_| ending.remote.is_none()).map(|stored| stored.digest));
            self.end(index, ending);
        }
        missing.into_iter().for_each(|(index, resolved)| self.line_up(index, resolved));
    }

    fn find_shared<'r>(
        &mut self,
        nodes: impl Iterator<Item = (usize, &'r Resolved)>,
    ) -> Vec<(usize, Ending)> {
        let Some(cache) = self.run.workspace().shared() else { return Vec::new() };
        let wanted = nodes.filter(|(index, resolved)| self.may_be_cached(*index, resolved));
        let keys: Vec<(usize, Digest)> = wanted.map(|(index, resolved)| (index, resolved.key)).collect();
        self.asked.extend(keys.iter().map(|(index, _)| (*index, Instant::now())));
        let (plan, run, options, followers, reopened) =
            (self.plan, self.run, self.options, &self.followers, &self.reopened);
        let take = |index: usize, key, outcome: Outcome, manifest: Manifest| {
            let is_needed = options.pull_only
                || plan.targets[index]
                || followers[index].is_empty()
                || reopened.contains(&index)
                || manifest.size() <= SMALL && manifest.file("metrics.json").is_some();
            if !is_needed {
                let file = manifest.file("metrics.json").filter(|file| file.size <= SMALL);
                let remote_metrics = file.and_then(|file| parse_metrics(&cache.read(file)?));
                return Some(Ending {
                    remote_metrics,
                    ..Ending::remote(run.workspace(), key, outcome, manifest)
                });
            }
            match run.adopt(&plan.nodes[index].name, key, &outcome, &manifest, &options.interrupt) {
                Ok(stored) => stored.map(|stored| Ending::stored(Status::Cached, key, outcome, stored)),
                Err(error) => Some(Ending::failed(Some(key), error.into())),
            }
        };
        let found = Mutex::new(Vec::new());
        let Ok(()) = overlap(keys.into_iter(), LOOKUPS_AT_ONCE, |(index, key)| {
            let hit = if options.is_interrupted() { None } else { cache.find(&plan.nodes[index].name, key) };
            let ending = hit.and_then(|(outcome, manifest)| take(index, key, outcome, manifest));
            found.lock().unwrap().extend(ending.map(|ending| (index, ending)));
            Ok::<_, Infallible>(())
        });
        found.into_inner().unwrap()
    }

    fn line_up(&mut self, index: usize, resolved: Resolved) {
        if self.options.pull_only {
            return self.end(index, Ending::new(Status::Pending, Some(resolved.key)));
        }
        // A value was checked when it was taken, and the step sees no more of that result.
        if self.supply(index, |usage| usage != Use::Value) {
            let has_turn = self.shared_work[index].is_none_or(|shared| self.next_turn(shared) == Some(index));
            if has_turn { &mut self.queued } else { &mut self.held_back }.insert(index, resolved);
        }
    }

    /// Whether the results that a node uses in these ways are here and sound. If not, it has ended, or waits again.
    pub(super) fn supply(&mut self, index: usize, counts: impl Fn(Use) -> bool) -> bool {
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
            Ok(()) => !self.waits_again(index),
            Err(error) => {
                self.end(index, Ending::failed(None, error));
                false
            }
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
            self.ready.push(index);
            self.take_turn(index);
        }
        Ok(())
    }

    /// Has a node wait for those of its needs that were reopened, and says whether there are any.
    pub(super) fn waits_again(&mut self, index: usize) -> bool {
        for need in self.plan.nodes[index].needs.iter().filter(|need| self.endings[**need].is_none()) {
            self.followers[*need].push(index);
            self.waiting[index] += 1;
        }
        self.waiting[index] > 0
    }
}
