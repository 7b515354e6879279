//! The settings that divide rows into splits and folds.

mod placement;

pub(super) use placement::{Keep, boundaries};

use crate::wording::list;
use crate::{DatasetFacts, DatasetWriter};
use engine_core::{Error, Result};
use engine_random::Key;
use placement::{cut_fold, place, select};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub(super) const TRAIN: &str = "train";
const VALIDATION: &str = "validation";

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
            return Err(Error::new(format!("the fractions add up to {}, and must add up to 1", sum as f32))
                .at("splits"));
        }
        Ok(())
    }

    /// Train, then validation, then any others, then test. The order in the file does not count.
    pub fn in_order(&self) -> (Vec<&str>, Vec<f64>) {
        let mut all: Vec<_> = self.0.iter().map(|(name, fraction)| (name.as_str(), *fraction)).collect();
        all.sort_by_key(|(name, _)| match *name {
            TRAIN => 0,
            VALIDATION | "valid" | "val" | "dev" => 1,
            "test" => 3,
            _ => 2,
        });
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
}

impl Default for Splitting {
    fn default() -> Self {
        Self { splits: Fractions::default(), seed: 42, stratify: true, folds: None, fold: None }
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

    /// Divides `train` as configured, and writes all splits.
    pub fn write(&self, writer: &mut DatasetWriter, parts: Parts, keep: Keep) -> Result<()> {
        self.names(parts.iter().map(|(name, _)| name.clone()).collect())?;
        let keep = if matches!(keep, Keep::Classes(_)) && !self.stratify { Keep::Nothing } else { keep };
        let key = Key::new(self.seed);
        let mut parts = BTreeMap::from_iter(parts);
        if !self.splits.0.is_empty() {
            let (names, fractions) = self.splits.in_order();
            let rows = parts.remove(TRAIN).unwrap_or_default();
            let places = place(&rows, &fractions, keep, key.named("splits"));
            parts.extend(
                names
                    .iter()
                    .enumerate()
                    .map(|(index, name)| (name.to_string(), select(&rows, &places, |place| place == index))),
            );
        }
        if let (Some(folds), Some(fold)) = (self.folds, self.fold) {
            let rows = parts.remove(TRAIN).unwrap_or_default();
            let [train, validation] = cut_fold(&rows, (fold, folds), keep, key.named("folds"));
            parts.extend([(TRAIN.into(), train), (VALIDATION.into(), validation)]);
        }
        for (name, rows) in parts {
            if rows.is_empty() {
                return Err(Error::new(format!("the split `{name}` would be empty"))
                    .hint("there are too few rows, groups or moments"));
            }
            writer.split(&name, rows);
        }
        Ok(())
    }
}
