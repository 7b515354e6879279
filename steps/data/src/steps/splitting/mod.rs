//! The settings that divide rows into splits and folds.

mod placement;

pub(super) use placement::{Keep, boundaries, place, select};

use crate::dataset::Clusters;
use crate::wording::list;
use crate::{DatasetFacts, DatasetWriter, Split};
use engine_core::{Error, Result};
use engine_random::Key;
use placement::cut_fold;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub(super) const TRAIN: &str = "train";
const VALIDATION: &str = "validation";

const TEST_RANK: usize = 3;

/// The place of a usual split in time, and in how far it is held out.
pub(super) fn rank(split: &str) -> Option<usize> {
    match split {
        TRAIN => Some(0),
        VALIDATION | "valid" | "val" | "dev" => Some(1),
        "test" => Some(TEST_RANK),
        _ => None,
    }
}

/// Named lists of rows.
pub(super) type Parts = Vec<(String, Vec<u32>)>;

/// Parts of the given sizes that lie one after another.
pub(super) fn consecutive<'a>(sizes: impl IntoIterator<Item = (&'a String, usize)>) -> Parts {
    let mut end = 0;
    let parts = sizes.into_iter().map(|(name, size)| {
        end += size;
        (name.clone(), (end - size..end).map(|row| row as u32).collect())
    });
    parts.collect()
}

/// Fractions by the name of their split.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Fractions(BTreeMap<String, f64>);

impl Fractions {
    pub fn validate(&self) -> Result<()> {
        if let Some((name, _)) = self.0.iter().find(|(_, fraction)| **fraction <= 0.0) {
            return Err(Error::new("a split's fraction must be above 0").at_key(name).at("splits"));
        }
        let sum: f64 = self.0.values().sum();
        if !self.0.is_empty() && (sum - 1.0).abs() > 0.001 {
            return Err(Error::new(format!(
                "the fractions add up to {:?}, and must add up to 1",
                sum as f32
            ))
            .at("splits"));
        }
        Ok(())
    }

    /// Train, then validation, then any others, then test. The order in the file does not count.
    pub fn in_order(&self) -> (Vec<&str>, Vec<f64>) {
        let mut all: Vec<_> = self.0.iter().map(|(name, fraction)| (name.as_str(), *fraction)).collect();
        all.sort_by_key(|(name, _)| rank(name).unwrap_or(TEST_RANK - 1));
        all.into_iter().unzip()
    }

    /// The names that there will be once `train` is divided.
    pub fn names(&self, mut given: Vec<String>) -> Result<Vec<String>> {
        if self.0.is_empty() {
            return Ok(given);
        }
        let missing = || {
            Error::new(format!("`splits` divides `train`, and the data has only {}", list(&given)))
                .at("splits")
        };
        given.remove(given.iter().position(|name| name == TRAIN).ok_or_else(missing)?);
        if let Some(name) = given.iter().find(|name| self.0.contains_key(*name)) {
            return Err(Error::new(format!("the data already has a split `{name}`"))
                .at_key(name)
                .at("splits"));
        }
        Ok(given.into_iter().chain(self.0.keys().cloned()).collect())
    }
}

/// The fields that every step has for dividing its rows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Splitting {
    /// Fractions that add up to 1, by the name of their split. They divide the data's `train` part, which
    /// is all of it for a single file.
    splits: Fractions,
    /// Decides which rows go where.
    seed: u64,
    /// Whether each class has the same share in each split.
    stratify: bool,
    /// For cross-validation: the number of parts into which `train` is cut.
    folds: Option<usize>,
    /// The part, from 0, that becomes `validation`.
    fold: Option<usize>,
    /// Whether identical rows are separate observations. Otherwise those that are unlikely to be so by chance
    /// are copies, which stay in one split.
    independent_rows: bool,
}

impl Default for Splitting {
    fn default() -> Self {
        Self {
            splits: Fractions::default(),
            seed: 42,
            stratify: true,
            folds: None,
            fold: None,
            independent_rows: false,
        }
    }
}

impl Splitting {
    pub fn validate(&self) -> Result<()> {
        self.splits.validate()?;
        match (self.folds, self.fold) {
            (Some(folds), _) if !(2..=10_000).contains(&folds) => {
                Err(Error::new("must be from 2 to 10000").at("folds"))
            }
            (Some(folds), Some(fold)) if fold >= folds => {
                Err(Error::new(format!("must be from 0 to {}", folds - 1)).at("fold"))
            }
            (Some(_), None) => {
                Err(Error::new("`folds` needs a `fold`").at("folds").hint("sweep `fold` to train on each"))
            }
            (None, Some(_)) => Err(Error::new("`fold` needs the number of `folds`").at("fold")),
            _ => Ok(()),
        }
    }

    fn names(&self, given: Vec<String>) -> Result<Vec<String>> {
        let mut names = self.splits.names(given)?;
        if self.folds.is_some() {
            if !names.iter().any(|name| name == TRAIN) || names.iter().any(|name| name == VALIDATION) {
                let cause = format!(
                    "a fold divides `train` into `train` and `validation`, and the splits are {}",
                    list(&names)
                );
                return Err(Error::new(cause).at("fold"));
            }
            names.push(VALIDATION.into());
        }
        Ok(names)
    }

    /// The splits that there will be, if the names of the data's parts can be known already.
    pub fn facts<T>(&self, parts: Result<Vec<(String, T)>>) -> Option<DatasetFacts> {
        let given = parts.ok()?.into_iter().map(|(name, _)| name).collect();
        self.names(given).ok().map(|splits| DatasetFacts { splits })
    }

    /// Tells the dataset whether its rows can be copies.
    pub fn declare(&self, writer: &mut DatasetWriter) {
        if self.independent_rows {
            writer.set_independent_rows();
        }
    }

    /// Divides `train` as configured, and writes all splits. Each of `parts` is one file's rows, unless
    /// the writer knows better. Groups and copies are found here, and come before what `keep` asks for.
    pub fn write(&self, writer: &mut DatasetWriter, parts: Parts, keep: Keep) -> Result<()> {
        self.names(parts.iter().map(|(name, _)| name.clone()).collect())?;
        let span = |rows: &[u32]| Some(*rows.first()? as usize..*rows.last()? as usize + 1);
        writer.set_sources(parts.iter().filter_map(|(_, rows)| span(rows)));
        self.declare(writer);
        let (mut parts, mut hint) = (BTreeMap::from_iter(parts), "there are too few rows, groups or moments");
        if !self.splits.0.is_empty() || self.folds.is_some() {
            let train =
                Split::new(writer.open_columns()?, TRAIN, parts.remove(TRAIN).unwrap_or_default().into());
            let (divided, copies) = self.divide_whole(&train, keep)?;
            parts.extend(divided);
            if copies > 0 {
                writer
                    .notes
                    .push(format!("{copies} row(s) are copies of others, and stay in the same split"));
                hint = "most rows are copies; if they are separate observations, set `independent_rows`";
            }
        }
        for (name, rows) in parts {
            if rows.is_empty() {
                return Err(Error::new(format!("the split `{name}` would be empty")).hint(hint));
            }
            writer.split(&name, rows);
        }
        Ok(())
    }

    /// Divides rows without parting copies or groups. Also says how many copies there are.
    fn divide_whole(&self, train: &Split, keep: Keep) -> Result<(Parts, usize)> {
        let (dataset, rows) = (train.dataset(), train.rows());
        // Copies have the same time.
        if let Keep::Times(_) = keep {
            return Ok((self.divide(rows, keep, 0.0), 0));
        }
        let clusters = Clusters::of(train)?;
        let parts = if dataset.groups().is_some() {
            let groups =
                Vec::from_iter((0..dataset.row_count() as u32).map(|row| clusters.first(row).into()));
            let classes = dataset.classes().filter(|_| self.stratify);
            self.divide(rows, Keep::Groups(&groups, classes.as_deref()), 0.0)
        } else {
            // A held-out split would be little else, so these go to the first, and the others make up for them.
            let oversized = clusters.oversized(rows);
            let (mut firsts, set_aside) = (clusters.firsts(rows), clusters.firsts(&oversized));
            firsts.retain(|first| !set_aside.contains(first));
            let keep = if self.stratify { keep } else { Keep::Nothing };
            let mut parts = self.divide(&firsts, keep, oversized.len() as f64 / rows.len().max(1) as f64);
            if let Some((_, firsts)) =
                parts.iter_mut().min_by_key(|(name, _)| rank(name).unwrap_or(TEST_RANK - 1))
            {
                firsts.extend(set_aside);
            }
            parts.into_iter().map(|(name, firsts)| (name, clusters.members(rows, &firsts))).collect()
        };
        Ok((parts, clusters.copies))
    }

    /// The first split already has the share `taken` of all rows.
    fn divide(&self, rows: &[u32], keep: Keep, taken: f64) -> Parts {
        let (key, (names, mut fractions)) = (Key::new(self.seed), self.splits.in_order());
        let mut parts = BTreeMap::new();
        if names.is_empty() {
            parts.insert(TRAIN, rows.to_vec());
        } else {
            fractions[0] = (fractions[0] - taken).max(fractions[0] / 4.0);
            let places = place(rows, &fractions, keep, key.named("splits"));
            let part = |(index, name)| (name, select(rows, &places, |place| place == index));
            parts.extend(names.into_iter().enumerate().map(part));
        }
        if let (Some(folds), Some(fold)) = (self.folds, self.fold) {
            let rows = parts.remove(TRAIN).unwrap_or_default();
            parts.extend([TRAIN, VALIDATION].into_iter().zip(cut_fold(
                &rows,
                (fold, folds),
                keep,
                key.named("folds"),
            )));
        }
        parts.into_iter().map(|(name, rows)| (name.to_owned(), rows)).collect()
    }
}
