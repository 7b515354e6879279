//! Bad days: kills, damage, full disks, other users and other versions. docs/faults.md lists the outcomes.

mod damage;
mod disks;
mod kills;
mod long;
mod users;
mod versions;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use engine_workspace::{Digest, Listing};
use serde_json::json;

use crate::sandbox::{Call, Sandbox};
use crate::scripts::sh;
use crate::training::{eval, table, train, with_table};

/// The files of each step.
type Digests = BTreeMap<String, Vec<(String, Digest)>>;

/// A sandbox whose pipeline reads a table, trains with frequent checkpoints, scores, and writes many files.
fn project() -> Sandbox {
    let (sandbox, model) = (with_table(), train(json!({"train_steps": 60, "checkpoint_every": 10})));
    let files = sh("seq 6000 | split -l 1000", json!({}));
    sandbox.pipeline(json!({"data": table("kind"), "model": model, "score": eval("model", json!({"split": "test"})), "files": files}));
    sandbox
}

/// The digest of each step's files, as they are on the disk now.
#[track_caller]
fn digests(run: &Call) -> Digests {
    let read = |step: &String| {
        let files = Listing::of(&run.result(step), None).unwrap().files;
        files.into_iter().map(|file| (file.name, Digest::of_file(&file.path).unwrap())).collect()
    };
    run.json()["steps"].as_object().unwrap().keys().map(|step| (step.clone(), read(step))).collect()
}

/// Makes `to` a copy of `from`, with its hard links.
fn copy(from: &Path, to: &Path) {
    engine_workspace::durable::remove(to).unwrap();
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

/// `sh -c SCRIPT` in the sandbox and with its environment, in which `"$0"` is the engine.
fn in_shell(sandbox: &Sandbox, script: &str) -> Command {
    let (engine, mut shell) = (sandbox.command(&[]), Command::new("sh"));
    shell.args(["-c", script]).arg(engine.get_program()).current_dir(sandbox.path("")).env_clear();
    shell.envs(engine.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    shell
}
