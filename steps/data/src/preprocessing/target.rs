//! The labels and the scaling of a target.

use super::moments::{Moments, Scaling};
use crate::dataset::schema::{Column, Role, Storage};
use crate::{Preprocessing, Split, Task};
use engine_core::{Error, Result};
use engine_formats::image::MaskStyle;
use serde::{Deserialize, Serialize};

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
        scaling: Vec<Scaling>,
    },
    /// An array that is used as it is.
    Array {
        column: String,
        width: usize,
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
    },
    /// The input, one token later.
    NextToken,
}

impl Preprocessing {
    /// How the training masks showed their classes, if the model predicts masks and knows that.
    pub fn mask_style(&self) -> Option<&MaskStyle> {
        if let Target::Pixels { style, .. } = &self.target { style.as_ref() } else { None }
    }
}

impl Target {
    pub(super) fn fit(split: &Split) -> Result<Self> {
        let dataset = split.dataset();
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
        let column = first.name.clone();
        Ok(match (task, &first.storage) {
            (Task::Regression, Storage::Number { .. }) => Self::fit_numbers(split, &columns)?,
            _ if columns.len() > 1 => {
                return Err(Error::new("only regression can have several target columns"));
            }
            (Task::Regression, Storage::Array { shape, .. }) => {
                Self::Array { column, width: shape.iter().product() }
            }
            (Task::Classification, Storage::Category { cells, names, declared }) => {
                let counted = dataset.strings(names).zip(split.classes(*cells, names));
                let mut labels: Vec<String> = counted
                    .filter(|&(_, is_class)| *declared || is_class)
                    .map(|(name, _)| name.into())
                    .collect();
                if !declared {
                    sort_labels(&mut labels);
                }
                let trained =
                    split.category_counts(*cells, names).into_iter().filter(|&count| count > 0).count();
                if labels.len() < 2 || trained < 2 && !declared {
                    let split = split.name();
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
            (Task::NextToken, Storage::Tokens { vocabulary, .. }) => {
                Self::Tokens { column, vocabulary: *vocabulary }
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

    fn fit_numbers(split: &Split, columns: &[&Column]) -> Result<Self> {
        let cells = columns.iter().map(|column| match column.storage {
            Storage::Number { cells } => Ok(cells),
            _ => Err(column.mismatch("numbers")),
        });
        let moments = Moments::of_columns(split, &cells.collect::<Result<Vec<_>>>()?);
        let scaling = columns.iter().zip(moments).map(|(column, moments)| {
            let scaling = moments.scaling(&column.name)?;
            Ok(if scaling.std > 0.0 { scaling } else { Scaling { mean: scaling.mean, ..Scaling::NONE } })
        });
        Ok(Self::Numbers {
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            scaling: scaling.collect::<Result<_>>()?,
        })
    }
}

/// By value if all labels are numbers, so that 2 comes before 10, and else by their bytes.
pub(crate) fn sort_labels(labels: &mut [String]) {
    labels.sort();
    if labels.iter().all(|label| label.parse::<f64>().is_ok()) {
        let value = |label: &String| label.parse::<f64>().unwrap_or_default();
        labels.sort_by(|a, b| value(a).total_cmp(&value(b)));
    }
}
