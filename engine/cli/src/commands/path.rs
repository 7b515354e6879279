use std::process::ExitCode;

use engine_core::Engine;
use engine_workspace::Depth;
use serde_json::json;

use crate::address;
use crate::failure::{Failure, Outcome};
use crate::output::Output;

/// Print the folder of a result
#[derive(clap::Args)]
pub(crate) struct Path {
    /// RUN/STEP, a STEP of the latest run, or the start of an ID
    result: String,
}

impl Path {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let found = address::find(workspace, &self.result)?;
        let path = found.path(workspace, Depth::Stamps).map_err(Failure::of_work)?.display().to_string();
        output.print(|| json!({"id": found.step().id, "path": path}), || &path);
        Ok(ExitCode::SUCCESS)
    }
}
