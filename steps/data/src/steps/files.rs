//! Which files a step reads, and the split that each belongs to.

use super::splitting::TRAIN;
use engine_core::{Error, Input, OneOrMap, Result, ResultExt, extension};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};

/// A kind of file that holds one example.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// What such files are called in messages.
    pub noun: &'static str,
    pub(super) accepts: fn(&Path) -> bool,
}

/// Image files.
pub const IMAGES: Wanted = Wanted { noun: "images", accepts: engine_formats::image::is_image };
/// Text files.
pub const TEXTS: Wanted = Wanted { noun: "texts", accepts: is_text };

/// Mail and news often have no extension, and a dot in their names starts a number or a hash.
fn is_text(file: &Path) -> bool {
    let extension = extension(file);
    let end = extension.strip_suffix(".gz").unwrap_or(&extension);
    let is_hash = end.len() >= 8 && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash
        || end.bytes().all(|byte| byte.is_ascii_digit())
        || ["txt", "text", "md", "eml", "gz"].contains(&end)
}

/// `train`, `validation` or `test`, if a word in a name means that split, as in `seg_train` and `val2017`.
pub fn split_word(name: &str) -> Option<&'static str> {
    name.to_lowercase().split(|c: char| !c.is_alphabetic()).find_map(|word| {
        match word.strip_suffix("set").unwrap_or(word) {
            "train" | "training" => Some(TRAIN),
            "val" | "valid" | "validation" | "dev" => Some("validation"),
            "test" | "testing" => Some("test"),
            _ => None,
        }
    })
}

/// Each split's name and path. A single path is `train`.
pub(super) fn by_split(path: &OneOrMap<Input>) -> Result<Vec<(String, PathBuf)>> {
    match path {
        OneOrMap::One(input) => Ok(vec![(TRAIN.into(), input.path()?.into())]),
        OneOrMap::Map(inputs) if inputs.is_empty() => Err(Error::new("name at least one split").at("path")),
        OneOrMap::Map(inputs) => {
            inputs.iter().map(|(name, input)| Ok((name.clone(), input.path()?.into()))).collect()
        }
    }
}

/// Like [`by_split`], where a single path may also be a folder with a file for each split.
pub(super) fn files_by_split(path: &OneOrMap<Input>, extensions: &[&str]) -> Result<Vec<(String, PathBuf)>> {
    match path {
        OneOrMap::One(input) if input.path()?.is_dir() => {
            named_by_stem(input.path()?, extensions).map_err(|error| input.blame(error))
        }
        _ => by_split(path),
    }
}

/// Whether a file has one of `extensions`, in any letter case and with or without `.gz` after it.
pub(super) fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    let extension = extension(file);
    extensions.contains(&extension.strip_suffix(".gz").unwrap_or(&extension))
}

/// The files of a folder that have one of `extensions`, each named after its stem. A lone one is `train`.
pub(super) fn named_by_stem(folder: &Path, extensions: &[&str]) -> Result<Vec<(String, PathBuf)>> {
    let mut named: Vec<(String, PathBuf)> = Vec::new();
    for path in entries(folder)? {
        if !path.is_dir() && has_extension(&path, extensions) {
            let name = file_name(&path);
            let stem = name.rsplitn(extension(&path).split('.').count() + 1, '.').last().unwrap_or_default();
            if named.iter().any(|(other, _)| other == stem) {
                return Err(Error::new(format!("{} has two files for the split `{stem}`", folder.display())));
            }
            named.push((stem.into(), path));
        }
    }
    match &mut named[..] {
        [] => {
            return Err(Error::new(format!("{} has no .{} file", folder.display(), extensions.join(", ."))));
        }
        [(name, _)] => *name = TRAIN.into(),
        _ => {}
    }
    Ok(named)
}

/// A folder's files and folders by name, without workspaces and what systems and editors leave behind.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_wanted = |entry: &DirEntry| {
        let name = file_name(&entry.path());
        let is_litter = name.starts_with('.')
            || engine_core::is_clutter(&name)
            || ["__MACOSX", "@eaDir"].contains(&name.as_str());
        !is_litter && (entry.file_type().is_ok_and(|kind| kind.is_file()) || !is_workspace(&entry.path()))
    };
    let listed = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let listed = listed.context(format!("cannot list the folder {}", folder.display()))?;
    let mut paths: Vec<PathBuf> = listed.into_iter().filter(is_wanted).map(|entry| entry.path()).collect();
    paths.sort_by_cached_key(|path| file_name(path));
    Ok(paths)
}

/// A workspace inside an input does not count in the step's ID, so it must not be read.
fn is_workspace(path: &Path) -> bool {
    path.join("format").is_file() && path.join("results").is_dir()
}

/// The files in a folder and below it that `wanted` accepts, by name.
pub(super) fn walk(folder: &Path, wanted: fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let (mut files, mut pending) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        if path == folder || path.is_dir() {
            pending.extend(entries(&path)?.into_iter().rev());
        } else if wanted(&path) {
            files.push(path);
        }
    }
    Ok(files)
}

/// A path's last part, with accents composed whatever the file system does to them.
pub(super) fn file_name(path: &Path) -> String {
    engine_formats::compose_accents(&path.file_name().unwrap_or_default().to_string_lossy()).into()
}

/// A file's path below `folder`, with `/` on every system.
pub(super) fn relative_name(path: &Path, folder: &Path) -> String {
    let parts = path.strip_prefix(folder).unwrap_or(path).iter().map(|part| file_name(part.as_ref()));
    parts.collect::<Vec<_>>().join("/")
}
