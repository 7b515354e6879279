//! Examples that lie in a folder for each class, perhaps within a folder for each split.

use super::files::{Wanted, by_split, entries, file_name, relative_name, split_word, walk};
use super::splitting::{Keep, Parts, Splitting, TRAIN, consecutive};
use crate::dataset::schema::{FILE, LABEL};
use crate::{DatasetWriter, Task};
use engine_core::{Error, Input, OneOrMap, Result, first_few};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Splits of these names keep them.
const SPLIT_FOLDERS: [&str; 8] =
    ["train", "training", "val", "valid", "validation", "dev", "test", "testing"];
/// Folders that say that their examples have no class.
const NO_CLASS: [&str; 3] = ["unsup", "unlabeled", "unlabelled"];

/// The folders of a dataset.
pub struct ClassFolders {
    /// The splits that have classes, each with its name.
    pub splits: Vec<(String, SplitFolder)>,
    /// Folders whose examples have no class.
    pub unlabelled: Vec<PathBuf>,
    wanted: Wanted,
}

/// The folder of one split.
pub struct SplitFolder {
    /// Where it is.
    pub path: PathBuf,
    /// The name of each class, and its folder.
    pub classes: Vec<(String, PathBuf)>,
}

/// The files of all splits, in order.
#[derive(Default)]
pub(super) struct Examples {
    pub files: Vec<PathBuf>,
    pub parts: Parts,
    /// What was left out.
    pub notes: Vec<String>,
    names: Vec<String>,
    labels: Vec<String>,
}

impl ClassFolders {
    /// `classes` are the only ones to read, if they are given.
    pub(super) fn of(path: &OneOrMap<Input>, wanted: Wanted, classes: Option<&[String]>) -> Result<Self> {
        match path {
            OneOrMap::One(input) => Self::in_folder(input.path()?, wanted, classes),
            OneOrMap::Map(_) => Self::of_splits(by_split(path)?, wanted, classes, false),
        }
    }

    pub(super) fn in_folder(folder: &Path, wanted: Wanted, classes: Option<&[String]>) -> Result<Self> {
        match split_folders(folder, wanted)? {
            Some(splits) => Self::of_splits(splits, wanted, classes, true),
            None => Self::of_splits(vec![(TRAIN.into(), folder.into())], wanted, classes, false),
        }
    }

    /// A split that was `found`, and not named by the user, need not have classes.
    fn of_splits(
        folders: Vec<(String, PathBuf)>,
        wanted: Wanted,
        chosen: Option<&[String]>,
        found: bool,
    ) -> Result<Self> {
        let (mut splits, mut unlabelled, mut all) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (split, path) in folders {
            let mut classes = Vec::new();
            for folder in folders_with(&path, wanted)? {
                let name = file_name(&folder).trim().to_owned();
                all.insert(name.clone());
                match chosen {
                    Some(chosen) if !chosen.contains(&name) => {}
                    None if NO_CLASS.contains(&name.to_lowercase().as_str()) => unlabelled.push(folder),
                    _ => classes.push((name, folder)),
                }
            }
            splits.push((split, SplitFolder { path, classes }));
        }
        if let Some(name) = chosen.into_iter().flatten().find(|name| !all.contains(*name)) {
            return Err(Error::unknown("class", name, &all).at("classes"));
        }
        let is_train = |split: &str| split_word(split) == Some(TRAIN);
        let trained = splits.iter().filter(|(split, _)| is_train(split));
        let trained =
            BTreeSet::from_iter(trained.flat_map(|(_, it)| &it.classes).map(|(name, _)| name.clone()));
        // Competitions hand out test images loose, or in one folder such as `unknown`.
        let has_no_classes = |(split, folder): &mut (String, SplitFolder)| {
            let is_unknown = |(name, _): &(String, _)| !trained.contains(name);
            let has_none = folder.classes.len() <= 1 && folder.classes.iter().all(is_unknown);
            found && trained.len() > 1 && !is_train(split) && has_none
        };
        unlabelled.extend(splits.extract_if(.., has_no_classes).map(|(_, folder)| folder.path));
        let without = splits.iter().filter(|(_, folder)| folder.classes.is_empty());
        match without.min_by_key(|(split, _)| !is_train(split)) {
            Some((_, folder)) => Err(without_classes(&folder.path, wanted)?),
            None => Ok(Self { splits, unlabelled, wanted }),
        }
    }

    /// The files of one of its splits.
    pub fn files(&self, split: &SplitFolder) -> Result<Vec<PathBuf>> {
        let files = split.classes.iter().map(|(_, folder)| walk(folder, self.wanted.accepts));
        Ok(files.collect::<Result<Vec<_>>>()?.concat())
    }

    pub(super) fn examples(&self) -> Result<Examples> {
        let (mut examples, mut sizes, noun) = (Examples::default(), Vec::new(), self.wanted.noun);
        for (split, folder) in &self.splits {
            let all = folder.classes.iter().map(|(_, class)| walk(class, |_| true));
            let (files, others): (Vec<_>, Vec<_>) = all
                .collect::<Result<Vec<_>>>()?
                .concat()
                .into_iter()
                .partition(|file| (self.wanted.accepts)(file));
            if !others.is_empty() {
                let (count, shown) = (others.len(), first_few(others.iter().map(|file| file.display()), 5));
                examples
                    .notes
                    .push(format!("left out {count} file(s) that are not named as {noun} are: {shown}"));
            }
            sizes.push((split, files.len()));
            for file in files {
                let name = relative_name(&file, &folder.path);
                examples.labels.push(name.split('/').next().unwrap_or_default().trim().into());
                examples.names.push(name);
                examples.files.push(file);
            }
            let loose = self.loose_files(folder)?;
            if !loose.is_empty() {
                let (count, shown) = (loose.len(), first_few(loose.iter().map(|file| file.display()), 5));
                examples.notes.push(format!("left out {count} file(s) in no class's folder: {shown}"));
            }
        }
        let note = |folder: &PathBuf| format!("left out {}, as its {noun} have no class", folder.display());
        examples.notes.extend(self.unlabelled.iter().map(note));
        Ok(Examples { parts: consecutive(sizes), ..examples })
    }

    /// The files that lie beside the classes of one of its splits.
    pub fn loose_files(&self, split: &SplitFolder) -> Result<Vec<PathBuf>> {
        files_in(&split.path, self.wanted)
    }
}

impl Examples {
    /// Adds each file's class and name, and the splits.
    pub fn write(self, writer: &mut DatasetWriter, splitting: &Splitting) -> Result<()> {
        writer.categories(LABEL, self.labels.iter().map(|label| Some(label.as_str())))?;
        writer.texts(FILE, self.names.iter().map(|name| Some(name.as_str())))?;
        writer.target(Task::Classification, &[LABEL])?;
        writer.note(FILE)?;
        let index: BTreeMap<&String, u32> = self.labels.iter().zip(0..).collect();
        let classes: Vec<u32> = self.labels.iter().map(|label| index[label]).collect();
        splitting.write(writer, self.parts, Keep::Classes(&classes))
    }
}

fn without_classes(folder: &Path, wanted: Wanted) -> Result<Error> {
    Ok(match files_in(folder, wanted)?.first() {
        Some(file) => Error::new(format!("{} is in no class's folder", file.display()))
            .hint(format!("put the {} of each class in a folder that is named after it", wanted.noun)),
        None => Error::new(format!("{} has no {} of any class", folder.display(), wanted.noun)).at("path"),
    })
}

/// Each split's name and folder, unless the folders are classes, of which one may well be called `train`.
fn split_folders(folder: &Path, wanted: Wanted) -> Result<Option<Vec<(String, PathBuf)>>> {
    let folders = folders_with(folder, wanted)?;
    let names: Vec<String> = folders.iter().map(|folder| file_name(folder).to_lowercase()).collect();
    let words: Vec<&str> = names.iter().filter_map(|name| split_word(name)).collect();
    let mut has_usual_name = false;
    for (folder, _) in folders.iter().zip(&names).filter(|(_, name)| SPLIT_FOLDERS.contains(&name.as_str())) {
        let is_alone = folders.len() == 1 && folders_with(folder, wanted)?.len() > 1;
        has_usual_name |= is_alone || files_in(folder, wanted)?.is_empty();
    }
    let has_two_splits = words.contains(&TRAIN) && words.iter().any(|&word| word != TRAIN);
    if !(has_usual_name || has_two_splits && 2 * words.len() >= folders.len()) {
        return Ok(None);
    }
    let split = |(folder, name): (PathBuf, String)| {
        let is_unique = |word: &&str| words.iter().filter(|other| *other == word).count() == 1;
        let keeps_name = has_usual_name || SPLIT_FOLDERS.contains(&name.as_str());
        let word = split_word(&name).filter(is_unique).filter(|_| !keeps_name);
        // An archive unpacked into a folder of its own name gives `train/train`.
        let folder = match &folders_with(&folder, wanted)?[..] {
            [inner] if file_name(inner).to_lowercase() == name && files_in(inner, wanted)?.is_empty() => {
                inner.clone()
            }
            _ => folder,
        };
        Ok((word.map_or(name, Into::into), folder))
    };
    folders.iter().cloned().zip(names.iter().cloned()).map(split).collect::<Result<_>>().map(Some)
}

/// The wanted files that lie in a folder itself.
pub(super) fn files_in(folder: &Path, wanted: Wanted) -> Result<Vec<PathBuf>> {
    Ok(entries(folder)?.into_iter().filter(|path| (wanted.accepts)(path) && !path.is_dir()).collect())
}

/// The folders in a folder that have a wanted file at any depth.
pub(super) fn folders_with(folder: &Path, wanted: Wanted) -> Result<Vec<PathBuf>> {
    fn has_one(folder: &Path, wanted: Wanted) -> Result<bool> {
        for path in entries(folder)? {
            if if path.is_dir() { has_one(&path, wanted)? } else { (wanted.accepts)(&path) } {
                return Ok(true);
            }
        }
        Ok(false)
    }
    let folders = entries(folder)?.into_iter().filter(|path| path.is_dir());
    folders.filter_map(|path| has_one(&path, wanted).map(|has| has.then_some(path)).transpose()).collect()
}
