//! One table in many files, as Hugging Face, Spark, Dask and Arrow write it.

use super::EXTENSIONS;
use crate::steps::files::{entries, file_name, has_extension, split_word};
use crate::steps::splitting::TRAIN;
use engine_core::{Error, Result, extension};
use engine_formats::table::Shard;
use std::path::{Path, PathBuf};

/// A file's name that has a number, such as `train-00001-of-00004.parquet`.
pub(super) struct Numbered {
    /// What stands before the number.
    pub series: String,
    digits: String,
    /// The number after `-of-`.
    pub total: Option<usize>,
}

impl Numbered {
    pub fn of(file: &Path) -> Option<Self> {
        let stem = stem(file);
        let words = Vec::from_iter(stem.split(is_separator));
        let is_number = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
        let total = |at: usize| words.get(at + 2).filter(|_| words[at + 1] == "of")?.parse().ok();
        let mut numbers = (0..words.len()).filter(|&at| is_number(words[at]));
        let Some(at) = numbers.clone().find(|&at| total(at).is_some()).or_else(|| numbers.next()) else {
            let series = stem.trim_end_matches(|c: char| c.is_ascii_digit());
            let digits = stem[series.len()..].to_owned();
            return is_number(&digits).then(|| Self { series: series.into(), digits, total: None });
        };
        let series =
            stem[..words[..at].iter().map(|word| word.len() + 1).sum()].trim_end_matches(is_separator);
        // `run_1_train` and `run_1_test` are not shards of `run`.
        let names_split = words[at..].iter().any(|word| split_word(word).is_some());
        (!names_split).then(|| Self { series: series.into(), digits: words[at].into(), total: total(at) })
    }

    /// Whether it counts shards, in a series of this many files. A year or a fold does not.
    pub fn is_shard_among(&self, files: usize) -> bool {
        let starts_count = matches!(self.digits.trim_start_matches('0'), "" | "1");
        let is_padded = self.digits.starts_with("00");
        self.total.is_some() || (is_padded || starts_count && files > 1) && !self.series.ends_with("fold")
    }

    /// The name of the split that the series is: `train` for `c4-train`.
    pub fn split(&self) -> String {
        let last = self.series.rsplit(is_separator).next().filter(|last| split_word(last).is_some());
        last.unwrap_or(if self.series.is_empty() { TRAIN } else { &self.series }).into()
    }
}

fn is_separator(c: char) -> bool {
    matches!(c, '-' | '_' | '.' | ' ')
}

/// A file's name without its extension and any `.gz`.
pub(super) fn stem(file: &Path) -> String {
    let parts = extension(file).split('.').count() + 1;
    file_name(file).rsplitn(parts, '.').last().unwrap_or_default().into()
}

/// Whether a file's name marks it as a table. Most `.json` files are not, unless they are shards.
pub(super) fn is_table(file: &Path) -> bool {
    has_extension(file, &EXTENSIONS)
        || has_extension(file, &["json"])
            && Numbered::of(file).is_some_and(|it| it.total.is_some() || it.series == "part")
}

/// A folder's entries, without the writer's own, such as `_SUCCESS` and `_temporary`.
pub(super) fn listing(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join("_delta_log").is_dir() {
        return Err(Error::new(format!(
            "{} is a Delta table, whose files include deleted rows",
            folder.display()
        ))
        .hint("write it out as plain Parquet"));
    }
    let mut listed = entries(folder)?;
    listed.retain(|path| !file_name(path).starts_with('_') || partition(path).is_some());
    // So that `part-2` comes before `part-10`.
    listed.sort_by_cached_key(|path| {
        let name = file_name(path);
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        Vec::from_iter(
            runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())),
        )
    });
    Ok(listed)
}

pub(super) fn partition(folder: &Path) -> Option<(String, String)> {
    Shard::partition_of(&file_name(folder))
}

/// Whether there is a table in a folder or below it.
pub fn has_tables(folder: &Path) -> bool {
    let listed = entries(folder).unwrap_or_default().into_iter();
    listed.filter(|path| !file_name(path).starts_with('_')).any(|path| match path.is_dir() {
        true => has_tables(&path),
        false => is_table(&path),
    })
}

/// All tables in a folder and below it.
pub(super) fn below(folder: &Path) -> Result<Vec<Shard>> {
    let (mut shards, mut pending) = (Vec::new(), vec![Shard::from(folder.to_owned())]);
    while let Some(Shard { path, partition: mut columns }) = pending.pop() {
        if path.is_dir() {
            // The name of the folder itself does not count in a step's ID.
            columns.extend(partition(&path).filter(|_| path != folder));
            let inside = listing(&path)?.into_iter().rev();
            pending.extend(inside.map(|path| Shard { path, partition: columns.clone() }));
        } else if is_table(&path) {
            shards.push(Shard { path, partition: columns });
        }
    }
    if shards.is_empty() { Err(none_in(folder)) } else { Ok(shards) }
}

pub(super) fn none_in(folder: &Path) -> Error {
    Error::new(format!("{} has no .{} file", folder.display(), EXTENSIONS.join(", .")))
}

/// Leaves out shards without any bytes, and refuses two copies of a table, whose rows would count twice.
pub(super) fn tidy(shards: &mut Vec<Shard>) -> Result<()> {
    let is_empty = |shard: &Shard| shard.path.metadata().is_ok_and(|metadata| metadata.len() == 0);
    if !shards.iter().all(is_empty) {
        shards.retain(|shard| !is_empty(shard));
    }
    let total = |shard: &Shard| Numbered::of(&shard.path).and_then(|it| Some((it.series, it.total?)));
    let are_copies = |pair: &&[Shard]| {
        let is_resharded =
            matches!((total(&pair[0]), total(&pair[1])), (Some(a), Some(b)) if a.0 == b.0 && a != b);
        pair[0].path.parent() == pair[1].path.parent()
            && (is_resharded || stem(&pair[0].path) == stem(&pair[1].path))
    };
    match shards.windows(2).find(are_copies) {
        Some([one, other]) => {
            let (one, other) = (one.path.display(), other.path.display());
            Err(Error::new(format!("{one} and {other} seem to be of two copies of one table"))
                .hint("remove one copy"))
        }
        _ => Ok(()),
    }
}
