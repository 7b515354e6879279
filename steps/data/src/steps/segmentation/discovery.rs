//! Finding the images and the masks in a dataset's folder.

use super::look::Look;
use super::names::names_masks;
use super::pairs::pair_up;
use crate::steps::files::{file_name, relative_name, split_word, walk};
use crate::steps::splitting::TRAIN;
use crate::wording::list;
use engine_core::{Error, Result};
use engine_formats::image::is_image;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Where a dataset has its images and its masks.
pub struct MaskFolders {
    /// Each split's name, its folder of images and its folder of masks.
    pub splits: Vec<(String, [PathBuf; 2])>,
    /// The images of splits that have no masks.
    pub unlabelled: Vec<PathBuf>,
    /// Whether both names and pixels say that those are masks. Otherwise they could be a class.
    pub is_certain: bool,
}

/// The files that seem to be images, and those that seem to be masks.
struct Sides {
    files: [Vec<PathBuf>; 2],
    is_named: bool,
}

/// None if nothing in `root` looks like masks. They lie in folders that are named `chosen`, if that is given.
pub fn find_masks(root: &Path, chosen: Option<&str>) -> Result<Option<MaskFolders>> {
    let files = walk(root, is_image)?;
    let Some(Sides { files, is_named }) = by_folder(root, &files, chosen)?.or_else(|| by_name(root, &files))
    else {
        return Ok(None);
    };
    let (mut splits, mut unlabelled) = (Vec::new(), Vec::new());
    for (split, folders) in split_folders(root, &files) {
        match folders {
            [Some(images), Some(masks)] if masks.starts_with(&images) => {
                splits.push((split, [images.clone(), images]))
            }
            [Some(images), Some(masks)] if images.starts_with(&masks) => {
                splits.push((split, [masks.clone(), masks]))
            }
            [Some(images), Some(masks)] => splits.push((split, [images, masks])),
            [images, _] => unlabelled.extend(images),
        }
    }
    let is_usual =
        splits.iter().all(|(_, folders)| folders.each_ref().map(|it| file_name(it)) == ["images", "masks"]);
    let is_certain = is_usual || chosen.is_some() || is_named && Look::of(&files[0]) != Look::Classes;
    // Plain drawings beside photos are a class like any other, unless they have the photos' names.
    let has_pairs = |(_, [images, masks]): &(String, [PathBuf; 2])| {
        pair_up([images, masks], [None; 2]).is_ok_and(|found| {
            found.lone_masks.is_empty() && found.pairs.iter().all(|(image, mask)| image != mask)
        })
    };
    Ok((is_certain || splits.iter().all(has_pairs)).then_some(MaskFolders { splits, unlabelled, is_certain }))
}

/// Tells folders of masks by their names and their pixels, or failing that by their pixels alone.
fn by_folder(root: &Path, files: &[PathBuf], chosen: Option<&str>) -> Result<Option<Sides>> {
    let mut folders = BTreeMap::<&Path, Vec<&PathBuf>>::new();
    files.iter().for_each(|file| folders.entry(file.parent().unwrap_or(root)).or_default().push(file));
    let Some(top) = common_folder(files.iter()) else { return Ok(None) };
    let folders = Vec::from_iter(folders.into_iter().map(|(path, files)| Folder::new(path, &top, files)));
    let kinds = BTreeSet::from_iter(folders.iter().filter_map(|folder| folder.kind.as_deref()));
    let least = folders.iter().map(|folder| folder.look).min();
    let is_any_mask =
        |folder: &Folder| if kinds.is_empty() { Some(folder.look) > least } else { folder.kind.is_some() };
    let is_mask =
        |folder: &Folder| chosen.map_or(is_any_mask(folder), |name| folder.parts.iter().any(|it| it == name));
    let files_of = |wanted: &dyn Fn(&Folder) -> bool| {
        Vec::from_iter(
            folders.iter().filter(|it| wanted(it)).flat_map(|it| &it.files).map(|&file| file.clone()),
        )
    };
    let files = [files_of(&|folder| !is_mask(folder) && !is_any_mask(folder)), files_of(&is_mask)];
    if let Some(name) = chosen.filter(|_| files[1].is_empty()) {
        let names = BTreeSet::from_iter(folders.iter().flat_map(|folder| &folder.parts));
        return Err(Error::unknown("folder", name, names));
    }
    if files.iter().any(Vec::is_empty) {
        return Ok(None);
    }
    // `train_masks` and `val_masks` are one kind, and `SegmentationClass` and `SegmentationObject` are two.
    let mut by_split = BTreeMap::<_, BTreeSet<&str>>::new();
    for folder in folders.iter().filter(|_| chosen.is_none()) {
        by_split.entry(split_of(&folder.parts.join("/"))).or_default().extend(folder.kind.as_deref());
    }
    match by_split.values().find(|kinds| kinds.len() > 1) {
        Some(kinds) => Err(Error::new("there are several folders of masks, so which is to be predicted?")
            .hint(format!("add --read masks=FOLDER with one of {}", list(kinds)))),
        None => Ok(Some(Sides { files, is_named: !kinds.is_empty() })),
    }
}

/// A folder with images in it.
struct Folder<'a> {
    /// The parts of its path that not all folders have.
    parts: Vec<String>,
    files: Vec<&'a PathBuf>,
    look: Look,
    /// The part that names it a folder of masks, if its pixels agree.
    kind: Option<String>,
}

impl<'a> Folder<'a> {
    fn new(path: &Path, top: &Path, files: Vec<&'a PathBuf>) -> Self {
        let parts = Vec::from_iter(relative_name(path, top).split('/').map(str::to_owned));
        let look = Look::of(&files);
        let is_kind = |part: &&String| match look {
            _ if *part == "masks" && path.with_file_name("images").is_dir() => true,
            Look::Classes => names_masks(part),
            // Dark photos look blurred too, and may lie below `seg_train`.
            Look::Blurred => names_masks(part) && (split_word(part).is_none() || parts.last() == Some(*part)),
            Look::Photo => false,
        };
        Self { kind: parts.iter().rev().find(is_kind).cloned(), parts, files, look }
    }
}

/// Masks that lie among their images.
fn by_name(root: &Path, files: &[PathBuf]) -> Option<Sides> {
    match pair_up([root, root], [None; 2]) {
        Ok(found) => {
            let is_named = names_masks(&found.rules.first()?[1].0);
            let (mut images, masks): (Vec<_>, Vec<_>) = found.pairs.into_iter().unzip();
            let look = Look::of(&masks);
            let are_masks = look > Look::of(&images) || is_named && look > Look::Photo;
            images.extend(found.lone_images);
            are_masks.then_some(Sides { files: [images, masks], is_named })
        }
        // There are several kinds, and pairing them again will ask which is meant.
        Err(_) => {
            let (masks, images): (Vec<_>, Vec<_>) =
                files.iter().cloned().partition(|it| names_masks(&file_name(it)));
            (Look::of(&masks) > Look::Photo && !images.is_empty())
                .then_some(Sides { files: [images, masks], is_named: true })
        }
    }
}

/// For each split, the innermost folder with all its images and that with all its masks. Unless each split has
/// folders of its own, all is `train`.
fn split_folders(root: &Path, files: &[Vec<PathBuf>; 2]) -> Vec<(String, [Option<PathBuf>; 2])> {
    let top = common_folder(files.iter().flatten()).unwrap_or_else(|| root.into());
    let split = |folder: &Path| split_of(&relative_name(folder, &top));
    let splits = [TRAIN, "validation", "test"].map(|word| {
        let is_in = |file: &&PathBuf| file.parent().and_then(split) == Some(word);
        (word.to_owned(), files.each_ref().map(|files| common_folder(files.iter().filter(is_in))))
    });
    let are_apart =
        splits.iter().all(|(word, folders)| folders.iter().flatten().all(|it| split(it) == Some(word)));
    let has_all = files[1].iter().all(|mask| mask.parent().and_then(split).is_some());
    if are_apart && has_all && splits[0].1.iter().all(Option::is_some) {
        return splits.into();
    }
    vec![(TRAIN.into(), files.each_ref().map(|files| common_folder(files.iter())))]
}

/// The split that a folder's path names, also as in `trainannot`.
fn split_of(path: &str) -> Option<&'static str> {
    path.split('/').find_map(|part| {
        let joined = || {
            let mut cuts = part.char_indices().map(|(at, _)| part.split_at(at));
            cuts.find_map(|(start, rest)| split_word(start).filter(|_| names_masks(rest)))
        };
        split_word(part).or_else(joined)
    })
}

/// The innermost folder that holds all these files.
fn common_folder<'a>(mut files: impl Iterator<Item = &'a PathBuf>) -> Option<PathBuf> {
    let first = files.next()?.parent()?;
    let common =
        files.try_fold(first, |common, file| common.ancestors().find(|above| file.starts_with(above)));
    common.map(Into::into)
}
