//! The steps that any pipeline can use, whatever it computes.

mod print;
mod select_best;
mod shell;

use engine_core::Registry;

/// Adds `print`, `select_best` and `shell_step`.
pub fn register(registry: &mut Registry) {
    registry.step::<print::Print>().step::<select_best::SelectBest>().step::<shell::ShellStep>();
}
