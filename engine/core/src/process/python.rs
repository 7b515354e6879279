//! The Python that runs the user's code for the engine.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{FIXED, INHERITED};
use crate::dependencies::{Argument, Launch, Surroundings};
use crate::{Error, Result};

/// The variables by which libraries find their files and the network; a last `_` makes one a prefix. No other
/// reaches it, since a change to one would go unnoticed.
const PASSED_ON: [&str; 14] = [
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
    "USERNAME",
];

/// A Python, and the folders in which it is to look first.
pub struct Python {
    program: PathBuf,
    search_path: OsString,
}

impl Python {
    /// The one that `ENGINE_PYTHON` names, or else the usual one on `PATH`.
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

    /// Those of a step that runs it.
    pub fn surroundings(&self) -> Surroundings {
        let variable = |name: &str| {
            if name == "PYTHONPATH" { Some(self.search_path.clone()) } else { std::env::var_os(name) }
        };
        Surroundings::new(variable, self.program.is_absolute().then(|| self.program.clone()))
    }

    /// The module or the file of `FILE.py:NAME` or `package.module:NAME`, and the name.
    pub fn split(written: &str) -> Result<(&str, &str)> {
        let is_dotted = |text: &str| {
            text.split('.')
                .all(|word| !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || it == '_'))
        };
        let parts = written.rsplit_once(':');
        parts
            .filter(|(place, name)| is_dotted(name) && (place.ends_with(".py") || is_dotted(place)))
            .ok_or_else(|| {
                let error = Error::new(format!(
                    "expected `FILE.py:NAME` or `package.module:NAME`, found {written:?}"
                ));
                error.hint("write it as in `net.py:Net` or `package.module:function`")
            })
    }

    /// Its name or its path.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// The folders that it imports from, or none if it cannot be started.
    pub fn package_folders(&self) -> Vec<PathBuf> {
        let mut command =
            Self::command(self.program.as_os_str(), Some(self.search_path()), &std::env::temp_dir());
        let printed =
            command.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output().map(|it| it.stdout);
        // The empty one is the current folder, which may hold anything.
        let printed = String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned();
        printed.lines().filter(|line| !line.is_empty()).map(PathBuf::from).collect()
    }

    /// What it gets as `PYTHONPATH`, but for what watches it.
    pub fn search_path(&self) -> OsString {
        self.search_path.clone()
    }

    /// What a [`Recorder`](crate::dependencies::Recorder) should know of it.
    pub fn launch(&self) -> Launch<'_> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        let name = self.program.to_str().filter(|_| !self.program.is_absolute());
        let command = vec![name.map_or(Argument::File(&self.program), Argument::Text)];
        Launch { command, scripts: Vec::new(), variables: &NONE, values: Vec::new(), untracked: Vec::new() }
    }

    /// A command for `program` in the environment that Python gets, with a `temporary` folder of its own.
    pub fn command(program: &OsStr, search_path: Option<OsString>, temporary: &Path) -> Command {
        let is_passed_on = |name: &OsString| {
            let name = name.to_string_lossy().to_uppercase();
            INHERITED.contains(&&*name)
                || PASSED_ON.iter().any(|it| name == *it || it.ends_with('_') && name.starts_with(it))
        };
        let mut command = super::command(program, std::env::var_os("PATH"));
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_passed_on(name)))
            .envs(FIXED)
            .envs(search_path.map(|path| ("PYTHONPATH", path)))
            .envs(["TMPDIR", "TEMP"].map(|name| (name, temporary)))
            .env("HF_HUB_DISABLE_TELEMETRY", "1");
        command
    }
}
