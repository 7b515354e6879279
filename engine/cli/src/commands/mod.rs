//! One file for each command.

mod compare;
mod completions;
mod devices;
mod export;
mod gc;
mod help;
mod info;
mod init;
mod logs;
mod path;
mod predict;
mod pull;
mod push;
mod report;
mod rm;
mod run;
mod runs;
mod schema;
mod show;
mod slurm;
mod status;
mod tensorboard;
mod verify;

use engine_core::{Engine, Registry};

use crate::failure::{Failure, Outcome};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Init(init::Init),
    Run(run::Run),
    Status(status::Status),
    Runs(runs::Runs),
    Info(info::Info),
    Show(show::Show),
    Logs(logs::Logs),
    Path(path::Path),
    Compare(compare::Compare),
    Report(report::Report),
    Tensorboard(tensorboard::Tensorboard),
    Predict(predict::Predict),
    Export(export::Export),
    Push(push::Push),
    Pull(pull::Pull),
    Verify(verify::Verify),
    Rm(rm::Rm),
    Gc(gc::Gc),
    Devices(devices::Devices),
    Schema(schema::Schema),
    Completions(completions::Completions),
    Help(help::Help),
}

impl Command {
    /// `open` is not called for a command that needs no workspace, so that one works whatever is in the folder.
    pub fn execute(
        self,
        registry: &Registry,
        open: impl FnOnce() -> Result<Engine, Failure>,
        output: Output,
    ) -> Outcome {
        match self {
            Command::Init(command) => command.execute(output),
            Command::Run(command) => command.execute(&open()?, output),
            Command::Status(command) => command.execute(&open()?, output),
            Command::Runs(command) => command.execute(&open()?, output),
            Command::Info(command) => command.execute(&open()?, output),
            Command::Show(command) => command.execute(&open()?, output),
            Command::Logs(command) => command.execute(&open()?, output),
            Command::Path(command) => command.execute(&open()?, output),
            Command::Compare(command) => command.execute(&open()?, output),
            Command::Report(command) => command.execute(&open()?, output),
            Command::Tensorboard(command) => command.execute(&open()?, output),
            Command::Predict(command) => command.execute(&open()?, output),
            Command::Export(command) => command.execute(&open()?, output),
            Command::Push(command) => command.execute(&open()?, output),
            Command::Pull(command) => command.execute(&open()?, output),
            Command::Verify(command) => command.execute(&open()?, output),
            Command::Rm(command) => command.execute(&open()?, output),
            Command::Gc(command) => command.execute(&open()?, output),
            Command::Devices(command) => command.execute(&open()?, output),
            Command::Schema(command) => command.execute(registry, output),
            Command::Completions(command) => command.execute(registry, output),
            Command::Help(command) => command.execute(registry, output),
        }
    }
}
