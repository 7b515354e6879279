//! The `engine` command as a library, so that a binary can add steps and parts of its own.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let registry = engine_cli::registry();
//!     // registry.step::<MyStep>();
//!     engine_cli::main(registry)
//! }
//! ```

mod catalog;
mod commands;
mod failure;
mod output;
mod output_file;
mod pipeline;
mod ranks;
mod remote;
mod starter;
mod steps;
mod table;
mod winner;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::Parser;
pub use engine_api::registry;
use engine_api::{address, settings};
use engine_core::{Console, Registry};
use engine_workspace::Workspace;

use commands::Command;
use failure::Failure;
use output::Output;

/// What starts the engine and its arguments, if an interpreter hosts it.
static HOSTED: OnceLock<(Vec<OsString>, Vec<OsString>)> = OnceLock::new();

fn own_arguments() -> Vec<OsString> {
    HOSTED.get().map_or_else(|| std::env::args_os().skip(1).collect(), |(_, arguments)| arguments.clone())
}

/// What repeats this very call, so that every option reaches a cluster's jobs.
fn command_line() -> std::io::Result<Vec<OsString>> {
    let program =
        HOSTED.get().map_or_else(|| std::env::current_exe().map(|it| vec![it.into()]), |it| Ok(it.0.clone()));
    Ok([program?, own_arguments()].concat())
}

/// Like [`main`], in an interpreter. `program` starts the engine again, and `arguments` are for the engine alone.
pub fn main_hosted(registry: Registry, program: Vec<OsString>, arguments: Vec<OsString>) -> ExitCode {
    HOSTED.get_or_init(|| (program, arguments));
    main(registry)
}

/// Runs the command line of this process with the steps and parts in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    engine_core::machine::limit_heaps();
    // An interpreter may have threads, and sets the variable itself.
    if HOSTED.get().is_none() {
        engine_train::xla::quieten();
    }
    #[cfg(feature = "gpu")]
    engine_train::backend::gpus::install(engine_gpu::Wgpu::default());
    let arguments = match Arguments::try_parse_from(["engine".into()].into_iter().chain(own_arguments())) {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            let output = Output { json: own_arguments().contains(&"--json".into()) };
            return Failure::from(error).report(output);
        }
        Err(help) => help.exit(),
    };
    let output = Output { json: arguments.json };
    let console = arguments.console();
    let open = || {
        let workspace = Workspace::open(&arguments.workspace)?;
        Ok(engine_api::open(registry.clone(), workspace, arguments.remote.settings(), console)?)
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
    /// Tell of progress in JSON, for a notebook to draw
    #[arg(long, global = true, hide = true)]
    events: bool,
    #[command(flatten)]
    remote: remote::RemoteArguments,
}

impl Arguments {
    fn console(&self) -> Console {
        let console = if self.quiet {
            Console::default()
        } else if self.events {
            Console::events()
        } else {
            Console::stderr()
        };
        let console = if self.verbose { console.verbose() } else { console };
        if self.json { console } else { console.with_stdout() }
    }
}
