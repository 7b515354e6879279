//! The `engine` command with the built-in steps.

fn main() -> std::process::ExitCode {
    engine_cli::main(engine_cli::registry())
}
