//! What a model was trained on, so that a score on the same examples is not taken for a held-out one.

use super::copies::Copies;
use super::fingerprint::{Fingerprinter, identifying_columns, passages, telling_parts};
use super::sources::Origins;
use crate::Split;
use engine_core::{Error, Result, ResultExt};
use engine_random::Key;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const INDEX_FILE: &str = "seen.json";
const HASHES_FILE: &str = "seen.bin";
/// Published datasets repeat a few rows across their own splits, and are scored whole.
const TOLERATED_SHARE: f64 = 0.02;

/// What to do with held-out rows that the model was trained on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SeenRows {
    /// Fail if they are more than 2% of the split.
    #[default]
    Refuse,
    /// Score only the other rows.
    Skip,
    /// Score them too.
    Score,
}

/// The examples that a model was trained on, as hashes.
#[derive(Clone, Default)]
pub struct Seen(Vec<SeenSplit>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SeenSplit {
    name: String,
    /// The columns that were hashed, in order.
    columns: Vec<String>,
    /// The parts of them that were hashed alone as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Vec<String>>,
    group: Option<String>,
    time: Option<Latest>,
    /// How many of the file's hashes are this split's.
    count: usize,
    /// Of examples and of groups, sorted.
    #[serde(skip)]
    hashes: Vec<u64>,
}

/// How far in time the training went.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Latest {
    column: String,
    value: f64,
    /// Where it began.
    #[serde(default)]
    earliest: Option<f64>,
    /// The files that it is the time of. A dataset with none of them may be another series.
    files: Vec<u64>,
}

/// Why a row's score would be too good.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Leak<'a> {
    Row,
    Group(&'a str),
    Time(&'a str),
}

/// A split that may be scored.
pub struct HeldOut {
    /// The rows to score.
    pub split: Split,
    /// How many of them the model has seen, unless they are simply its training split.
    pub seen: usize,
    /// What the user should know about those that it has.
    pub note: Option<String>,
}

impl Seen {
    /// Adds what another model has seen, from which this one learns.
    pub fn absorb(&mut self, other: Self) {
        let new = Vec::from_iter(other.0.into_iter().filter(|split| !self.0.contains(split)));
        self.0.extend(new);
    }

    /// Adds a split that is trained on.
    pub fn add(&mut self, split: &Split) -> Result<()> {
        let (dataset, columns) = (split.dataset(), identifying_columns(split));
        let fingerprinter = Fingerprinter::new(dataset, &columns)?;
        let documents: Vec<_> = split.rows().iter().map_while(|&row| fingerprinter.document(row)).collect();
        let mut hashes = match documents.is_empty() {
            true => Copies::new(&fingerprinter, split).identities(),
            false => documents.into_iter().flat_map(passages).collect(),
        };
        let parts = telling_parts(split, &columns);
        for (part, number) in parts.iter().zip(0..) {
            let identities = Copies::of_part(&Fingerprinter::new(dataset, part)?, split).identities();
            hashes.extend(identities.into_iter().map(|content| hash_part(content, number)));
        }
        if let Some((_, cells, names)) = dataset.groups() {
            let groups = dataset.strings(names).zip(split.category_counts(cells, names));
            hashes.extend(groups.filter(|&(_, rows)| rows > 0).map(|(name, _)| hash_group(name)));
        }
        hashes.par_sort_unstable();
        hashes.dedup();
        let latest = |name: &str| {
            let times = split.numbers(name)?;
            Ok::<_, Error>(Latest {
                column: name.into(),
                value: times.fold(f64::MIN, |a, &b| a.max(b)),
                earliest: times.iter().copied().reduce(f64::min),
                files: Origins::new(&fingerprinter).files(split.rows()),
            })
        };
        let (group, time) =
            (dataset.groups().map(|(name, ..)| name.into()), dataset.time().map(latest).transpose()?);
        let new =
            SeenSplit { name: split.name().into(), columns, parts, group, time, count: hashes.len(), hashes };
        if !self.0.contains(&new) {
            self.0.push(new);
        }
        Ok(())
    }

    /// Applies `policy` to a split that is to be scored.
    pub fn hold_out(&self, split: Split, policy: SeenRows) -> Result<HeldOut> {
        let name = split.name().to_owned();
        let is_held_out = self.is_held_out(&name);
        let mut leaks = vec![None; split.len()];
        // Series that are trained on together each hold out their own future.
        let is_known_series = self.0.iter().any(|seen| seen.has_series_of(&split));
        self.0.iter().for_each(|seen| seen.find_leaks(&split, is_known_series, &mut leaks));
        let Some(leak) = leaks.iter().flatten().min() else {
            let doubt =
                self.0.last().filter(|_| is_held_out).and_then(|seen| seen.doubt(&split, is_known_series));
            return Ok(HeldOut { split, seen: 0, note: doubt });
        };
        let (seen, rows) = (leaks.iter().flatten().count(), split.len());
        let what = match leak {
            Leak::Row if split.dataset().is_running_text() => "the text".to_owned(),
            Leak::Row => format!("{seen} of the {rows} rows"),
            Leak::Group(column) => format!("the `{column}` of {seen} of the {rows} rows"),
            Leak::Time(column) => format!("a later `{column}` than that of {seen} of the {rows} rows"),
        };
        let fact = format!("the model is trained on {what} of `{name}`");
        match policy {
            SeenRows::Skip if seen == rows => Err(Error::new(format!("{fact}, so none is left to score"))),
            SeenRows::Skip => {
                let fresh = split.rows().iter().zip(&leaks).filter(|(_, leak)| leak.is_none());
                let split = Split::new(split.dataset().clone(), &name, fresh.map(|(&row, _)| row).collect());
                Ok(HeldOut { split, seen: 0, note: Some(format!("{fact}, which are left out")) })
            }
            _ if !is_held_out && seen == rows => Ok(HeldOut { split, seen: 0, note: None }),
            SeenRows::Refuse if is_held_out && seen as f64 > TOLERATED_SHARE * rows as f64 => {
                let unless = match leak {
                    Leak::Group(_) => "if equal names are different groups here",
                    Leak::Time(_) if !is_known_series => "if this is an unrelated series",
                    _ => "if that is meant",
                };
                Err(Error::new(format!("{fact}, so its score would be too good")).hint(format!(
                    r#"keep them out of training, or set `seen_rows` to "skip" for the others alone, or to "score" {unless}"#
                )))
            }
            _ => Ok(HeldOut { split, seen, note: Some(fact) }),
        }
    }

    /// Whether a reader would take a split of this name for one that the model has not seen.
    fn is_held_out(&self, name: &str) -> bool {
        let lower = name.to_lowercase();
        let has_word =
            |words: &[&str]| lower.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word));
        let is_trained_on = self.0.iter().any(|seen| seen.name == name);
        !has_word(&["train", "training"])
            && (!is_trained_on || has_word(&["test", "validation", "valid", "val", "dev"]))
    }

    /// Reads what [`write`](Self::write) left in a model's folder. A model without those files has seen nothing.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(INDEX_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let read = || {
            let mut splits: Vec<SeenSplit> = serde_json::from_slice(&fs::read(&path)?)?;
            let bytes = engine_formats::map_file(&folder.join(HASHES_FILE))?;
            let mut hashes = bytes.as_chunks().0.iter().map(|&hash| u64::from_le_bytes(hash));
            for split in &mut splits {
                split.hashes = hashes.by_ref().take(split.count).collect();
                if split.hashes.len() < split.count {
                    return Err(Error::new(format!("{HASHES_FILE} is cut short")));
                }
            }
            Ok(Self(splits))
        };
        read().context(format!("cannot use `{}`", path.display()))
    }

    /// Stores the hashes in a model's folder.
    pub fn write(&self, folder: &Path) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let hashes = self.0.iter().flat_map(|split| &split.hashes).flat_map(|hash| hash.to_le_bytes());
        fs::write(folder.join(INDEX_FILE), serde_json::to_string_pretty(&self.0)? + "\n")
            .and_then(|()| fs::write(folder.join(HASHES_FILE), Vec::from_iter(hashes)))
            .context(format!("cannot write in `{}`", folder.display()))
    }
}

impl SeenSplit {
    /// Whether the dataset of `split` has one of the files whose times were trained on.
    fn has_series_of(&self, split: &Split) -> bool {
        let Some(latest) = &self.time else { return false };
        Fingerprinter::new(split.dataset(), &self.columns)
            .is_ok_and(|it| Origins::new(&it).has_any(&latest.files))
    }

    /// What cannot be told about a split that has the columns of this one.
    fn doubt(&self, split: &Split, is_known_series: bool) -> Option<String> {
        let (name, lacks) = (split.name(), |column: &&String| split.dataset().column(column).is_err());
        let time = self.time.as_ref().map(|latest| &latest.column);
        if self.columns.iter().filter(|&column| Some(column) != time).any(|column| lacks(&column)) {
            return None;
        }
        if let Some(column) = self.group.iter().chain(time).find(lacks) {
            return Some(format!(
                "`{name}` has no column `{column}`, so that cannot be compared with training's"
            ));
        }
        let latest = self.time.as_ref().filter(|_| !is_known_series)?;
        split.numbers(&latest.column).ok()?.iter().any(|&time| time < latest.value).then(|| {
            format!(
                "the model is trained on a later `{}` than that of `{name}`, so the score is too good if they are one series",
                latest.column
            )
        })
    }

    /// Marks the rows of `split` that are not marked yet. What it has no columns for cannot be told.
    fn find_leaks<'a>(&'a self, split: &Split, is_known_series: bool, leaks: &mut [Option<Leak<'a>>]) {
        let (dataset, has) = (split.dataset(), |hash: u64| self.hashes.binary_search(&hash).is_ok());
        let mut mark = |leak: Leak<'a>, found: Vec<bool>| {
            leaks.iter_mut().zip(found).for_each(|(mark, found)| *mark = mark.or(found.then_some(leak)));
        };
        if let Ok(fingerprinter) = Fingerprinter::new(dataset, &self.columns) {
            let origins = Origins::new(&fingerprinter);
            let is_seen = |&row: &u32| match fingerprinter.document(row) {
                Some(text) => {
                    let (all, seen) = passages(text)
                        .fold((0, 0), |(all, seen), hash| (all + 1, seen + usize::from(has(hash))));
                    // Licences and the like stand in many texts.
                    seen * 4 > all
                }
                None => {
                    let content = fingerprinter.content(row);
                    has(content) || has(origins.of(row, content))
                }
            };
            mark(Leak::Row, split.rows().par_iter().with_min_len(256).map(is_seen).collect());
            if let Some(latest) = &self.time
                && let Ok(times) = split.numbers(&latest.column)
                && let Some(start) = match origins.has_any(&latest.files) {
                    true => Some(f64::NEG_INFINITY),
                    false => latest.earliest.filter(|_| !is_known_series),
                }
            {
                let period = start..latest.value;
                mark(Leak::Time(&latest.column), times.iter().map(|time| period.contains(time)).collect());
            }
        }
        for (part, number) in self.parts.iter().zip(0..) {
            if let Ok(fingerprinter) = Fingerprinter::new(dataset, part) {
                let is_seen = |&row: &u32| has(hash_part(fingerprinter.content(row), number));
                mark(Leak::Row, split.rows().par_iter().with_min_len(256).map(is_seen).collect());
            }
        }
        let Some(column) = &self.group else { return };
        if let Ok(groups) = split.strings(column) {
            mark(
                Leak::Group(column),
                groups.iter().map(|group| group.map(hash_group).is_some_and(has)).collect(),
            );
        } else if let Ok(numbers) = split.numbers(column) {
            // A table that does not declare its groups reads names such as `17` or `17.0` as numbers.
            let is_seen = |number: &f64| {
                [format!("{number}"), format!("{number:?}")].iter().any(|it| has(hash_group(it)))
            };
            mark(Leak::Group(column), numbers.iter().map(is_seen).collect());
        }
    }
}

fn hash_part(content: u64, part: u64) -> u64 {
    Key::new(content).bits(part)
}

fn hash_group(name: &str) -> u64 {
    xxh3_64_with_seed(name.as_bytes(), 1)
}
