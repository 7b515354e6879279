//! Running a pipeline in a process that is there for nothing else.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use engine_core::{Engine, Error, Plan, Report, Result, RunOptions, Source};
use signal_hook::consts::{SIGINT, SIGTERM};

/// The shell's convention for a program that ended on Ctrl-C.
pub const INTERRUPTED: u8 = 130;
/// Beyond this, failures take one line each.
const FAILURES_IN_FULL: usize = 10;

/// Runs a plan with Ctrl-C caught. `show` gets each failure as it happens, with colours.
pub fn run(
    engine: &Engine,
    source: &Source,
    plan: Plan,
    options: &RunOptions,
    show: impl Fn(&str),
) -> Result<Report> {
    catch_interrupts(&options.interrupt)?;
    #[cfg(unix)]
    let _on_abort = engine_core::machine::AbortAsError::of_refused_memory()?;
    let mut failures = 0;
    plan.run(options, &mut |error: &Error| {
        failures += 1;
        let text = if failures > FAILURES_IN_FULL { format!("error: {error}") } else { source.render(error) };
        engine.console.without_bars(|| show(&text));
    })
}

/// The first signal asks the steps to save and stop. A second Ctrl-C ends the process.
pub fn catch_interrupts(flag: &Arc<AtomicBool>) -> std::io::Result<()> {
    catch_ctrl_c(flag)?;
    // A closed terminal must end our programs too. `nohup` moves stderr off the terminal, and is obeyed.
    #[cfg(unix)]
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        signal_hook::flag::register(signal_hook::consts::SIGHUP, flag.clone())?;
    }
    // `mpirun` passes this one on without killing the ranks a moment later.
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGUSR1, flag.clone())?;
    signal_hook::flag::register(SIGTERM, flag.clone()).map(drop)
}

/// The same for Ctrl-C alone.
pub fn catch_ctrl_c(flag: &Arc<AtomicBool>) -> std::io::Result<()> {
    signal_hook::flag::register_conditional_shutdown(SIGINT, INTERRUPTED.into(), flag.clone())?;
    signal_hook::flag::register(SIGINT, flag.clone()).map(drop)
}
