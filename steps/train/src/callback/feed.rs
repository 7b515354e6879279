//! The history of a run that has no result yet, for those who watch it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use engine_core::Context;

use super::History;
use crate::train::Written;

/// A run that is over sooner writes nothing.
const WRITE_EVERY: Duration = Duration::from_secs(1);

/// A file beside the checkpoints, which goes when they do. It starts at update 1 even if the run does not.
pub struct Feed {
    path: PathBuf,
    file: Option<BufWriter<File>>,
    written: Written,
    /// `None` once a write has failed.
    due: Option<Instant>,
}

impl Feed {
    pub fn new(context: &Context) -> Self {
        let path = context.checkpoints().side_file(History::FILE);
        Self { path, file: None, written: Written::default(), due: Some(Instant::now() + WRITE_EVERY) }
    }

    pub fn write_if_due(&mut self, history: &History) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            // A result is worth more than news of it, so a failed write does not fail the step.
            self.due = self.write(history).ok().map(|()| Instant::now() + WRITE_EVERY);
        }
    }

    fn write(&mut self, history: &History) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            unopened => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                unopened.insert(BufWriter::with_capacity(1 << 16, File::create(&self.path)?))
            }
        };
        history.write_lines(file, &mut self.written)?;
        file.flush()
    }
}
