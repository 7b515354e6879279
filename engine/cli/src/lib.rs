//! The `engine` command as a library, so that a binary can add steps and parts of its own.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let registry = engine_cli::registry();
//!     // registry.step::<MyStep>();
//!     engine_cli::main(registry)
//! }
//! ```

mod address;
mod catalog;
mod commands;
mod failure;
mod output;
mod output_file;
mod pipeline;
mod ranks;
mod remote;
mod settings;
mod settings_file;
mod starter;
mod steps;
mod table;
mod winner;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use engine_core::{Console, Engine, Registry};
use engine_workspace::Workspace;

use commands::Command;
use failure::Failure;
use output::Output;

/// Every built-in step and part.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    engine_basic::register(&mut registry);
    engine_data::register(&mut registry);
    engine_train::register(&mut registry);
    engine_models::register(&mut registry);
    registry
}

/// Runs the command line of this process with the steps and parts in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    engine_core::machine::limit_heaps();
    #[cfg(feature = "gpu")]
    engine_train::backend::gpus::install(engine_gpu::Wgpu::default());
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            let output = Output { json: std::env::args_os().any(|argument| argument == "--json") };
            return Failure::from(error).report(output);
        }
        Err(help) => help.exit(),
    };
    let output = Output { json: arguments.json };
    let console = arguments.console();
    let open = || {
        let workspace = arguments.remote.attach(Workspace::open(&arguments.workspace)?, &console)?;
        Ok(Engine { registry: registry.clone(), workspace, console })
    };
    arguments.command.execute(&registry, open, output).unwrap_or_else(|failure| failure.report(output))
}

const FIRST_STEPS: &str =
    "To start: `engine init DATA.csv --target COLUMN`, then `engine run` and `engine report`.";

/// Runs pipelines whose steps, training included, are cached and repeat to the byte.
#[derive(Parser)]
#[command(name = "engine", version, disable_help_subcommand = true, after_help = FIRST_STEPS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The folder that holds results and runs
    #[arg(
        short,
        long,
        global = true,
        env = "ENGINE_WORKSPACE",
        default_value = ".engine",
        display_order = 100
    )]
    workspace: PathBuf,
    /// Print one JSON object, on failure too
    #[arg(long, global = true, display_order = 101)]
    json: bool,
    /// Show only results and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", display_order = 102)]
    quiet: bool,
    /// Also show what steps log, such as the running loss
    #[arg(short, long, global = true, display_order = 103)]
    verbose: bool,
    #[command(flatten)]
    remote: remote::RemoteArguments,
}

impl Arguments {
    fn console(&self) -> Console {
        let console = if self.quiet { Console::default() } else { Console::stderr() };
        let console = if self.verbose { console.verbose() } else { console };
        if self.json { console } else { console.with_stdout() }
    }
}
