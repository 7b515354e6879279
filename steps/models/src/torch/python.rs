//! Running the tracer in the user's Python.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use engine_core::dependencies::Recorder;
use engine_core::process::{self, Python};
use engine_core::{Context, Error, Result};
use serde::Deserialize;
use serde_json::Value;

macro_rules! embed {
    ($($name:literal),*) => { &[$((concat!($name, ".py"), include_str!(concat!("tracer/", $name, ".py")))),*] };
}

pub(super) const TRACER: &[(&str, &str)] = embed!(
    "__init__",
    "__main__",
    "checkpoints",
    "checks",
    "failures",
    "influence",
    "masks",
    "norms",
    "operators",
    "programs",
    "recurrent",
    "shapes",
    "sources",
    "state",
    "subjects",
    "trace",
    "variants",
    "writing"
);

/// Runs the tracer on a request, and records what it uses. With `is_offline`, the hub is out of its reach.
pub(super) fn trace(python: &Python, context: &Context, request: &Value, is_offline: bool) -> Result<()> {
    let scratch = context.scratch()?;
    let [package, temporary] = ["engine_tracer", "tmp"].map(|name| scratch.join(name));
    [&package, &temporary].into_iter().try_for_each(fs::create_dir)?;
    TRACER.iter().try_for_each(|(name, code)| fs::write(package.join(name), code))?;
    fs::write(scratch.join("request.json"), request.to_string())?;

    let mut recorder = Recorder::new(context, &python.launch())?;
    let search_path = recorder.python_path(Some(python.search_path()));
    let command = |program: &OsStr| {
        let mut command = Python::command(program, search_path.clone(), &temporary);
        command
            .current_dir(context.project())
            .env("HF_MODULES_CACHE", &temporary)
            .env("CUDA_VISIBLE_DEVICES", "")
            .envs(is_offline.then_some(("HF_HUB_OFFLINE", "1")));
        command
    };

    let mut tracer = command(python.program().as_os_str());
    // With `-m`, the user's folder would come first on the search path, before Python's own modules.
    fs::write(scratch.join("trace_module.py"), "import engine_tracer.__main__\n")?;
    tracer.args(["trace_module.py", "request.json"].map(|name| scratch.join(name)));
    let (name, secrets) = (python.program().to_string_lossy(), Vec::from_iter(std::env::var("HF_TOKEN")));
    if let Err(error) = process::run(tracer, &name, &secrets, context, &mut recorder) {
        return Err(if error.is_interrupted() { error } else { explained(error, scratch) });
    }
    recorder.finish(command)
}

/// What the tracer has said of its failure, if it came so far.
fn explained(error: Error, scratch: &Path) -> Error {
    #[derive(Deserialize)]
    struct Failure {
        problem: String,
        hint: Option<String>,
    }
    match fs::read(scratch.join("failure.json")).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
        Some(Failure { problem, hint: Some(hint) }) => Error::new(problem).hint(hint),
        Some(Failure { problem, hint: None }) => Error::new(problem),
        None => error.hint("set ENGINE_PYTHON to a Python 3.10 or later that has torch"),
    }
}
