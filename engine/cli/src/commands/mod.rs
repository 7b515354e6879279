//! One file for each command.

mod run;
mod status;

use engine_core::Engine;

use crate::failure::Outcome;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Run(run::Run),
    Status(status::Status),
}

impl Command {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        match self {
            Command::Run(command) => command.execute(engine, output),
            Command::Status(command) => command.execute(engine, output),
        }
    }
}
