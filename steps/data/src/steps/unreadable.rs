//! The files that a step could not use, gathered so that one run names them all.

use super::splitting::Parts;
use engine_core::{Context, Error, Result};
use std::collections::BTreeSet;
use std::fmt::Display;

/// What is wrong with each file, by its row.
#[derive(Default)]
pub(super) struct Unreadable(BTreeSet<(usize, String)>);

impl Unreadable {
    /// For a file that belongs to no row.
    pub const NO_ROW: usize = usize::MAX;

    /// The `fault` names its file.
    pub fn add(&mut self, row: usize, fault: impl Display) {
        self.0.insert((row, fault.to_string()));
    }

    pub fn has(&self, row: usize) -> bool {
        self.0.range((row, String::new())..).next().is_some_and(|(found, _)| *found == row)
    }

    pub fn faults(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, fault)| fault.as_str())
    }

    /// An error that names them all, if there are any.
    pub fn refuse(&self) -> Result<()> {
        match &Vec::from_iter(self.faults())[..] {
            [] => Ok(()),
            [fault] => Err(Error::new(fault)),
            all => Err(Error::new(format!("{} files cannot be used:\n  {}", all.len(), all.join("\n  ")))),
        }
    }

    /// Takes their rows out of `parts` if the step is to `skip` them, and else refuses them.
    pub fn settle(&self, skip: bool, context: &Context, parts: &mut Parts) -> Result<()> {
        parts.iter_mut().for_each(|(_, rows)| rows.retain(|&row| !self.has(row as usize)));
        if parts.iter().all(|(_, rows)| rows.is_empty()) {
            return self.refuse();
        }
        if !skip {
            return self
                .refuse()
                .map_err(|error| error.hint("set `skip_unreadable` to leave such files out"));
        }
        self.faults().for_each(|fault| context.notice(format_args!("left out {fault}")));
        Ok(())
    }
}
