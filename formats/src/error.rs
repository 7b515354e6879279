use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of reading or writing a file.
pub type Result<T> = std::result::Result<T, Error>;

/// What is wrong with a file, and where.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map_or(String::new(), |line| format!(", line {line}")))]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// The line, from 1, in a text file.
    pub line: Option<u64>,
    /// What is wrong and, where we know, what to do.
    pub cause: String,
}

impl Error {
    /// A fault of the file as a whole.
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.into(), line: None, cause: cause.to_string() }
    }

    /// A fault on one line.
    pub fn at_line(path: &Path, line: u64, cause: impl Display) -> Self {
        Self { line: Some(line), ..Self::new(path, cause) }
    }

    /// For `map_err`: names the file in another library's error.
    pub fn in_file<E: Display>(path: &Path) -> impl Fn(E) -> Self + '_ {
        move |cause| Self::new(path, cause)
    }
}
