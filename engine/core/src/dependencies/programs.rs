//! What a program counts as.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use engine_workspace::Digest;

use super::observer::Selection;
use super::{CONTENT, Scene, python};
use crate::Result;

/// The system's own programs and libraries. They are part of the machine, like its kernel and its processor.
const SYSTEM: [&str; 11] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/System",
    r"C:\Windows",
];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
/// A longer file is an installer with its payload, or data.
const LONGEST_SCRIPT: u64 = 1 << 20;

pub(super) fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

/// Whether a file starts with `#!`.
pub fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"#!"
}

/// Whether a file is a Python interpreter. It counts by its version, and not by its content or its place.
pub fn is_python(path: &Path) -> bool {
    has_python_name(path) && path.is_file() && !is_script(path)
}

/// Whether the last part of `path` is such as `python`, `python3.13t` or `pypy3.exe`.
pub(super) fn has_python_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(".exe").trim_end_matches('t');
    ["python", "pypy"].contains(&stem.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
}

pub(super) fn is_shell(program: &str) -> bool {
    SHELLS.contains(&program.rsplit('/').next().unwrap_or(program))
}

/// The text of a file that is short enough to be a script.
pub(super) fn text_of(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= LONGEST_SCRIPT)?;
    fs::read_to_string(path).ok()
}

/// The words after a script's `#!`.
pub(super) fn shebang(text: &str) -> impl Iterator<Item = &str> {
    text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default().split_whitespace()
}

/// The rest of a script whose `#!` names a Python in its own folder. That is how pip installs a command, and the
/// line differs for each user.
pub(super) fn launcher_body<'t>(path: &Path, text: &'t str) -> Option<&'t str> {
    let python = Path::new(text.lines().next()?.strip_prefix("#!")?.trim());
    let is_beside = python.parent()?.canonicalize().ok()? == path.canonicalize().ok()?.parent()?;
    text.split_once('\n').map(|(_, body)| body).filter(|_| is_beside && has_python_name(python))
}

/// What the program that `name` finds counts as. One of the system's counts as none.
pub(super) fn identify(scene: &Scene, name: &str) -> Result<Option<String>> {
    let Some(path) = scene.which(name) else { return Ok(None) };
    if is_system(&path) && !has_python_name(&path) {
        return Ok(None);
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.clone());
    if is_system(&target) && !is_python(&path) {
        return Ok(Some(target.display().to_string()));
    }
    let Some(text) = is_script(&path).then(|| text_of(&path)).flatten() else {
        return identify_path(scene, &path, &[]);
    };
    scene.observer.note(&path);
    let text = scene.without_home(launcher_body(&path, &text).unwrap_or(&text));
    Ok(Some(format!("{CONTENT}{}", Digest::of(text.as_bytes()))))
}

/// What the file or folder at `path` counts as, but for these places inside it.
pub(super) fn identify_path(scene: &Scene, path: &Path, except: &[PathBuf]) -> Result<Option<String>> {
    if is_python(path) {
        return python::version(scene, path);
    }
    scene.observer.content(path, Selection::AllBut(except.to_vec()))
}
