//! The shared cache. What holds for every kind is in `scenarios`, which `bucket` repeats on a real server.

mod clouds;
mod folder;
pub mod scenarios;

use std::process::{Child, Command};

use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox};
use crate::scripts::{copy_of, sh};

/// An empty shared cache, and a way to its objects that goes around the engine.
pub trait Remote {
    /// What makes the engine use it.
    fn environment(&self) -> Vec<(&'static str, String)>;
    /// The names in a folder such as `keys`.
    fn list(&self, folder: &str) -> Vec<String>;
    fn get(&self, name: &str) -> Vec<u8>;
    /// Without bytes it deletes.
    fn set(&self, name: &str, bytes: Option<&[u8]>);

    fn command(&self, sandbox: &Sandbox, arguments: &[&str]) -> Command {
        let mut command = sandbox.command(arguments);
        command.envs(self.environment());
        command
    }

    fn engine(&self, sandbox: &Sandbox, arguments: &[&str]) -> Call {
        Call::of(&mut self.command(sandbox, arguments))
    }

    fn start(&self, sandbox: &Sandbox, arguments: &[&str]) -> Child {
        self.command(sandbox, &["run", "pipeline.json", "--json"]).args(arguments).spawn().unwrap()
    }

    fn run(&self, sandbox: &Sandbox, arguments: &[&str]) -> Call {
        Call::wait(self.start(sandbox, arguments))
    }
}

/// Someone with an empty workspace and this pipeline.
pub fn colleague(steps: &Value) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.pipeline(steps.clone());
    sandbox
}

/// `first` writes `one`, `second` adds `two`, and `third` copies that.
fn chain() -> Value {
    let second = sh(
        r#"cat "$ENGINE_INPUT_FROM/out" > out; echo two >> out"#,
        json!({"inputs": {"from": {"ref": "first"}}}),
    );
    json!({"first": sh("echo one > out", json!({})), "second": second, "third": copy_of("second")})
}
