//! Asking the shared cache for what the workspace lacks.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Instant;

use engine_workspace::{Manifest, Outcome, Status, overlap};

use super::{Scheduler, State};
use crate::config::Use;
use crate::metrics::parse_metrics;
use crate::run::ending::Ending;
use crate::run::lookup::Finder;
use crate::run::resolve::Resolved;

const LOOKUPS_AT_ONCE: usize = 16;
/// Up to this size a result with metrics is fetched though no step reads it, since reports show it.
const SMALL: u64 = 1 << 20;

impl Scheduler<'_> {
    pub(super) fn move_missing(&mut self) {
        let mut missing = std::mem::take(&mut self.missing);
        for (index, ending) in self.find_shared(missing.iter().map(|(index, resolved)| (*index, resolved))) {
            missing.remove(&index);
            self.proven
                .extend(ending.success().filter(|_| ending.remote.is_none()).map(|stored| stored.digest));
            self.enter(index, State::Ended(ending));
        }
        for (index, resolved) in missing {
            let next = self.after_miss(index, resolved);
            self.enter(index, next);
        }
    }

    fn after_miss(&mut self, index: usize, resolved: Resolved) -> State {
        if self.options.pull_only {
            return State::Ended(Ending::new(Status::Pending, Some(resolved.key)));
        }
        // A value was checked when it was taken, and the step sees no more of that result.
        match self.supply(index, |usage| usage != Use::Value) {
            Some(setback) => setback,
            None if self.turns.is_next(index) => State::Queued(resolved),
            None => State::HeldBack(resolved),
        }
    }

    fn find_shared<'r>(
        &mut self,
        nodes: impl Iterator<Item = (usize, &'r Resolved)>,
    ) -> Vec<(usize, Ending)> {
        let Some(cache) = self.run.workspace().shared() else { return Vec::new() };
        let wanted = Vec::from_iter(nodes.filter(|(index, resolved)| self.may_be_cached(*index, resolved)));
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
        let (finder, found) = (Finder::new(plan, Some(run)), Mutex::new(Vec::new()));
        let Ok(()) = overlap(wanted.iter(), LOOKUPS_AT_ONCE, |&(index, resolved)| {
            let hit =
                if options.is_interrupted() { None } else { finder.shared(&plan.nodes[index], resolved) };
            let ending = hit.and_then(|(key, outcome, manifest)| take(index, key, outcome, manifest));
            found.lock().unwrap().extend(ending.map(|ending| (index, ending)));
            Ok::<_, Infallible>(())
        });
        // Timed from the end, or a download that is slow to fail would be due again at once, for ever.
        self.asked.extend(wanted.iter().map(|(index, _)| (*index, Instant::now())));
        found.into_inner().unwrap()
    }
}
