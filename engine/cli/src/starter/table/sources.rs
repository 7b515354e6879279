//! Which of a folder's tables are used, and how the pipeline names them.

use std::path::{Component, Path, PathBuf, absolute};

use engine_core::{Error, Result, first_names};
use engine_data::survey::{Tables, split_word};

use crate::starter::Request;
use crate::starter::proposal::{Fields, listed, quoted};

/// The tables to train and score on, and the start of the step that reads them.
pub(super) struct Sources {
    pub tables: Tables,
    pub data: Fields,
}

impl Sources {
    /// Takes a table for each of train, validation and test. Others, such as a sample submission, are left out.
    pub fn of(request: &Request) -> Result<Self> {
        let (mut tables, mut data) = (Tables::find(request.data)?, Fields::of("data::table"));
        let names = Vec::from_iter(tables.splits.iter().map(|split| split.name.clone()));
        let chosen = ["train", "validation", "test"].map(|word| {
            let alike = Vec::from_iter(names.iter().filter(|name| split_word(name) == Some(word)));
            let is_plain = alike.len() == 1 || word != "train";
            alike.iter().find(|name| **name == word).or(alike.first().filter(|_| is_plain)).copied()
        });
        let question = || {
            let (folder, names) = (request.data.display(), first_names(&names, 10));
            Error::new(format!("which table in `{folder}` is to be trained on? It has {names}"))
                .hint("name its file; or, if they are parts of one table, move them into a folder `train`")
        };
        let train = chosen[0].ok_or_else(question)?;
        let is_chosen = |name: &String| chosen.contains(&Some(name));
        let unused = Vec::from_iter(names.iter().filter(|name| !is_chosen(name)));
        let have_paths = tables.splits.iter().all(|split| split.path.is_some() || !is_chosen(&split.name));
        if train == "train" && (unused.is_empty() || !have_paths) {
            data.text("path", request.written);
            return Ok(Sources { tables, data });
        }
        tables.splits.retain(|split| is_chosen(&split.name));
        tables.splits.sort_by_key(|split| split.name != *train);
        tables.splits[0].name = "train".into();
        let entries = tables.splits.iter().map(|split| {
            let path = written(request, split.path.as_ref().ok_or_else(question)?);
            Ok(format!("{}: {}", quoted(&split.name), quoted(&path)))
        });
        let entries = entries.collect::<Result<Vec<_>>>()?.join(", ");
        if !unused.is_empty() {
            data.note(format_args!("The folder's other tables are not used: {}.", listed(&unused)));
        }
        data.json("path", format_args!("{{{entries}}}"));
        Ok(Sources { tables, data })
    }
}

/// The folder that is the data, or that holds it.
pub(super) fn base<'a>(request: &Request<'a>) -> &'a Path {
    let holder = request.data.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
    if request.data.is_dir() { request.data } else { holder }
}

/// How the pipeline names a path to a table or to images.
pub(super) fn written(request: &Request, path: &Path) -> String {
    let mut start = Path::new(request.written);
    if !request.data.is_dir() {
        start = start.parent().unwrap_or(start);
    }
    let [path, base] = [path, base(request)].map(|path| absolute(path).unwrap_or_else(|_| path.into()));
    let path = path.strip_prefix(base).map_or(path.clone(), |inside| start.join(inside));
    let mut parts = Vec::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        match (part, parts.last()) {
            (Component::ParentDir, Some(Component::Normal(_))) => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    let path = if parts.is_empty() { ".".into() } else { PathBuf::from_iter(parts) };
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}
