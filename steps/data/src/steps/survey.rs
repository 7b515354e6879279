//! A look at data as the dataset steps would read it, for proposing a pipeline.

pub use super::class_folders::{ClassFolders, SplitFolder};
pub use super::files::{IMAGES, TEXTS, Wanted, split_word};
pub use super::segmentation::{
    MaskFolders, MaskValues, Pairs, Pattern, find_masks, pair_up, survey_masks as masks,
};
pub use super::table::survey::{NearbyImages, Tables, has_tables, has_texts, image_files, lookalikes};
pub use super::text_rows::{chat_columns, chat_error, is_text_in_rows};

use super::class_folders::folders_with;
use super::pixels::ImageFiles;
use super::unreadable::Unreadable;
use engine_core::Result;
use engine_formats::{Spool, Spooled, read_text};
use rayon::prelude::*;
use std::path::{Path, PathBuf};

/// The files of one kind in a folder and below it.
pub fn files(folder: &Path, wanted: Wanted) -> Result<Vec<PathBuf>> {
    super::files::walk(folder, wanted.accepts)
}

/// The splits and classes in a folder, and the `path` under which a step finds them. That lies deeper if an
/// archive has wrapped them in a folder of its own.
pub fn class_folders(
    folder: &Path,
    wanted: Wanted,
    classes: Option<&[String]>,
) -> Result<(PathBuf, ClassFolders)> {
    match &folders_with(folder, wanted)?[..] {
        [inner] if !folders_with(inner, wanted)?.is_empty() => class_folders(inner, wanted, classes),
        _ => Ok((folder.into(), ClassFolders::in_folder(folder, wanted, classes)?)),
    }
}

/// Whether there are several folders that could be classes.
pub fn has_classes(folder: &Path, wanted: Wanted) -> bool {
    let several = |(_, split): &(String, SplitFolder)| split.classes.len() > 1;
    class_folders(folder, wanted, None).is_ok_and(|(_, found)| found.splits.iter().any(several))
}

/// What is wrong with each of the files that cannot be read. Only texts have an `encoding`.
pub fn faults(files: &[PathBuf], wanted: Wanted, encoding: Option<&str>) -> Result<Vec<String>> {
    if wanted.noun == TEXTS.noun {
        return Ok(files
            .par_iter()
            .filter_map(|file| Some(read_text(file, encoding).err()?.to_string()))
            .collect());
    }
    let mut unreadable = Unreadable::default();
    ImageFiles::open(files, None, &mut unreadable).check(&mut unreadable)?;
    Ok(unreadable.faults().map(Into::into).collect())
}

/// What `data::text` reads from a file or a folder, as UTF-8.
pub fn text(path: &Path, encoding: Option<&str>) -> Result<Spooled> {
    super::text::read_all(path, encoding, Spool::new(&std::env::temp_dir()))
}
