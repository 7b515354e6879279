//! A look at data as the dataset steps would read it, for proposing a pipeline.

use super::Reading;
use engine_core::Result;
use engine_formats::image::is_image;
use engine_formats::table::Table;
use engine_formats::{Spool, Spooled};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Opens a table. `reading` has those fields of `data::table` that say how the file is written.
pub fn table(path: &Path, reading: &Value) -> Result<Table> {
    let reading: Reading = engine_core::config::parse(reading)?;
    reading.validate()?;
    Ok(Table::open(&[path], &reading.options())?)
}

/// The files of each split that `data::images` finds in a folder.
pub fn images(folder: &Path) -> Result<Vec<(String, Vec<PathBuf>)>> {
    let splits = super::images::split_folders_in(folder)?.into_iter();
    splits.map(|(split, folder)| Ok((split, super::files::walk(&folder, is_image)?))).collect()
}

/// Each image with its mask, as `data::segmentation` pairs them.
pub fn masks(images: &Path, masks: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    super::segmentation::pair_up(images, masks)
}

/// What `data::text` reads from a file or a folder, as UTF-8.
pub fn text(path: &Path, encoding: Option<&str>) -> Result<Spooled> {
    super::text::read_all(path, encoding, Spool::new(&std::env::temp_dir()))
}
