//! The files of each split of a table.

use super::shards::{self, Numbered, has_tables, is_table, listing, stem};
use crate::steps::files::{by_split, file_name, has_extension, split_word};
use crate::steps::splitting::TRAIN;
use crate::wording::list;
use engine_core::{Error, Input, OneOrMap, Result};
use engine_formats::table::Shard;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The partition whose values are splits, and not a column.
const SPLIT: &str = "split";

/// The files of one split.
pub struct SplitFiles {
    /// The split's name.
    pub name: String,
    /// The file or folder that holds this split and no other, if there is one.
    pub path: Option<PathBuf>,
    pub(super) shards: Vec<Shard>,
}

impl SplitFiles {
    /// A file, or all tables in a folder and below it.
    fn at(name: &str, path: &Path) -> Result<Self> {
        let shards = if path.is_dir() { shards::below(path)? } else { vec![path.to_owned().into()] };
        let mut words = shards.iter().filter_map(|shard| Some((split_of(shard, path)?, &shard.path)));
        if let Some((word, first)) = words.next()
            && let Some((_, other)) = words.find(|(other, _)| *other != word)
        {
            let (first, other) = (first.display(), other.display());
            return Err(Error::new(format!(
                "{first} and {other} are of different splits, and cannot both be `{name}`"
            )));
        }
        Ok(Self { name: name.into(), path: Some(path.into()), shards })
    }

    /// What to tell the user if the shards' names say that there are more.
    pub(super) fn warning(&self) -> Option<String> {
        let (found, total) = (self.shards.len(), Numbered::of(&self.shards[0].path)?.total?);
        (found < total).then(|| format!("warning: `{}` has only {found} of its {total} shards", self.name))
    }
}

impl AsRef<[Shard]> for SplitFiles {
    fn as_ref(&self) -> &[Shard] {
        &self.shards
    }
}

/// The splits that a step's `path` gives. `train` comes first, as the first file names the columns.
pub(super) fn of_step(path: &OneOrMap<Input>) -> Result<Vec<SplitFiles>> {
    if let OneOrMap::One(input) = path {
        return find(input.path()?).map_err(|error| input.blame(error));
    }
    let named = by_split(path)?.into_iter().map(|(name, path)| SplitFiles::at(&name, &path));
    complete(named.collect::<Result<_>>()?)
}

/// The splits of a file or a folder. A lone one is `train`.
pub(super) fn find(path: &Path) -> Result<Vec<SplitFiles>> {
    let mut splits = if path.is_dir() { in_folder(path)? } else { vec![SplitFiles::at(TRAIN, path)?] };
    if let [only] = &mut splits[..] {
        only.name = TRAIN.into();
    }
    complete(splits)
}

fn complete(mut splits: Vec<SplitFiles>) -> Result<Vec<SplitFiles>> {
    splits.sort_by_cached_key(|split| (split.name != TRAIN, split.name.clone()));
    if let Some([one, other]) = splits.windows(2).find(|pair| pair[0].name == pair[1].name) {
        let [one_file, other_file] = [one, other].map(|split| split.shards[0].path.display());
        return Err(Error::new(format!(
            "{one_file} and {other_file} are two files for the split `{}`",
            one.name
        )));
    }
    splits.iter_mut().try_for_each(|split| shards::tidy(&mut split.shards))?;
    Ok(splits)
}

fn in_folder(folder: &Path) -> Result<Vec<SplitFiles>> {
    let (folders, files): (Vec<_>, Vec<_>) = listing(folder)?.into_iter().partition(|path| path.is_dir());
    let mut splits = of_files(files.into_iter().filter(|file| is_table(file)));
    // Beside `train.csv`, a folder `train` holds what the rows refer to.
    let taken = Vec::from_iter(splits.iter().filter_map(|split| split_word(&split.name)));
    for inner in folders.iter().filter(|inner| shards::partition(inner).is_none()) {
        // Spark writes a table as a folder with a file's name.
        let name = if has_extension(inner, &super::EXTENSIONS) { Some(stem(inner)) } else { None };
        let name = name.or_else(|| split_word(&file_name(inner)).map(|_| file_name(inner).to_lowercase()));
        if let Some(name) = name.filter(|name| split_word(name).is_none_or(|word| !taken.contains(&word)))
            && has_tables(inner)
        {
            splits.push(SplitFiles::at(&name, inner)?);
        }
    }
    if let Some(first) = splits.first() {
        // A sample or a list of labels must not pass for the dataset that lies beside it.
        let names_split = |split: &SplitFiles| split_word(&split.name).is_some();
        let is_dataset = |inner: &&PathBuf| match shards::partition(inner) {
            Some(_) => has_tables(inner),
            None => of_files(listing(inner).into_iter().flatten().filter(|file| is_table(file)))
                .iter()
                .any(names_split),
        };
        if !splits.iter().any(names_split)
            && let Some(inner) = folders.iter().find(is_dataset)
        {
            let (file, inner) = (first.shards[0].path.display(), inner.display());
            return Err(Error::new(format!("{file} and {inner} may each be the table"))
                .hint("name the one that is, or move the other away"));
        }
        return Ok(splits);
    }
    match &Vec::from_iter(folders.into_iter().filter(|inner| has_tables(inner)))[..] {
        [] => Err(shards::none_in(folder)),
        all if all.iter().all(|inner| shards::partition(inner).is_some()) => of_partitions(folder),
        [only] => in_folder(only),
        several => {
            let names = list(several.iter().map(|inner| file_name(inner)));
            Err(Error::new(format!("{} has tables in several folders: {names}", folder.display()))
                .hint("name one of them"))
        }
    }
}

/// Each file is a split that has its name, unless it is one of a numbered series.
fn of_files(files: impl Iterator<Item = PathBuf>) -> Vec<SplitFiles> {
    let mut series = BTreeMap::<Option<String>, Vec<(PathBuf, Option<Numbered>)>>::new();
    for file in files {
        let numbered = Numbered::of(&file);
        series.entry(numbered.as_ref().map(|it| it.series.clone())).or_default().push((file, numbered));
    }
    let split = |name, files: Vec<PathBuf>| SplitFiles {
        name,
        path: files.first().filter(|_| files.len() == 1).cloned(),
        shards: files.into_iter().map(Shard::from).collect(),
    };
    let mut splits = Vec::new();
    for members in series.into_values() {
        let (files, numbers): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        match numbers.iter().flatten().find(|numbered| numbered.is_shard_among(files.len())) {
            Some(numbered) => splits.push(split(numbered.split(), files)),
            None => splits.extend(files.into_iter().map(|file| split(stem(&file), vec![file]))),
        }
    }
    splits
}

fn of_partitions(folder: &Path) -> Result<Vec<SplitFiles>> {
    let mut splits = BTreeMap::<String, Vec<Shard>>::new();
    for mut shard in shards::below(folder)? {
        let stated = shard.partition.iter().position(|(name, _)| name == SPLIT);
        let stated = stated.map(|position| shard.partition.remove(position).1);
        let name = stated.unwrap_or_else(|| split_word(&stem(&shard.path)).unwrap_or(TRAIN).into());
        splits.entry(name).or_default().push(shard);
    }
    Ok(splits.into_iter().map(|(name, shards)| SplitFiles { name, path: None, shards }).collect())
}

/// The split that a shard's path within `folder` speaks of.
fn split_of(shard: &Shard, folder: &Path) -> Option<&'static str> {
    let parts = shard.path.strip_prefix(folder).ok()?.iter().map(|part| file_name(part.as_ref()));
    parts.rev().filter(|part| !part.contains('=')).find_map(|part| split_word(&part))
}
