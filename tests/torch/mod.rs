//! Models and losses that are written in PyTorch.

mod caching;
mod checkpoints;
mod mistakes;
mod operations;
mod traces;
mod training;

use serde_json::{Value, json};

use crate::models::fixtures::{self, with};
use crate::sandbox::{Call, Sandbox, in_pytorch as source, python, repository};

/// The model that `name` of modules.py builds.
fn module(name: &str, args: Value) -> Value {
    json!({"type": "torch", "module": source(name), "args": args})
}

/// Calls the engine with a Python that has torch. Other calls have none.
fn with_torch(sandbox: &Sandbox, arguments: &[&str]) -> Call {
    Call::of(sandbox.command(arguments).env("ENGINE_PYTHON", python().get_program()))
}

fn run(sandbox: &Sandbox, steps: Value) -> Call {
    with_torch(sandbox.pipeline(steps), &["run", "--json"])
}
