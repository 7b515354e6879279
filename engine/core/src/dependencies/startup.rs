//! What one Python has used on its way to several steps, each of which runs in a copy of it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::python::{Event, Kind, Trace};
use crate::Result;

/// It watches a Python that no step owns. Each step's recorder [inherits](super::Recorder::inherit) what it saw.
pub struct Startup {
    trace: Trace,
    events: Vec<Event>,
}

impl Startup {
    /// All in the folder above `scratch` is taken to be that Python's own.
    pub fn new(scratch: &Path) -> Result<Self> {
        Ok(Self { trace: Trace::new(scratch)?, events: Vec::new() })
    }

    /// The value of `PYTHONPATH` for a Python that would otherwise get `given`.
    pub fn python_path(&self, given: OsString) -> OsString {
        self.trace.python_path(Some(given))
    }

    /// All so far, but for the events about the source of these modules and files.
    pub(super) fn events_without(&mut self, modules: &[(String, PathBuf)]) -> Result<Vec<Event>> {
        self.events.extend(self.trace.news()?);
        let is_about_them = |event: &Event| match event.kind {
            Kind::Module => modules.iter().any(|(name, _)| *name == event.subject),
            Kind::Code => modules.iter().any(|(_, file)| file == Path::new(&event.subject)),
            Kind::Named => !modules.is_empty(),
            _ => false,
        };
        Ok(self.events.iter().filter(|event| !is_about_them(event)).cloned().collect())
    }
}
