//! What steps turned out to depend on, beyond their configs.
//!
//! A depfile is one line of text, which only the engine understands: a list of questions about the world. The
//! outcome of a step that left one is filed under a hash of its config's key, the depfile and the answers. The
//! config's key leads to depfiles alone, so one that is lost or out of date costs a hit and falsifies none.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::durable::{self, Durability};
use crate::{Area, Digest, Error, Outcome, Result, Run, Workspace};

/// How many depfiles a key keeps. A new one comes with other imports, and not with each edit.
const MOST_KEPT: usize = 64;

/// What the questions of a depfile found, by a description of each thing. What was not there has no entry.
pub type Answers = BTreeMap<String, String>;

/// What an outcome rests on, beyond the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependencies {
    /// The key of the config and its inputs.
    pub config_key: Digest,
    /// What was asked.
    pub depfile: String,
    /// What was found.
    pub answers: Answers,
}

impl Dependencies {
    /// The key of the outcome.
    pub fn key(&self) -> Digest {
        Self::key_of(self.config_key, Self::digest(&self.depfile, &self.answers))
    }

    /// The part of a key that all steps with this depfile share.
    pub fn digest(depfile: &str, answers: &Answers) -> Digest {
        Digest::of(&serde_json::to_vec(&(depfile, answers)).expect("text can be written"))
    }

    /// [`key`](Self::key), from a [`digest`](Self::digest).
    pub fn key_of(config_key: Digest, digest: Digest) -> Digest {
        Digest::of([config_key.0, digest.0].as_flattened())
    }
}

impl Workspace {
    /// The depfiles that the step of `config_key` has left, the latest first.
    pub fn depfiles(&self, config_key: Digest) -> Result<Vec<String>> {
        let bytes = durable::read_checked(&self.path(Area::Depfiles, config_key))?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect())
    }

    /// What the outcome of `key` rests on, if it is there and had a depfile.
    pub fn dependencies(&self, key: Digest) -> Option<Dependencies> {
        self.outcome(key).ok()??.dependencies
    }

    /// The key of the config alone, for a `key` that may count dependencies too.
    pub fn config_key(&self, key: Digest) -> Digest {
        self.dependencies(key).map_or(key, |dependencies| dependencies.config_key)
    }
}

impl Run {
    /// Has the config's key lead to the depfile of `outcome`, which is about to be filed under `key`.
    pub(crate) fn file_depfile(&self, key: Digest, outcome: &Outcome, durability: Durability) -> Result<()> {
        let Some(Dependencies { config_key, depfile, .. }) = &outcome.dependencies else { return Ok(()) };
        self.use_entry(Area::Keys, key)?;
        let path = self.use_entry(Area::Depfiles, *config_key)?;
        let mut depfiles = match self.workspace().depfiles(*config_key) {
            Err(Error::Damaged(_)) => Vec::new(),
            depfiles => depfiles?,
        };
        if !put_first(&mut depfiles, depfile) {
            return Ok(());
        }
        durable::write_checked(&path, depfiles.join("\n").as_bytes(), durability)
    }
}

/// Makes `depfile` the latest of a key's `depfiles`, and says whether that changed them.
pub fn put_first(depfiles: &mut Vec<String>, depfile: &str) -> bool {
    if depfiles.first().is_some_and(|first| first == depfile) {
        return false;
    }
    depfiles.retain(|other| other != depfile);
    depfiles.insert(0, depfile.to_owned());
    depfiles.truncate(MOST_KEPT);
    true
}
