//! Clean-up. Runs are the roots: whatever a run that stays has declared, stays.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use crate::deletion::{Doomed, measure};
use crate::layout::Item;
use crate::{Area, Cleaned, Digest, Error, Result, Workspace, durable};

/// Downloads and scratch folders are made before their run begins, so new ones may not be declared yet.
const GRACE: Duration = Duration::from_secs(24 * 60 * 60);

/// Which runs clean-up drops. Named runs and live ones always stay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Drop the runs that ended longer ago than this.
    pub older_than: Option<Duration>,
    /// Drop the oldest runs until the rest takes at most this many bytes.
    pub max_size: Option<u64>,
    /// Only say what would go.
    pub dry_run: bool,
}

/// What stays.
#[derive(Default)]
struct Kept {
    items: BTreeSet<Item>,
    /// Saved states, and whole shelves of them.
    states: BTreeSet<PathBuf>,
    /// Its size is measured only against a limit, with each file once however many links it has.
    limit: Option<u64>,
    inodes: HashSet<u64>,
    bytes: u64,
}

impl Workspace {
    /// Drops the runs that `policy` names, and everything that no other run uses.
    pub fn clean(&self, policy: Policy) -> Result<Cleaned> {
        if !self.exists() {
            return Ok(Cleaned::default());
        }
        self.delete(policy.dry_run, || {
            let runs = self.run_ids()?;
            let live: BTreeSet<&str> =
                runs.iter().map(String::as_str).filter(|id| self.is_live(id)).collect();
            let (kept, dropped) = self.choose(&runs, &live, policy)?;
            let mut paths = Vec::new();
            for area in Area::ALL.into_iter().filter(|area| *area != Area::States) {
                let is_new = |name| {
                    matches!(area, Area::Downloads | Area::Digests) && age(&self.path(area, name)) < GRACE
                };
                let unused = self
                    .entries(area)?
                    .into_iter()
                    .filter(|&name| !kept.items.contains(&(area.used_as(), name)));
                paths.extend(unused.filter(|&name| !is_new(name)).map(|name| self.path(area, name)));
            }
            paths.extend(self.states_except(&kept.states)?);
            paths.extend(self.leftovers(&live)?);
            Ok(Doomed { runs: dropped, paths })
        })
    }

    /// What stays, and the runs that go. `runs` has the newest first.
    fn choose(&self, runs: &[String], live: &BTreeSet<&str>, policy: Policy) -> Result<(Kept, Vec<String>)> {
        let (protected, others) = self.split_protected(runs, live)?;
        let mut kept = Kept { limit: policy.max_size, ..Kept::default() };
        for id in protected {
            self.keep_run(id, live.contains(id.as_str()), &mut kept, false)?;
        }
        let (mut dropped, mut is_full) = (Vec::new(), false);
        for id in others {
            let is_old = policy.older_than.is_some_and(|limit| age(&self.run_path(id)) >= limit);
            is_full = is_full || !is_old && !self.keep_run(id, false, &mut kept, true)?;
            if is_old || is_full {
                dropped.push(id.clone());
            }
        }
        Ok((kept, dropped))
    }

    /// What killed processes left behind.
    fn leftovers(&self, live: &BTreeSet<&str>) -> Result<Vec<PathBuf>> {
        let (tmp, mut leftovers) = (self.root().join("tmp"), Vec::new());
        for name in durable::list(&tmp)? {
            let path = tmp.join(&name);
            let is_in_use = name.split_once('.').map_or(age(&path) < GRACE, |(run, _)| live.contains(run));
            leftovers.extend((!is_in_use).then_some(path));
        }
        // Nothing tells whose a half-written file is.
        if live.is_empty() {
            leftovers.extend(durable::temporaries(&self.root().join(Area::Keys.name())));
            for area in [Area::Checkpoints, Area::States] {
                let shelves = self.entries(area)?.into_iter().map(|name| self.path(area, name));
                leftovers.extend(shelves.flat_map(|shelf| durable::temporaries(&shelf)));
            }
        }
        Ok(leftovers)
    }

    /// Named runs, live runs, and runs that overlapped a live one, which may be about to use their results.
    fn split_protected<'a>(
        &self,
        runs: &'a [String],
        live: &BTreeSet<&str>,
    ) -> Result<(Vec<&'a String>, Vec<&'a String>)> {
        let named = self.named_run_ids().map_err(|error| match error {
            Error::Damaged(_) => Error::Refused(format!(
                "{error}, so nothing was removed; delete that file to give up the name"
            )),
            other => other,
        })?;
        let oldest_live = live.first().and_then(|id| self.run(id).ok().flatten());
        let since = oldest_live.map(|run| Timestamp::now().duration_since(run.started).unsigned_abs());
        Ok(runs.iter().partition(|id| {
            let overlapped =
                since.is_some_and(|since| age(&self.run_path(id)) <= since + Duration::from_secs(1));
            live.contains(id.as_str()) || overlapped || named.contains(*id)
        }))
    }

    /// Adds what a run uses to what stays, unless it `must_fit` and does not. Returns whether it did.
    ///
    /// A run that only found a key keeps its result and its states as the one that computed it does.
    fn keep_run(&self, id: &str, is_live: bool, kept: &mut Kept, must_fit: bool) -> Result<bool> {
        let mut items = self.uses(id)?;
        // A live run keeps more of a key's states than one that has ended.
        items.retain(|item| is_live || !kept.items.contains(item));
        let keys = items.iter().filter(|(area, _)| *area == Area::Keys);
        let outcomes = Vec::from_iter(keys.filter_map(|(_, key)| self.outcome(*key).ok()?));
        for outcome in outcomes {
            // Only the depfiles of its config lead to the outcome of a program.
            let config = outcome.dependencies.map(|dependencies| (Area::Keys, dependencies.config_key));
            let needed = config.into_iter().chain([(Area::Results, outcome.result)]);
            items.extend(needed.filter(|item| !kept.items.contains(item)));
        }
        let mut states = Vec::new();
        for item in &items {
            states.extend(self.states_of(*item, is_live)?);
        }
        if let Some(limit) = kept.limit {
            let places = items.iter().flat_map(|item| self.places(*item)).chain([self.run_path(id)]);
            for path in places.chain(states.iter().cloned()) {
                kept.bytes += measure(&path, &mut kept.inodes, &|_| false);
            }
            if must_fit && kept.bytes > limit {
                return Ok(false);
            }
        }
        kept.items.extend(items);
        kept.states.extend(states);
        Ok(true)
    }

    /// The result that `key` led to.
    pub(crate) fn made_by(&self, key: Digest) -> Option<Item> {
        Some((Area::Results, self.outcome(key).ok()??.result))
    }

    pub(crate) fn places(&self, (used_as, name): Item) -> impl Iterator<Item = PathBuf> {
        Area::ALL
            .into_iter()
            .filter(move |area| area.used_as() == used_as)
            .map(move |area| self.path(area, name))
    }
}

fn age(path: &Path) -> Duration {
    let modified = fs::symlink_metadata(path).and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
