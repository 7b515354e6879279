//! What a program keeps from one attempt at its step to the next: its checkpoints, and the metrics that it logs.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use engine_workspace::{Listing, OrCannot, if_present};

use crate::{Context, Result, parse_result_json};

/// Their folder among the side files of the step's checkpoints.
pub(crate) const FILES: &str = "files";
/// Where reports look for a history, there and in a result.
const HISTORY: &str = "history.jsonl";

pub(super) struct Checkpoints<'a> {
    pub context: &'a Context,
    folder: PathBuf,
    /// The file with what the attempts that saved them had used.
    pub record: PathBuf,
    history: PathBuf,
    /// The files at the last look, if there were any.
    listing: Option<Listing>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(context: &'a Context) -> Self {
        let [folder, record, history] =
            [FILES, "used.json", HISTORY].map(|name| context.checkpoints.side_file(name));
        let mut checkpoints = Self { context, folder, record, history, listing: None };
        checkpoints.have_changed();
        checkpoints
    }

    pub fn exist(&self) -> bool {
        self.listing.is_some()
    }

    /// Since the last call.
    pub fn have_changed(&mut self) -> bool {
        // A file that is renamed meanwhile fails the listing, and is seen next time.
        let Ok(now) = Listing::of(&self.folder, None) else { return false };
        let now = Some(now).filter(|listing| !listing.files.is_empty());
        let state =
            |listing: &Listing| Vec::from_iter(listing.files.iter().map(|it| (it.name.clone(), it.modified)));
        let have_changed = now.as_ref().map(state) != self.listing.as_ref().map(state);
        self.listing = now;
        have_changed
    }

    /// Gets ready for an attempt, and returns its variables.
    pub fn open(&mut self, goes_on: bool) -> Result<[(&'static str, PathBuf); 2]> {
        if !goes_on {
            self.context.checkpoints.clear()?;
            self.listing = None;
        }
        fs::create_dir_all(&self.folder).or_cannot("create", &self.folder)?;
        // A kill may have cut the last line short.
        if let Some(history) = self.read_history()? {
            fs::write(&self.history, history).or_cannot("write", &self.history)?;
        }
        Ok([("ENGINE_CHECKPOINTS", self.folder.clone()), ("ENGINE_HISTORY", self.history.clone())])
    }

    /// Puts the history into the result, unless the program has written one there.
    pub fn finish(&self) -> Result<()> {
        let history = self.read_history()?.filter(|_| !self.context.output().join(HISTORY).exists());
        history.map_or(Ok(()), |history| self.context.write(HISTORY, history))
    }

    fn read_history(&self) -> Result<Option<String>> {
        let bytes = if_present(fs::read(&self.history).or_cannot("read", &self.history))?;
        Ok(bytes.map(|bytes| without_repeats(&String::from_utf8_lossy(&bytes))))
    }
}

/// A program that resumes logs some steps again. Of the lines with one step and the same names, the last stays.
fn without_repeats(history: &str) -> String {
    let mut seen = BTreeSet::new();
    let is_new = |line: &&str| match parse_result_json(line) {
        Ok(serde_json::Value::Object(fields)) => fields
            .get("step")
            .is_none_or(|step| seen.insert((step.to_string(), Vec::from_iter(fields.keys().cloned())))),
        _ => line.ends_with('\n'),
    };
    let mut lines = Vec::from_iter(history.split_inclusive('\n').rev().filter(is_new));
    lines.reverse();
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
