//! Running the tracer in the user's Python.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use engine_core::dependencies::{Argument, Launch, Recorder, Surroundings};
use engine_core::{Context, Error, Result, process};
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

/// The starts of the variables by which libraries find their files and the network. No other reaches the module,
/// since a change to one would go unnoticed.
const PASSED_ON: [&str; 13] = [
    "LD_LIBRARY_PATH",
    "DYLD_",
    "HF_",
    "TORCH_HOME",
    "XDG_CACHE_HOME",
    "SSL_CERT_",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "PYENV_",
    "USER",
];

/// A Python, and the folders in which it is to look first.
pub(super) struct Python {
    program: PathBuf,
    search_path: OsString,
}

impl Python {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        let named = std::env::var_os("ENGINE_PYTHON").filter(|it| !it.is_empty());
        let program =
            PathBuf::from(named.unwrap_or_else(|| if cfg!(windows) { "python" } else { "python3" }.into()));
        let given = std::env::var_os("PYTHONPATH").unwrap_or_default();
        let given = std::env::split_paths(&given).filter_map(|folder| std::path::absolute(folder).ok());
        Self {
            // It starts in another folder.
            program: std::path::absolute(&program)
                .ok()
                .filter(|_| program.components().count() > 1)
                .unwrap_or(program),
            search_path: std::env::join_paths(folders.into_iter().chain(given)).unwrap_or_default(),
        }
    }

    pub fn surroundings(&self) -> Surroundings {
        let variable = |name: &str| {
            if name == "PYTHONPATH" { Some(self.search_path.clone()) } else { std::env::var_os(name) }
        };
        Surroundings::new(variable, self.program.is_absolute().then(|| self.program.clone()))
    }

    /// Runs the tracer on a request, and records what it uses. With `is_offline`, the hub is out of its reach.
    pub fn trace(&self, context: &Context, request: &Value, is_offline: bool) -> Result<()> {
        let scratch = context.scratch()?;
        let [package, temporary] = ["engine_tracer", "tmp"].map(|name| scratch.join(name));
        [&package, &temporary].into_iter().try_for_each(fs::create_dir)?;
        TRACER.iter().try_for_each(|(name, code)| fs::write(package.join(name), code))?;
        fs::write(scratch.join("request.json"), request.to_string())?;

        let name = self.program.to_string_lossy();
        let program =
            if self.program.is_absolute() { Argument::File(&self.program) } else { Argument::Text(&name) };
        let (variables, values) = (&BTreeMap::new(), Vec::new());
        let launch =
            Launch { command: vec![program], scripts: Vec::new(), variables, values, untracked: Vec::new() };
        let mut recorder = Recorder::new(context, &launch)?;
        let search_path = recorder.python_path(Some(self.search_path.clone()));
        let is_passed_on = |name: &OsString| {
            let name = name.to_string_lossy().to_uppercase();
            process::INHERITED.contains(&&*name) || PASSED_ON.iter().any(|start| name.starts_with(start))
        };
        let command = |program: &OsStr| {
            let mut command = process::command(program, std::env::var_os("PATH"));
            command
                .current_dir(context.project())
                .env_clear()
                .envs(std::env::vars_os().filter(|(name, _)| is_passed_on(name)))
                .envs(process::FIXED)
                .envs(search_path.iter().map(|path| ("PYTHONPATH", path)))
                .envs(["TMPDIR", "TEMP", "HF_MODULES_CACHE"].map(|name| (name, &temporary)))
                .envs([("CUDA_VISIBLE_DEVICES", ""), ("HF_HUB_DISABLE_TELEMETRY", "1")])
                .envs(is_offline.then_some(("HF_HUB_OFFLINE", "1")));
            command
        };

        let mut tracer = command(self.program.as_os_str());
        // With `-m`, the user's folder would come first on the search path, before Python's own modules.
        fs::write(scratch.join("trace_module.py"), "import engine_tracer.__main__\n")?;
        tracer.args(["trace_module.py", "request.json"].map(|name| scratch.join(name)));
        let secrets = Vec::from_iter(std::env::var("HF_TOKEN"));
        if let Err(error) = process::run(tracer, &name, &secrets, context, &mut recorder) {
            return Err(if error.is_interrupted() { error } else { explained(error, scratch) });
        }
        recorder.finish(command);
        Ok(())
    }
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
