//! The labels and the scaling of a target.

use super::arrays;
use super::pooled::Pooled;
use super::settings::PreprocessingSettings;
use super::target_scaling::TargetScaling;
use crate::dataset::schema::{Column, Role, Storage};
use crate::{Preprocessing, Split, Task};
use engine_core::{Error, Result};
use engine_formats::image::MaskStyle;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Target {
    Classes {
        column: String,
        labels: Vec<String>,
    },
    MultiLabel {
        column: String,
        labels: Vec<String>,
    },
    /// Columns of numbers, each standardised.
    Numbers {
        columns: Vec<String>,
        scaling: Vec<TargetScaling>,
    },
    /// An array, which without any `scaling` is used as it is.
    Array {
        column: String,
        width: usize,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        scaling: Vec<TargetScaling>,
    },
    Pixels {
        column: String,
        labels: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        style: Option<MaskStyle>,
    },
    /// A column of token IDs.
    Tokens {
        column: String,
        vocabulary: usize,
        /// Whether they describe the input's tokens, and are not the next ones.
        #[serde(default)]
        are_tags: bool,
    },
    /// The input, one token later.
    NextToken,
}

impl Preprocessing {
    /// Whole examples of a regression's outputs or targets in the data's own units. Other numbers stay as they are.
    pub fn unscaled<'a>(&'a self, values: &'a [f32]) -> impl Iterator<Item = f64> + 'a {
        let mut scaling = self.target.scaling().iter().cycle();
        values.iter().map(move |&value| scaling.next().map_or(value.into(), |scaling| scaling.undo(value)))
    }

    /// The same in place, and so rounded to `f32`.
    pub fn unscale(&self, values: &mut [f32]) {
        for (value, scaling) in values.iter_mut().zip(self.target.scaling().iter().cycle()) {
            *value = scaling.undo(*value) as f32;
        }
    }

    /// Whether [`unscaled`](Self::unscaled) outputs have more digits to show than an `f32`.
    pub fn predicts_f64(&self) -> bool {
        self.target.scaling().iter().any(TargetScaling::needs_f64)
    }

    /// False if `settings` ask for a transform that a regression's target does not have.
    pub fn has_target_transform_of(&self, settings: &PreprocessingSettings) -> bool {
        let is_regression = matches!(self.target, Target::Numbers { .. } | Target::Array { .. });
        let own = self.target.scaling().first().map(|scaling| scaling.transform);
        !is_regression || !settings.transforms_target() || own == Some(settings.target_transform)
    }

    /// Whether the target at each position is the input at the next.
    pub fn predicts_next_token(&self) -> bool {
        matches!(self.target, Target::NextToken | Target::Tokens { are_tags: false, .. })
    }

    /// How the training masks showed their classes, if the model predicts masks and knows that.
    pub fn mask_style(&self) -> Option<&MaskStyle> {
        if let Target::Pixels { style, .. } = &self.target { style.as_ref() } else { None }
    }
}

impl Target {
    /// Fits the first split's target on all that share a head.
    pub(super) fn fit(
        splits: &[Split],
        settings: &PreprocessingSettings,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let dataset = splits[0].dataset();
        let task = dataset
            .task()
            .ok_or_else(|| Error::new("the dataset has no target").hint("set `target` in its step"))?;
        let columns: Vec<&Column> = dataset.columns_in(Role::Target).collect();
        let Some(first) = columns.first() else {
            return if task == Task::NextToken {
                Ok(Self::NextToken)
            } else {
                Err(Error::new("the dataset has no target column"))
            };
        };
        let (column, pooled) = (first.name.clone(), Pooled::new(first, splits));
        Ok(match (task, &first.storage) {
            (Task::Regression, Storage::Number { .. }) => Self::fit_numbers(splits, &columns, settings)?,
            _ if columns.len() > 1 => {
                return Err(Error::new("only regression can have several target columns"));
            }
            (Task::Regression, Storage::Array { shape, .. } | Storage::Doubles { shape, .. }) => {
                let width = shape.iter().product();
                Self::Array { column, width, scaling: arrays::fit_target(&pooled, width, settings, notes)? }
            }
            (Task::Classification, Storage::Category { declared, .. }) => {
                let (labels, trained) = fit_classes(&pooled, *declared);
                if labels.len() < 2 || trained < 2 && !declared {
                    let split = splits[0].name();
                    return Err(Error::new(format!(
                        "`{column}` has fewer than two classes in the split `{split}`"
                    )));
                }
                Self::Classes { column, labels }
            }
            (Task::MultiLabel, Storage::Array { labels, .. }) if !labels.is_empty() => {
                Self::MultiLabel { column, labels: labels.clone() }
            }
            (Task::Segmentation, Storage::Mask { labels, style, .. }) => {
                Self::Pixels { column, labels: labels.clone(), style: style.clone() }
            }
            (Task::NextToken, Storage::Tokens { .. }) => {
                let are_tags = !arrays::are_next_tokens(&pooled);
                if are_tags {
                    notes.push(format!(
                        "`{column}` is not the next token, so `attention` layers are not causal unless they say so"
                    ));
                }
                Self::Tokens { column, vocabulary: pooled.token_sizes()[0], are_tags }
            }
            (_, storage) => {
                return Err(Error::new(format!(
                    "`{column}` holds {}, which cannot be the target of {task:?}",
                    storage.noun()
                )));
            }
        })
    }

    pub fn columns(&self) -> &[String] {
        match self {
            Self::Numbers { columns, .. } => columns,
            Self::Classes { column, .. }
            | Self::MultiLabel { column, .. }
            | Self::Array { column, .. }
            | Self::Pixels { column, .. }
            | Self::Tokens { column, .. } => std::slice::from_ref(column),
            Self::NextToken => &[],
        }
    }

    /// Empty unless the target is numbers that are scaled.
    pub fn scaling(&self) -> &[TargetScaling] {
        match self {
            Self::Numbers { scaling, .. } | Self::Array { scaling, .. } => scaling,
            _ => &[],
        }
    }

    fn fit_numbers(splits: &[Split], columns: &[&Column], settings: &PreprocessingSettings) -> Result<Self> {
        let scaling = columns.iter().map(|column| match column.storage {
            Storage::Number { .. } => {
                let values = Vec::from_iter(Pooled::new(column, splits).values());
                TargetScaling::fit(&column.name, &values, settings)
            }
            _ => Err(column.mismatch("numbers")),
        });
        Ok(Self::Numbers {
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            scaling: scaling.collect::<Result<_>>()?,
        })
    }
}

/// The labels, and how many of them occur in training. Those of a later dataset may be in another letter case.
fn fit_classes(column: &Pooled, is_ordered: bool) -> (Vec<String>, usize) {
    let (mut labels, mut trained) = (Vec::<String>::new(), BTreeSet::new());
    for &(split, part) in &column.parts {
        let Storage::Category { cells, names, declared } = &part.storage else { continue };
        let earlier: BTreeSet<String> = labels.iter().map(|label| label.to_lowercase()).collect();
        let counted = split.classes(*cells, names).into_iter().zip(split.category_counts(*cells, names));
        for (name, (is_class, count)) in split.dataset().strings(names).zip(counted) {
            if (*declared || is_class) && !earlier.contains(&name.to_lowercase()) {
                labels.push(name.into());
            }
            trained.extend((count > 0).then_some(name));
        }
    }
    if !is_ordered {
        sort_labels(&mut labels);
    }
    (labels, trained.len())
}

/// By value if all labels are numbers, so that 2 comes before 10, and else by their bytes.
pub(crate) fn sort_labels(labels: &mut [String]) {
    labels.sort();
    if labels.iter().all(|label| label.parse::<f64>().is_ok()) {
        let value = |label: &String| label.parse::<f64>().unwrap_or_default();
        labels.sort_by(|a, b| value(a).total_cmp(&value(b)));
    }
}
