//! Applying the Python function that made a model's training table to new rows.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use engine_core::dependencies::{Launch, Recorder, Surroundings};
use engine_core::process::Python;
use engine_core::{Context, Error, Result, ResultExt};
use engine_train::{Attachment, Head};
use serde_json::{Value, json};

use crate::worker::{self, Worker};

const FAILED: &str = "cannot prepare the rows as the model's training table was";

/// The function that a model keeps.
pub struct Preparation(PathBuf);

impl Preparation {
    /// That of the model in a folder, if it has one.
    pub fn of(model: &Path) -> Option<Self> {
        let all = Attachment::all_in(model).ok()?;
        all.iter()
            .filter_map(|it| it.path().ok())
            .find(|path| path.ends_with(Attachment::PREPARATION))
            .map(|it| Self(it.into()))
    }

    /// Refuses code that neither came from the user's own steps nor is trusted. `cure` says how to trust it.
    pub fn require_trust(self, is_trusted: bool, cure: &str) -> Result<Self> {
        let error = || {
            Error::new(format!(
                "the model prepares its rows with the Python code in `{}`",
                self.0.join("code").display()
            ))
        };
        if is_trusted { Ok(self) } else { Err(error().hint(format!("if you trust that, {cure}"))) }
    }

    /// Where its files are.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Those of a step that applies it.
    pub fn surroundings(&self) -> Surroundings {
        Python::new(Vec::new()).surroundings()
    }

    fn request(&self, head: &Head, input: &Path, output: &Path) -> Result<Value> {
        let [folder, input] = [&self.0, input].map(std::path::absolute);
        Ok(
            json!({"folder": folder?, "input": input?, "output": output, "targets": head.preprocessing.target_columns()}),
        )
    }

    /// Prepares the table at `input` within a step, and returns the file with the result.
    pub fn apply_in(&self, context: &Context, head: &Head, input: &Path) -> Result<PathBuf> {
        let (python, scratch) = (Python::new(Vec::new()), context.scratch()?);
        let untracked = [&self.0, input].map(|path| path.display().to_string()).into();
        let mut recorder = Recorder::new(context, &Launch { untracked, ..python.launch() })?;
        let search_path = recorder.python_path(Some(python.search_path()));
        let threads = context.threads().to_string();
        let command = |program: &OsStr| {
            let mut command = Python::command(program, search_path.clone(), scratch);
            command.current_dir(scratch).env("OMP_NUM_THREADS", &threads);
            command
        };
        let (mut worker, output) = (
            Worker::start(command(python.program().as_os_str()), scratch, "preparation")?,
            scratch.join("rows.parquet"),
        );
        worker.ask::<()>(self.request(head, input, &output)?, &[], context, &mut recorder).context(FAILED)?;
        recorder.finish(command).map(|()| output)
    }

    /// The same outside a step, in an empty folder.
    pub fn apply(&self, scratch: &Path, head: &Head, input: &Path) -> Result<PathBuf> {
        let (python, [output, reply]) =
            (Python::new(Vec::new()), ["rows.parquet", "reply.json"].map(|name| scratch.join(name)));
        let mut command = Python::command(python.program().as_os_str(), Some(python.search_path()), scratch);
        worker::install(&mut command, scratch, "preparation")?;
        let mut request = self.request(head, input, &output)?;
        (request["reply"], request["is_alone"]) = (json!(reply), true.into());
        // Standard output is for the predictions.
        let started =
            command.current_dir(scratch).stdout(std::io::stderr()).spawn().context("cannot start Python");
        let mut child = started
            .map_err(|error| error.hint("set ENGINE_PYTHON to a Python that has pandas and pyarrow"))?;
        child.stdin.take().map_or(Ok(()), |mut input| writeln!(input, "{request}"))?;
        child.wait()?;
        worker::answer::<()>(&reply).context(FAILED).map(|()| output)
    }
}
