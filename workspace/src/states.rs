//! Which saved states each key's step saved or continued from, so that clean-up can keep them one by one.
//!
//! A key's list has a line `HASH/` for each shelf that its step opened, and `HASH/NAME` for each state.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use crate::layout::Item;
use crate::{Area, Digest, OrCannot, Result, Run, Shelf, Uses, Workspace, durable, if_present};

/// The saved states of a workspace, as the step of one key opens them.
pub struct StateStore {
    workspace: Workspace,
    uses: Uses,
    key: Digest,
}

/// Where a shelf notes the states that are read and written through it.
#[derive(Clone, Debug)]
pub(crate) struct StateList {
    path: PathBuf,
    hash: Digest,
}

impl Run {
    /// The saved states, for the step of `key`. Those that it reads or writes stay for as long as the key does.
    pub fn states(&self, key: Digest) -> StateStore {
        StateStore { workspace: self.workspace().clone(), uses: self.uses(), key }
    }
}

impl StateStore {
    /// The states that were saved under `hash`, here or in the shared cache.
    pub fn open(&self, hash: Digest) -> Shelf {
        let list = self.list(hash);
        Shelf::of_states(&self.workspace, hash).noting_in(list)
    }

    /// The same shelf, showing only what is written through it. For a step that must start afresh.
    pub fn open_afresh(&self, hash: Digest) -> Shelf {
        Shelf::new(self.workspace.path(Area::States, hash)).hiding_earlier().noting_in(self.list(hash))
    }

    fn list(&self, hash: Digest) -> StateList {
        let list = StateList { path: self.workspace.path(Area::StateLists, self.key), hash };
        // Declaring waits for a clean-up that has missed the note. If neither can be written, no state can, and
        // that error is reported.
        let _ = list.note("").and_then(|()| self.uses.declare(Area::Keys, self.key));
        list
    }
}

impl StateList {
    pub fn note(&self, name: &str) -> Result<()> {
        // The line break comes first, so that a line that a full disk cut short spoils no other.
        let line = format!("\n{}/{name}", self.hash);
        durable::open_lock(&self.path)?.write_all(line.as_bytes()).or_cannot("write", &self.path)
    }
}

impl Workspace {
    /// The places of the states that go with `item`. A place may be a whole shelf.
    ///
    /// A live run keeps all of a shelf that it has opened. So does what an earlier version stored without a list.
    pub(crate) fn states_of(&self, (area, name): Item, is_live: bool) -> Result<Vec<PathBuf>> {
        let shelf = |hash| self.path(Area::States, hash);
        match area {
            Area::States => return Ok(vec![shelf(name)]),
            Area::Keys => {}
            _ => return Ok(Vec::new()),
        }
        let path = self.path(Area::StateLists, name);
        let Some(list) = if_present(fs::read(&path).or_cannot("read", &path))? else {
            let outcome = self.outcome(name).ok().flatten();
            return Ok(outcome.into_iter().flat_map(|outcome| outcome.states).map(shelf).collect());
        };
        let place = |line: &str| {
            let (hash, state) = line.split_once('/')?;
            let shelf = shelf(hash.parse().ok()?);
            if is_live { Some(shelf) } else { crate::check_name(state).ok().map(|()| shelf.join(state)) }
        };
        Ok(String::from_utf8_lossy(&list).lines().filter_map(place).collect())
    }

    /// The states that are not `kept`, or their whole shelf if none on it is.
    pub(crate) fn states_except(&self, kept: &BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut unused = Vec::new();
        let shelves = self.entries(Area::States)?.into_iter().map(|hash| self.path(Area::States, hash));
        for shelf in shelves.filter(|shelf| !kept.contains(shelf)) {
            let states = durable::list(&shelf)?.into_iter().map(|name| shelf.join(name));
            let (staying, going): (Vec<_>, Vec<_>) = states.partition(|state| kept.contains(state));
            unused.extend(if staying.is_empty() { vec![shelf] } else { going });
        }
        Ok(unused)
    }
}
