use std::io::ErrorKind;
use std::process::ExitCode;

use engine_core::Engine;
use engine_workspace::{Area, OrCannot};
use serde_json::json;

use crate::address;
use crate::failure::Outcome;
use crate::output::Output;

/// Print what a step said when it last ran, or has said so far
#[derive(clap::Args)]
pub(crate) struct Logs {
    /// RUN/STEP, a STEP of the latest run, or the start of an ID
    result: String,
}

impl Logs {
    pub fn execute(self, Engine { workspace, console, .. }: &Engine, output: Output) -> Outcome {
        let found = address::find(workspace, &self.result)?;
        let step = found.step();
        let bytes = match step
            .key
            .map(|key| workspace.path(Area::Logs, key))
            .map(|path| (std::fs::read(&path), path))
        {
            Some((Err(error), _)) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Some((read, path)) => read.or_cannot("read", &path)?,
            None => Vec::new(),
        };
        let log = String::from_utf8_lossy(&bytes);
        if log.is_empty() && !output.json {
            console.line(format_args!("`{}` logged nothing", step.name));
        } else {
            output.print(|| json!({"name": step.name, "id": step.id, "log": log}), || &log);
        }
        Ok(ExitCode::SUCCESS)
    }
}
