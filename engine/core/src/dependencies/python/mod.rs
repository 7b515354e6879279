//! What Python code depends on: the interpreter and installed packages by version, and all else by content.

mod imports;
mod installation;
mod packages;
mod trace;

use std::path::Path;

use super::Scene;
use super::observer::Selection;
use crate::Result;
pub(super) use imports::{Imports, Usage};
use installation::Installation;
pub(super) use packages::is_site;
pub(super) use trace::{Event, Kind, Trace};

const CODE_EXTENSIONS: [&str; 4] = ["py", "pyc", "so", "pyd"];

/// The version of the interpreter at `executable`, or its content if no file tells that.
pub(super) fn version(scene: &Scene, executable: &Path) -> Result<Option<String>> {
    match Installation::of(scene, executable).version {
        Some(version) => Ok(Some(version)),
        None => scene.observer.content(executable, Selection::AllBut(Vec::new())),
    }
}

/// Whether `path` is a module, or a folder that could be a package.
pub(super) fn may_hold_code(path: &Path) -> bool {
    match path.extension() {
        Some(extension) => CODE_EXTENSIONS.iter().any(|code| extension == *code),
        None => {
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            !is_hidden && path.is_dir() && !path.join("pyvenv.cfg").exists()
        }
    }
}

/// The first part of a module's name, or of its file's path.
fn top_level(name: &str) -> &str {
    name.split(['.', '/']).next().unwrap_or(name)
}
