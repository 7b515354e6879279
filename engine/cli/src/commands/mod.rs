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

use engine_core::Engine;

use crate::failure::Outcome;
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
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        match self {
            Command::Init(command) => command.execute(engine, output),
            Command::Run(command) => command.execute(engine, output),
            Command::Status(command) => command.execute(engine, output),
            Command::Runs(command) => command.execute(engine, output),
            Command::Info(command) => command.execute(engine, output),
            Command::Show(command) => command.execute(engine, output),
            Command::Logs(command) => command.execute(engine, output),
            Command::Path(command) => command.execute(engine, output),
            Command::Compare(command) => command.execute(engine, output),
            Command::Report(command) => command.execute(engine, output),
            Command::Tensorboard(command) => command.execute(engine, output),
            Command::Predict(command) => command.execute(engine, output),
            Command::Export(command) => command.execute(engine, output),
            Command::Push(command) => command.execute(engine, output),
            Command::Pull(command) => command.execute(engine, output),
            Command::Verify(command) => command.execute(engine, output),
            Command::Rm(command) => command.execute(engine, output),
            Command::Gc(command) => command.execute(engine, output),
            Command::Devices(command) => command.execute(engine, output),
            Command::Schema(command) => command.execute(engine, output),
            Command::Completions(command) => command.execute(engine, output),
            Command::Help(command) => command.execute(engine, output),
        }
    }
}
