//! The steps that make datasets.

pub(crate) mod arrays;
mod class_folders;
mod combine;
mod files;
mod idx;
mod images;
mod new_input;
mod pixels;
mod remix;
mod segmentation;
mod splitting;
pub mod survey;
mod table;
mod text;
mod text_folders;
mod text_rows;
mod unreadable;

use crate::{Dataset, DatasetWriter};
use engine_core::{Context, Registry, Result};
use std::fs;
use std::path::Path;

pub(crate) fn register(registry: &mut Registry) {
    registry
        .step::<arrays::Arrays>()
        .step::<combine::Combine>()
        .step::<idx::Idx>()
        .step::<images::Images>()
        .step::<remix::Remix>()
        .step::<segmentation::Segmentation>()
        .step::<table::TableStep>()
        .step::<text::Text>()
        .step::<text_folders::TextFolders>();
}

/// Runs `write` on the step's share of the cores, stores the dataset and says what is in it.
fn store(context: &Context, write: impl FnOnce(&mut DatasetWriter) -> Result<()> + Send) -> Result<()> {
    let mut writer = DatasetWriter::create(context.output())?;
    rayon::ThreadPoolBuilder::new().num_threads(context.cores()).build()?.install(|| write(&mut writer))?;
    writer.notes.iter().for_each(|note| context.notice(note));
    writer.finish()?.describe().iter().for_each(|line| context.notice(line));
    Ok(())
}

/// Passes on the function that made a step's first `source`, if that has kept one.
fn keep_preparation(context: &Context, source: Option<&Path>) -> Result<()> {
    let Some(folder) = source.map(|it| it.join(Dataset::PREPARATION)).filter(|it| it.is_dir()) else {
        return Ok(());
    };
    for file in context.list(&folder)?.files {
        let path = context.output().join(Dataset::PREPARATION).join(&file.name);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, fs::read(&file.path)?)?;
    }
    Ok(())
}
