//! The image files that a column's cells name.

use crate::steps::files::{relative_name, split_word, walk};
use engine_core::{Error, Result};
use engine_formats::compose_accents;
use engine_formats::image::is_image;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// A cell of a column of images, and the split of its row.
pub type Cell<'a> = (Option<&'a str>, &'a str);

/// The file of each cell, which may not exist. It is inside `folder`, as only that counts in the step's ID.
pub(super) fn files(column: &str, cells: &[Cell], folder: &Path) -> Result<Vec<PathBuf>> {
    let (shared, mut index) = (shared_folders(cells), None);
    let file = |(row, &(cell, split)): (usize, &Cell)| {
        let fault = |cause: String| Error::new(format!("column `{column}`, row {}: {cause}", row + 1));
        let Some(cell) = cell else {
            return Ok(folder.join(format!("(`{column}` is empty in row {})", row + 1)));
        };
        let parts = parts(cell);
        let written = is_inside(&parts).then(|| folder.join(parts.join("/")));
        if let Some(file) = written.as_ref().filter(|file| file.is_file()) {
            return Ok(file.clone());
        }
        let index = match &mut index {
            Some(index) => index,
            none => none.insert(Index::new(folder, walk(folder, is_image)?)),
        };
        match index.find(cell, shared.len(), split)[..] {
            [] => {
                written.ok_or_else(|| fault(format!("`{cell}` must be a path inside the folder of images")))
            }
            [file] => Ok(file.to_owned()),
            [one, other, ..] => {
                Err(fault(format!("`{cell}` may be {} or {}", one.display(), other.display()))
                    .hint("name a folder in `images` that holds only one of them"))
            }
        }
    };
    cells.iter().enumerate().map(file).collect()
}

/// A path's parts, whichever system wrote it. The first of an absolute one is empty.
fn parts(cell: &str) -> Vec<&str> {
    let parts = cell.split(['/', '\\']).enumerate();
    parts.filter(|&(at, part)| part != "." && (at == 0 || !part.is_empty())).map(|(_, part)| part).collect()
}

fn is_inside(parts: &[&str]) -> bool {
    let is_root = |first: &&str| first.is_empty() || first.get(1..2) == Some(":");
    !parts.first().is_some_and(is_root) && !parts.contains(&"..")
}

/// The folders with which all the paths start.
pub(super) fn shared_folders<'a>(cells: &[Cell<'a>]) -> Vec<&'a str> {
    let folders = cells.iter().filter_map(|(cell, _)| Some(parts((*cell)?).split_last()?.1.to_vec()));
    let shared = |a: Vec<&'a str>, b: Vec<&'a str>| {
        a.into_iter().zip(b).map_while(|(a, b)| (a == b).then_some(a)).collect()
    };
    folders.reduce(shared).unwrap_or_default()
}

/// A folder's images, by the ends of their paths.
pub(super) struct Index {
    /// Each file, and the split that one of its folders is named after.
    files: Vec<(PathBuf, Option<&'static str>)>,
    /// Each end, with and without the extension: the files that have it, and whether it is their whole path.
    ends: HashMap<String, Vec<(usize, bool)>>,
    splits: Vec<&'static str>,
}

impl Index {
    pub fn new(folder: &Path, files: Vec<PathBuf>) -> Self {
        let mut index = Self { files: Vec::new(), ends: HashMap::new(), splits: Vec::new() };
        for (number, file) in files.into_iter().enumerate() {
            let name = relative_name(&file, folder);
            let bare = name.rfind('.').unwrap_or(name.len());
            for start in [0].into_iter().chain(name[..bare].match_indices('/').map(|(at, _)| at + 1)) {
                for end in [&name[start..], &name[start..bare]] {
                    index.ends.entry(end.into()).or_default().push((number, start == 0));
                }
            }
            let split = name.rsplit('/').skip(1).find_map(split_word);
            index.splits.extend(split.filter(|split| !index.splits.contains(split)));
            index.files.push((file, split));
        }
        index
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    /// The files that a cell may name: by their whole path, less any of the `shared` folders that start every
    /// cell, or else by the end of it. A split that has a folder of its own does not look in another's.
    pub fn find(&self, cell: &str, shared: usize, split: &str) -> Vec<&Path> {
        let cell = compose_accents(cell);
        let parts = parts(&cell);
        let ending = |skipped: usize| self.ends.get(&parts[skipped..].join("/")).into_iter().flatten();
        for skipped in
            (0..=shared.min(parts.len())).filter(|&skipped| skipped == 0 || parts[skipped - 1] != "..")
        {
            let whole = ending(skipped).filter(|(_, is_whole)| *is_whole);
            let found = Vec::from_iter(whole.map(|(number, _)| &*self.files[*number].0));
            if !found.is_empty() {
                return found;
            }
        }
        let own = split_word(split).filter(|word| self.splits.contains(word));
        let files = ending(0).map(|(number, _)| &self.files[*number]);
        let near = files.filter(|(_, split)| own.is_none() || split.is_none() || *split == own);
        near.map(|(file, _)| &**file).take(2).collect()
    }
}
