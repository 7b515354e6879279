//! What a user can decide about the preprocessing.

use engine_core::{Auto, OneOrMany};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;

/// How columns become a model's inputs and target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PreprocessingSettings {
    /// How a table's numbers and dates are scaled, in the inputs and the target.
    pub scaling: ScalingMethod,
    /// What a regression is fitted to. Metrics and predictions are in the data's own units all the same.
    pub target_transform: TargetTransform,
    /// The most categories of a column that get an input of their own. The rarest share one.
    pub max_categories: NonZeroUsize,
    /// The rows that a category needs for an input of its own. By default it is 1 in a column of up to 64
    /// categories, 2 in one of more, and 5 where most values are unique.
    pub min_category_count: Auto<NonZeroUsize>,
    /// The most tokens of a text that the model reads. By default it is the model's own limit, or else it follows
    /// the training texts, from 256 to 16,384.
    pub max_length: Auto<NonZeroUsize>,
    /// The most words in a vocabulary that is fitted on text columns.
    pub max_words: NonZeroUsize,
    /// Columns of numbers that are inputs although they look like row numbers or identifiers.
    pub keep: OneOrMany<String>,
}

impl Default for PreprocessingSettings {
    fn default() -> Self {
        Self {
            scaling: ScalingMethod::Robust,
            target_transform: TargetTransform::None,
            max_categories: const { NonZeroUsize::new(10_000).unwrap() },
            min_category_count: Auto::Auto,
            max_length: Auto::Auto,
            max_words: const { NonZeroUsize::new(30_000).unwrap() },
            keep: OneOrMany::default(),
        }
    }
}

impl PreprocessingSettings {
    /// Whether a regression is fitted to something other than its target.
    pub fn transforms_target(&self) -> bool {
        self.target_transform != TargetTransform::None
    }

    /// Whether any setting for the inputs differs from its default.
    pub fn concern_inputs(&self) -> bool {
        *self != Self { target_transform: self.target_transform, ..Self::default() }
    }
}

/// How numbers are scaled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScalingMethod {
    /// By the mean and standard deviation without outliers. Inputs and targets that lie far out are clipped.
    Robust,
    /// By the mean and standard deviation of all values, and nothing is clipped.
    Standard,
}

/// What a regression is fitted to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TargetTransform {
    /// The target itself.
    #[default]
    None,
    /// Its logarithm, for a positive target whose errors matter in proportion to it.
    Log,
    /// The logarithm of one more than it, for a target that may be zero.
    Log1p,
}
