//! What interpreters, editors and file managers leave in a folder.

const NAMES: [&str; 8] = [
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".ipynb_checkpoints",
    ".DS_Store",
    "Thumbs.db",
    "desktop.ini",
];
/// The starts and ends of names: macOS's metadata, Vim, Emacs, Kate, LibreOffice and Microsoft Office.
const PATTERNS: [(&str, &str); 10] = [
    ("._", ""),
    (".", ".swp"),
    (".", ".swo"),
    (".", ".swx"),
    (".#", ""),
    ("#", "#"),
    ("", "~"),
    (".", ".kate-swp"),
    (".~lock.", "#"),
    ("~$", ""),
];

/// Whether a file or folder of this name is no part of the input that it lies in. No step may read it.
pub fn is_clutter(name: &str) -> bool {
    let fits = |(start, end): &(&str, &str)| {
        name.len() > start.len() + end.len() && name.starts_with(start) && name.ends_with(end)
    };
    NAMES.contains(&name) || PATTERNS.iter().any(fits)
}
