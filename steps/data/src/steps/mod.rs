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

use crate::DatasetWriter;
use engine_core::{Context, Registry, Result};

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
