//! A look at tables as `data::table` reads them, for proposing a pipeline.

use super::TableStep;
use super::images::{self, Cell, Index, shared_folders};
use super::splits::{self, SplitFiles};
use crate::steps::files::{entries, file_name, has_extension, walk};
use crate::{Dataset, DatasetWriter};
use engine_core::{Config, Error, Result};
use engine_formats::image::is_image;
use engine_formats::table::Table;
use serde_json::{Map, Value};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};

pub use super::shards::has_tables;
pub use super::spellings::lookalikes;

/// A table may lie anywhere, so the search for its images ends after this many folders.
const MOST_FOLDERS: usize = 2_000;

/// The tables in a file or a folder.
pub struct Tables {
    /// Their splits, with `train` first.
    pub splits: Vec<SplitFiles>,
}

impl Tables {
    /// Finds them as the step's `path` does.
    pub fn find(path: &Path) -> Result<Self> {
        Ok(Self { splits: splits::find(path)? })
    }

    /// Opens them. `fields` are those of the step, without `path`.
    pub fn open(&self, fields: &Map<String, Value>) -> Result<Table> {
        Ok(Table::open_shards(&self.splits, &step(fields)?.reading.options())?)
    }

    /// The dataset that the step makes, with paths in place of any images.
    pub fn read(&self, fields: &Map<String, Value>) -> Result<Dataset> {
        let mut writer = DatasetWriter::in_memory();
        step(fields)?.write(&mut writer, &self.splits, None)?;
        writer.finish()
    }
}

fn step(fields: &Map<String, Value>) -> Result<TableStep> {
    // Flattened fields let unknown ones pass.
    let schema = schemars::schema_for!(TableStep);
    let known = schema.get("properties").and_then(Value::as_object).expect("a step has fields");
    if let Some(name) = fields.keys().find(|name| !known.contains_key(*name)) {
        return Err(Error::unknown("field", name, known.keys()));
    }
    let mut fields = fields.clone();
    fields.insert("path".into(), ".".into());
    let step: TableStep = engine_core::config::parse(&fields.into())?;
    step.validate().map(|()| step)
}

/// Whether a folder has prose other than a dataset's usual notes.
pub fn has_texts(folder: &Path) -> bool {
    let is_prose = |file: &Path| {
        let name = file_name(file).to_lowercase();
        has_extension(file, &["txt", "md"]) && !["readme", "licen"].iter().any(|note| name.starts_with(note))
    };
    walk(folder, is_prose).is_ok_and(|files| !files.is_empty())
}

/// The files that a column names in `folder`. Each cell comes with its row's split.
pub fn image_files(column: &str, cells: &[Cell], folder: &Path) -> Result<Vec<PathBuf>> {
    images::files(column, cells, folder)
}

/// The images in a folder and in the nearest folders below it.
pub struct NearbyImages(Index);

impl NearbyImages {
    /// Folders that cannot be listed are passed over.
    pub fn new(folder: &Path) -> Self {
        let (mut files, mut pending) = (Vec::new(), VecDeque::from([folder.to_owned()]));
        for _ in 0..MOST_FOLDERS {
            let Some(next) = pending.pop_front() else { break };
            let (images, others): (Vec<_>, Vec<_>) =
                entries(&next).unwrap_or_default().into_iter().partition(|path| is_image(path));
            files.extend(images);
            pending.extend(others.into_iter().filter(|path| path.is_dir()));
        }
        Self(Index::new(folder, files))
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.count()
    }

    /// Those in the folder with which all the cells start, if there is one, seen from `base`.
    pub fn of_paths(cells: &[Cell], base: &Path) -> Option<Self> {
        let shared = shared_folders(cells);
        let folder = base.join(shared.join("/"));
        (shared.iter().any(|part| !part.is_empty()) && folder.is_dir()).then(|| Self::new(&folder))
    }

    /// The innermost folder that holds the images which a column names, if nine in ten of its cells name one.
    pub fn folder_of(&self, column: &str, cells: &[Cell]) -> Result<Option<PathBuf>> {
        let shared = shared_folders(cells).len();
        let found = cells.iter().filter_map(|&(cell, split)| Some(self.0.find(cell?, shared, split)));
        let (found, missing): (Vec<_>, Vec<_>) = found.partition(|files| !files.is_empty());
        if missing.len() * 9 > found.len() {
            return Ok(None);
        }
        if let Some([one, other, ..]) = found.iter().map(Vec::as_slice).find(|files| files.len() > 1) {
            let (one, other) = (one.display(), other.display());
            return Err(Error::new(format!("`{column}` names images, which may be {one} or {other}")));
        }
        let mut folders = found.first().into_iter().flat_map(|files| files[0].ancestors().skip(1));
        Ok(folders.find(|folder| found.iter().all(|files| files[0].starts_with(folder))).map(Into::into))
    }
}
