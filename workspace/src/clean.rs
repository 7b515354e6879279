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
            for area in Area::ALL {
                let is_new = |name| {
                    matches!(area, Area::Downloads | Area::Digests) && age(&self.path(area, name)) < GRACE
                };
                let unused =
                    self.entries(area)?.into_iter().filter(|&name| !kept.contains(&(area.used_as(), name)));
                paths.extend(unused.filter(|&name| !is_new(name)).map(|name| self.path(area, name)));
            }
            paths.extend(self.leftovers(&live)?);
            Ok(Doomed { runs: dropped, paths })
        })
    }

    /// What stays, and the runs that go. `runs` has the newest first.
    fn choose(
        &self,
        runs: &[String],
        live: &BTreeSet<&str>,
        policy: Policy,
    ) -> Result<(BTreeSet<Item>, Vec<String>)> {
        let (protected, others) = self.split_protected(runs, live)?;
        let mut kept = Kept { limit: policy.max_size, ..Kept::default() };
        protected.iter().try_for_each(|id| self.keep_run(id, &mut kept).map(drop))?;
        let (mut dropped, mut is_full) = (Vec::new(), false);
        for id in others {
            let is_old = policy.older_than.is_some_and(|limit| age(&self.run_path(id)) >= limit);
            if !is_old && !is_full {
                let added = self.keep_run(id, &mut kept)?;
                is_full = kept.limit.is_some_and(|limit| kept.bytes > limit);
                if is_full {
                    added.iter().for_each(|item| _ = kept.items.remove(item));
                }
            }
            if is_old || is_full {
                dropped.push(id.clone());
            }
        }
        Ok((kept.items, dropped))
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
        let named = self.run_names()?.iter().map(|name| self.named(name)).collect::<Result<BTreeSet<_>>>();
        let named = named.map_err(|error| match error {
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
            live.contains(id.as_str()) || overlapped || named.contains(&Some((*id).clone()))
        }))
    }

    /// Adds a run's uses to what stays, and returns those that are new.
    fn keep_run(&self, id: &str, kept: &mut Kept) -> Result<Vec<Item>> {
        let mut added: Vec<Item> =
            self.uses(id)?.into_iter().filter(|item| kept.items.insert(*item)).collect();
        let keys = added.iter().filter(|(area, _)| *area == Area::Keys);
        let made: Vec<Item> = keys.flat_map(|(_, key)| self.made_by(*key)).collect();
        added.extend(made.into_iter().filter(|item| kept.items.insert(*item)));
        if kept.limit.is_some() {
            for path in added.iter().flat_map(|item| self.places(*item)).chain([self.run_path(id)]) {
                kept.bytes += measure(&path, &mut kept.inodes, &|_| false);
            }
        }
        Ok(added)
    }

    /// The result that `key` led to, and the states that its step saved. A run that only found the key
    /// keeps them as the one that computed it does.
    pub(crate) fn made_by(&self, key: Digest) -> impl Iterator<Item = Item> + use<> {
        self.outcome(key).ok().flatten().into_iter().flat_map(|outcome| {
            let states = outcome.states.into_iter().map(|hash| (Area::States, hash));
            [(Area::Results, outcome.result)].into_iter().chain(states)
        })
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
