//! Folders that hold the same pictures, such as noisy and clean ones, are seldom classes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use engine_core::{Error, Result};
use engine_formats::image::{Fit, read};

const SAMPLED_NAMES: usize = 8;

/// An error if files of one name in two folders are much more alike than files of different names.
pub(super) fn refuse(files: &[PathBuf]) -> Result<()> {
    let mut by_name = BTreeMap::<_, Vec<&Path>>::new();
    files.iter().for_each(|file| by_name.entry(file.file_stem()).or_default().push(file));
    let namesakes: Vec<[&Path; 2]> =
        by_name.values().filter_map(|files| files.first_chunk().copied()).collect();
    let thumbnails = |files: &[&Path; 2]| {
        let [one, other] = files.map(|file| read(file, [8, 8, 1], Fit::Stretch).ok());
        Some([one?, other?])
    };
    let spread = namesakes.iter().step_by(namesakes.len().div_ceil(SAMPLED_NAMES).max(1));
    let sample: Vec<_> = spread.filter_map(thumbnails).collect();
    let distance = |shift: usize| {
        let others = sample.iter().cycle().skip(shift);
        let pixels = sample.iter().zip(others).flat_map(|([one, _], [_, other])| one.iter().zip(other));
        pixels.map(|(one, other)| usize::from(one.abs_diff(*other))).sum::<usize>()
    };
    match namesakes.first() {
        Some([one, other]) if 2 * namesakes.len() > by_name.len() && 2 * distance(0) < distance(1) => {
            let (one, other) = (one.display(), other.display());
            Err(Error::new(format!(
                "the folders hold the same pictures, as {one} and {other}; are they classes?"
            ))
            .hint("if so, add --task classification"))
        }
        _ => Ok(()),
    }
}
