//! Clean-up. Runs are the roots: whatever a run that stays has declared, stays.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::error::if_present;
use crate::layout::Item;
use crate::listing::Inode;
use crate::uses::USES;
use crate::{Area, Digest, Error, OrCannot, Result, Workspace, durable, team};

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

/// What clean-up removed.
#[derive(Debug, Default, Serialize)]
pub struct Cleaned {
    /// The IDs of the runs.
    pub runs: Vec<String>,
    /// The number of results.
    pub results: usize,
    /// The space that this freed.
    pub bytes_freed: u64,
    /// The space that the rest takes.
    pub bytes_kept: u64,
}

impl std::ops::AddAssign for Cleaned {
    fn add_assign(&mut self, later: Cleaned) {
        self.runs.extend(later.runs);
        self.results += later.results;
        self.bytes_freed += later.bytes_freed;
        self.bytes_kept = later.bytes_kept;
    }
}

/// What stays, with each file measured once however many links it has.
#[derive(Default)]
struct Kept {
    items: BTreeSet<Item>,
    inodes: HashSet<u64>,
    bytes: u64,
}

impl Workspace {
    /// Drops the runs that `policy` names, and everything that no other run uses.
    pub fn clean(&self, policy: Policy) -> Result<Cleaned> {
        if !self.exists() {
            return Ok(Cleaned::default());
        }
        self.exclusively(policy.dry_run, |doomed| {
            let runs = self.run_ids()?;
            let (protected, others) = self.split_protected(&runs)?;
            let mut kept = Kept::default();
            protected.iter().try_for_each(|id| self.keep_run(id, &mut kept).map(drop))?;
            let mut cleaned = Cleaned::default();
            let mut is_full = false;
            for id in others {
                let is_old = policy.older_than.is_some_and(|limit| age(&self.run_path(id)) >= limit);
                if !is_old && !is_full {
                    let added = self.keep_run(id, &mut kept)?;
                    is_full = policy.max_size.is_some_and(|limit| kept.bytes > limit);
                    if is_full {
                        kept.items = &kept.items - &added.into_iter().collect();
                    }
                }
                if is_old || is_full {
                    cleaned.runs.push(id.clone());
                }
            }
            for area in Area::ALL {
                let is_new = |name| {
                    matches!(area, Area::Downloads | Area::Digests) && age(&self.path(area, name)) < GRACE
                };
                let unused = self
                    .entries(area)?
                    .into_iter()
                    .filter(|&name| !kept.items.contains(&(area.used_as(), name)));
                doomed.extend(unused.filter(|&name| !is_new(name)).map(|name| self.path(area, name)));
            }
            for name in durable::list(&self.root().join("tmp"))? {
                let path = self.root().join("tmp").join(&name);
                if !name.split_once('.').map_or(age(&path) < GRACE, |(run, _)| self.is_live(run)) {
                    doomed.push(path);
                }
            }
            if !runs.iter().any(|id| self.is_live(id)) {
                let shelves = kept.items.iter().flat_map(|item| self.places(*item)).filter(|place| {
                    [Area::Checkpoints, Area::States]
                        .iter()
                        .any(|area| place.starts_with(self.root().join(area.name())))
                });
                let folders = shelves.chain([self.root().join(Area::Keys.name())]);
                doomed.extend(folders.flat_map(|folder| durable::temporaries(&folder)));
            }
            Ok(self.account(cleaned, doomed))
        })
    }

    /// Lets `choose` doom paths while no run can declare a use. They do not wait for the deleting.
    pub(crate) fn exclusively(
        &self,
        dry_run: bool,
        choose: impl FnOnce(&mut Vec<PathBuf>) -> Result<Cleaned>,
    ) -> Result<Cleaned> {
        team::admit_group(self.root());
        let lock = self.cleaning_lock()?;
        lock.lock().or_cannot("lock", self.root())?;
        let mut doomed = Vec::new();
        let cleaned = choose(&mut doomed)?;
        if dry_run {
            return Ok(cleaned);
        }
        // Named like the folder of a run that has ended, so that the next clean-up removes what is left.
        let trash = self.temporary_folder("trash.").ok();
        for (index, path) in doomed.iter().enumerate() {
            // A full disk may have no room for the trash, or for a name in it.
            if trash
                .as_ref()
                .is_none_or(|trash| fs::rename(path, trash.path().join(index.to_string())).is_err())
            {
                durable::remove(path)?;
            }
        }
        drop(lock);
        trash.iter().try_for_each(|trash| durable::remove(trash.path()))?;
        let objects = self.root().join("objects");
        for path in durable::list(&objects)?.iter().map(|name| objects.join(name)) {
            if fs::metadata(&path).is_ok_and(|metadata| Inode::of(&metadata).links == Some(1)) {
                durable::remove(&path)?;
            }
        }
        Ok(cleaned)
    }

    /// Named runs, live runs, and runs that overlapped a live one, which may be about to use their results.
    fn split_protected<'a>(&self, runs: &'a [String]) -> Result<(Vec<&'a String>, Vec<&'a String>)> {
        let named = self.run_names()?.iter().map(|name| self.named(name)).collect::<Result<BTreeSet<_>>>();
        let named = named.map_err(|error| match error {
            Error::Damaged(_) => Error::Refused(format!(
                "{error}, so nothing was removed; delete that file to give up the name"
            )),
            other => other,
        })?;
        let live: BTreeSet<_> = runs.iter().filter(|id| self.is_live(id)).collect();
        let oldest_live = live.first().and_then(|id| self.run(id).ok().flatten());
        let since = oldest_live.map(|run| Timestamp::now().duration_since(run.started).unsigned_abs());
        Ok(runs.iter().partition(|id| {
            let overlapped =
                since.is_some_and(|since| age(&self.run_path(id)) <= since + Duration::from_secs(1));
            live.contains(id) || overlapped || named.contains(&Some((*id).clone()))
        }))
    }

    /// Adds a run's uses to what stays, and returns those that are new.
    fn keep_run(&self, id: &str, kept: &mut Kept) -> Result<Vec<Item>> {
        let mut added: Vec<Item> =
            self.uses(id)?.into_iter().filter(|item| kept.items.insert(*item)).collect();
        let keys = added.iter().filter(|(area, _)| *area == Area::Keys);
        let results: Vec<Item> = keys.filter_map(|(_, key)| self.result_of(*key)).collect();
        added.extend(results.into_iter().filter(|item| kept.items.insert(*item)));
        for path in added.iter().flat_map(|item| self.places(*item)).chain([self.run_path(id)]) {
            kept.bytes += measure(&path, &mut kept.inodes, &|_| false);
        }
        Ok(added)
    }

    pub(crate) fn result_of(&self, key: Digest) -> Option<Item> {
        Some((Area::Results, self.outcome(key).ok()??.result))
    }

    /// What a run has declared.
    pub(crate) fn uses(&self, id: &str) -> Result<BTreeSet<Item>> {
        let path = self.run_path(id).join(USES);
        let text = if_present(fs::read(&path).or_cannot("read", &path))?.unwrap_or_default();
        let item = |line: &str| {
            let (area, name) = line.split_once(' ')?;
            Some((Area::ALL.into_iter().find(|known| known.name() == area)?, name.parse().ok()?))
        };
        let mut items: BTreeSet<Item> = String::from_utf8_lossy(&text).lines().filter_map(item).collect();
        // The record says the same of its steps, so that damage to either loses no result.
        for step in self.steps_of(id).unwrap_or_default() {
            items.extend(step.key.map(|key| (Area::Keys, key)));
            items.extend(step.result.map(|result| (Area::Results, result)));
        }
        Ok(items)
    }

    pub(crate) fn places(&self, (used_as, name): Item) -> impl Iterator<Item = PathBuf> {
        Area::ALL
            .into_iter()
            .filter(move |area| area.used_as() == used_as)
            .map(move |area| self.path(area, name))
    }

    /// Dooms the runs of `cleaned`, and fills in its figures.
    pub(crate) fn account(&self, mut cleaned: Cleaned, doomed: &mut Vec<PathBuf>) -> Cleaned {
        doomed.splice(..0, cleaned.runs.iter().map(|id| self.run_path(id)));
        let results = self.root().join(Area::Results.name());
        cleaned.results = doomed.iter().filter(|path| path.starts_with(&results) && path.exists()).count();
        let objects = self.root().join("objects");
        let gone: HashSet<&Path> = doomed.iter().chain([&objects]).map(PathBuf::as_path).collect();
        let mut inodes = HashSet::new();
        cleaned.bytes_kept = measure(self.root(), &mut inodes, &|path| gone.contains(path));
        cleaned.bytes_freed = doomed.iter().map(|path| measure(path, &mut inodes, &|_| false)).sum();
        cleaned
    }
}

fn age(path: &Path) -> Duration {
    let modified = fs::symlink_metadata(path).and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// The bytes under `root`, in files that are not yet `counted`.
fn measure(root: &Path, counted: &mut HashSet<u64>, skip: &dyn Fn(&Path) -> bool) -> u64 {
    let (mut pending, mut bytes) = (vec![root.to_owned()], 0);
    while let Some(path) = pending.pop() {
        match fs::symlink_metadata(&path) {
            _ if skip(&path) => {}
            Ok(metadata) if metadata.is_dir() => {
                pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
            Ok(metadata) if Inode::of(&metadata).number.is_none_or(|number| counted.insert(number)) => {
                bytes += metadata.len();
            }
            _ => {}
        }
    }
    bytes
}
