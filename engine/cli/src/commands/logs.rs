use std::process::ExitCode;

use engine_core::Engine;
use serde_json::json;

use crate::address;
use crate::failure::{Failure, Outcome};
use crate::output::Output;

/// Print what a step said when it last ran, or has said so far
#[derive(clap::Args)]
pub(crate) struct Logs {
    /// RUN/STEP, a STEP of the latest run, or the start of an ID
    result: String,
    /// Begin with what it said in earlier attempts
    #[arg(short, long)]
    all: bool,
}

impl Logs {
    pub fn execute(self, Engine { workspace, console, .. }: &Engine, output: Output) -> Outcome {
        let found = address::find(workspace, &self.result)?;
        let step = found.step();
        let log = found.log(workspace, self.all).map_err(Failure::of_work)?;
        if log.is_empty() && !output.json {
            console.line(format_args!("`{}` logged nothing", step.name));
        } else {
            output.print(|| json!({"name": step.name, "id": step.id, "log": log}), || &log);
        }
        Ok(ExitCode::SUCCESS)
    }
}
