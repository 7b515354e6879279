//! Which mask belongs to which image.

use crate::steps::files::{relative_name, walk};
use engine_core::{Error, Result};
use engine_formats::image::is_image;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// What may follow an image's name in that of its mask.
const MASK_SUFFIXES: [&str; 6] = ["", "_mask", "_seg", "_segmentation", "_label", "_gt"];

/// Each image with its mask. A file without its partner is an error, as data would be lost unnoticed.
pub(crate) fn pair_up(image_folder: &Path, mask_folder: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let stem = |file: &Path, folder| relative_name(&file.with_extension(""), folder);
    let (mut image_files, mut mask_files) = (walk(image_folder, is_image)?, walk(mask_folder, is_image)?);
    let stems = |files: &[PathBuf], folder| BTreeSet::from_iter(files.iter().map(|file| stem(file, folder)));
    let all = stems(&image_files, image_folder);
    let is_mask = |stem: &str| {
        MASK_SUFFIXES[1..]
            .iter()
            .any(|suffix| stem.strip_suffix(suffix).is_some_and(|image| all.contains(image)))
    };
    // One folder may hold both, and an image must not then be its own mask.
    if all == stems(&mask_files, mask_folder) && all.iter().any(|stem| is_mask(stem)) {
        image_files.retain(|file| !is_mask(&stem(file, image_folder)));
        mask_files.retain(|file| is_mask(&stem(file, mask_folder)));
    }
    let mut masks = BTreeMap::new();
    for mask in mask_files {
        if let Some(other) = masks.insert(stem(&mask, mask_folder), mask.clone()) {
            return Err(Error::new(format!(
                "{} and {} are masks of the same image",
                other.display(),
                mask.display()
            )));
        }
    }
    let mut pairs = Vec::new();
    for image in image_files {
        let stem = stem(&image, image_folder);
        let mask = MASK_SUFFIXES.iter().find_map(|suffix| masks.remove(&format!("{stem}{suffix}")));
        let missing = || {
            Error::new(format!("{} has no mask named {stem} in {}", image.display(), mask_folder.display()))
        };
        pairs.push((image.clone(), mask.ok_or_else(missing)?));
    }
    match masks.values().next() {
        Some(mask) => {
            Err(Error::new(format!("the mask {} has no image in {}", mask.display(), image_folder.display())))
        }
        None if pairs.is_empty() => {
            Err(Error::new(format!("{} has no images", image_folder.display())).at("images"))
        }
        None => Ok(pairs),
    }
}
