//! A Python process that answers requests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use engine_core::dependencies::Recorder;
use engine_core::process::Running;
use engine_core::{Context, Digest, Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

macro_rules! embed {
    ($($name:literal),*) => { &[$((concat!($name, ".py"), include_str!(concat!("../engine/_worker/", $name, ".py")))),*] };
}

const FILES: &[(&str, &str)] = embed!(
    "__init__",
    "__main__",
    "callbacks",
    "forking",
    "preparation",
    "replies",
    "signatures",
    "slices",
    "sources",
    "steps",
    "values",
    "variables",
    "weights_and_biases"
);
/// What it prints when it has answered.
const MARK: &str = "\x1eengine: done";

/// It changes with the worker's code.
pub(crate) static DIGEST: LazyLock<Digest> =
    LazyLock::new(|| Digest::of(String::from_iter(FILES.iter().map(|(_, code)| *code)).as_bytes()));

pub(crate) struct Worker {
    pub process: Running,
    reply: PathBuf,
    /// Whether it takes another request.
    pub is_alive: bool,
}

#[derive(Deserialize)]
struct Failure {
    problem: String,
    hint: Option<String>,
}

/// Puts the worker's code into `folder`, and has `command` run its module `mode`.
pub(crate) fn install(command: &mut Command, folder: &Path, mode: &str) -> Result<()> {
    let package = folder.join("engine_worker");
    fs::create_dir_all(&package)?;
    FILES.iter().try_for_each(|(name, code)| fs::write(package.join(name), code))?;
    // With `-m`, the user's folder would come first on the search path, before Python's own modules.
    fs::write(folder.join("work.py"), "import engine_worker.__main__\n")?;
    command.arg(folder.join("work.py")).arg(mode).stdin(Stdio::piped());
    Ok(())
}

/// What a worker has written into `reply`.
pub(crate) fn answer<T: DeserializeOwned>(reply: &Path) -> Result<T> {
    let json = fs::read(reply).map_err(|_| Error::new("its process ended before the function returned"))?;
    fs::remove_file(reply)?;
    serde_json::from_slice::<Result<T, Failure>>(&json)?.map_err(|Failure { problem, hint }| match hint {
        Some(hint) => Error::new(problem).hint(hint),
        None => Error::new(problem),
    })
}

impl Worker {
    pub fn start(mut command: Command, folder: &Path, mode: &str) -> Result<Self> {
        install(&mut command, folder, mode)?;
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        let process = Running::start(command, &name)
            .map_err(|error| error.hint("set ENGINE_PYTHON to a Python 3.10 or later"))?;
        Ok(Self { process, reply: folder.join("reply.json"), is_alive: true })
    }

    /// Waits for the answer, and logs what is printed until then. An error holds none of the `secrets`.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        mut request: Value,
        secrets: &[String],
        context: &Context,
        recorder: &mut Recorder,
    ) -> Result<T> {
        request["reply"] = serde_json::to_value(&self.reply)?;
        self.process.send(request);
        self.is_alive = false;
        self.is_alive = self.process.wait(secrets, context, recorder, Some(MARK))?;
        answer(&self.reply).map_err(|error| error.hiding(secrets))
    }
}
