//! The names of runs, which protect them from clean-up.
//!
//! A run takes a free name as it starts, and a taken one when it succeeds. Meanwhile a pin protects it, until a
//! run of that name that is no older succeeds. So a run that fails or is killed loses none of its own work,
//! and costs no other run any.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::durable::{self, Durability};
use crate::{Error, Result, Run, RunSummary, Workspace};

impl Workspace {
    /// Every name that a run has.
    pub fn run_names(&self) -> Result<Vec<String>> {
        durable::list(&self.root().join("names"))
    }

    /// The name that a run was started under, unless a run of that name has succeeded since.
    pub fn requested_name(&self, id: &str) -> Result<Option<String>> {
        durable::read_json(&self.pin_path(id))
    }

    /// The IDs of the runs that have a name, or were started under one that no run has succeeded with since.
    pub fn named_run_ids(&self) -> Result<BTreeSet<String>> {
        let holders = self.run_names()?.into_iter().filter_map(|name| self.named(&name).transpose());
        holders.chain(self.pinned()?.into_iter().map(Ok)).collect()
    }

    pub(crate) fn named(&self, name: &str) -> Result<Option<String>> {
        durable::read_json(&self.name_path(name))
    }

    pub(crate) fn name_path(&self, name: &str) -> PathBuf {
        self.root().join("names").join(name)
    }

    pub(crate) fn pin_path(&self, id: &str) -> PathBuf {
        self.root().join("pins").join(id)
    }

    /// The oldest comes first.
    fn pinned(&self) -> Result<Vec<String>> {
        durable::list(&self.root().join("pins"))
    }

    /// Gives a run that starts its name, if that is free. The caller alone holds the cleaning lock.
    pub(crate) fn request_name(&self, run: &RunSummary) -> Result<()> {
        let Some(name) = &run.name else { return Ok(()) };
        durable::write_json(&self.pin_path(&run.id), name, Durability::Synced)?;
        if self.name_path(name).exists() {
            return Ok(());
        }
        durable::write_json(&self.name_path(name), &run.id, Durability::Synced)
    }
}

impl Run {
    /// Protects this run as part of one that will be called `name`, as a cluster's job is.
    pub fn pin(&self, name: &str) -> Result<()> {
        durable::write_json(&self.workspace().pin_path(&self.summary.id), &name, Durability::Synced)
    }

    /// Takes the name from whichever run has it, and ends the protection of the earlier attempts.
    pub(crate) fn take_name(&self, name: &str) -> Result<()> {
        let (workspace, own) = (self.workspace(), &self.summary.id);
        self.uses().in_batch(|| {
            durable::write_json(&workspace.name_path(name), own, Durability::Synced)?;
            for id in workspace.pinned()?.iter().take_while(|id| *id <= own) {
                match workspace.requested_name(id) {
                    Ok(requested) if requested.as_deref() == Some(name) => {
                        durable::remove(&workspace.pin_path(id))?
                    }
                    // A pin that cannot be read stays, which loses nothing.
                    Ok(_) | Err(Error::Damaged(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }
}
