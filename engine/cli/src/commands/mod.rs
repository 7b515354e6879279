//! One file for each command.

mod compare;
mod export;
mod gc;
mod info;
mod logs;
mod path;
mod predict;
mod rm;
mod run;
mod runs;
mod show;
mod status;
mod verify;

use engine_core::Engine;

use crate::failure::Outcome;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Run(run::Run),
    Status(status::Status),
    Runs(runs::Runs),
    Info(info::Info),
    Show(show::Show),
    Logs(logs::Logs),
    Path(path::Path),
    Compare(compare::Compare),
    Predict(predict::Predict),
    Export(export::Export),
    Verify(verify::Verify),
    Rm(rm::Rm),
    Gc(gc::Gc),
}

impl Command {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        match self {
            Command::Run(command) => command.execute(engine, output),
            Command::Status(command) => command.execute(engine, output),
            Command::Runs(command) => command.execute(engine, output),
            Command::Info(command) => command.execute(engine, output),
            Command::Show(command) => command.execute(engine, output),
            Command::Logs(command) => command.execute(engine, output),
            Command::Path(command) => command.execute(engine, output),
            Command::Compare(command) => command.execute(engine, output),
            Command::Predict(command) => command.execute(engine, output),
            Command::Export(command) => command.execute(engine, output),
            Command::Verify(command) => command.execute(engine, output),
            Command::Rm(command) => command.execute(engine, output),
            Command::Gc(command) => command.execute(engine, output),
        }
    }
}
