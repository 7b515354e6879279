//! The way from a regression's target to what the model is fitted to, and back.

use super::moments::{Fences, Moments, NO_FENCES, median_and_distances};
use super::scaling::Scaling;
use super::settings::{PreprocessingSettings, ScalingMethod, TargetTransform};
use engine_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// Outliers lie at least this many times as far from the median as any other value.
const LEAST_GAP: f64 = 10.0;
/// So they lie more than this many widths outside the others' range.
const MARGIN: f64 = (LEAST_GAP - 2.0) / 2.0;
/// This many values are few, however small the table.
pub(super) const FEW: usize = 5;
/// More different values than [`FEW`] are a group of their own if they have this share of the rows.
const GROUP: f64 = 0.005;
/// Fewer values than this do not show what is usual.
const LEAST_USUAL: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetScaling {
    /// Of the transformed values. With `clip`, an outlier counts in the loss as the nearer end of the range.
    #[serde(flatten)]
    pub scaling: Scaling,
    #[serde(default)]
    pub transform: TargetTransform,
    /// Whether a prediction below zero is raised to it.
    #[serde(default)]
    non_negative: bool,
}

impl TargetScaling {
    pub const NONE: Self =
        Self { scaling: Scaling::NONE, transform: TargetTransform::None, non_negative: false };

    pub(super) fn fit(column: &str, values: &[f64], settings: &PreprocessingSettings) -> Result<Self> {
        let (transform, is_robust) = (settings.target_transform, settings.scaling == ScalingMethod::Robust);
        if let Some(value) = values.iter().find(|&&value| transform.forward(value) == f64::NEG_INFINITY) {
            return Err(Error::new(format!(
                "the target `{column}` has the value {value}, which has no logarithm"
            ))
            .hint("in `preprocessing.target_transform`, `log1p` takes zeros, and `none` takes any number"));
        }
        let transformed = values.iter().map(|&value| transform.forward(value));
        let fences = if is_robust { fences(transformed.clone()) } else { NO_FENCES };
        let mut scaling = Scaling::new(column, Moments::of(transformed, fences), settings.scaling)?;
        if scaling.std == 0.0 {
            (scaling.std, scaling.clip) = (1.0, false);
        }
        // Amounts pile up at zero, and a model's errors there would make many of them negative.
        let is_amount = transform == TargetTransform::Log1p || scaling.clip && scaling.mean < scaling.std;
        let is_signed = values.iter().any(|&value| value < 0.0);
        Ok(Self {
            scaling,
            transform,
            non_negative: is_amount && !is_signed && transform != TargetTransform::Log,
        })
    }

    /// What the loss compares the model's output with, and whether the value is an outlier.
    pub fn apply(&self, value: f64) -> (f32, bool) {
        let (mut value, [low, high]) = (self.transform.forward(value), self.scaling.fences(MARGIN));
        let is_outlier = value == f64::NEG_INFINITY || self.scaling.clip && !(low..=high).contains(&value);
        if let Some([least, most]) = self.scaling.range.filter(|_| is_outlier) {
            value = value.max(least).min(most);
        }
        (((value - self.scaling.mean) / self.scaling.std) as f32, is_outlier)
    }

    /// A model's output in the data's units.
    #[inline]
    pub fn undo(&self, output: f32) -> f64 {
        let value = self.transform.inverse(f64::from(output) * self.scaling.std + self.scaling.mean);
        if self.non_negative && value < 0.0 && output.is_finite() { 0.0 } else { value }
    }

    /// The range of training without outliers, in the data's units.
    pub fn range(&self) -> [f64; 2] {
        self.scaling.fences(0.0).map(|end| self.transform.inverse(end))
    }

    /// Whether predictions have more digits than an `f32`. A model that stores no range has always given those
    /// of an `f32`, and keeps to them unless an offset takes them up.
    pub fn needs_f64(&self) -> bool {
        self.scaling.range.is_some() || self.scaling.mean.abs() > 1000.0 * self.scaling.std
    }
}

impl TargetTransform {
    /// Minus infinity for a value that has no logarithm.
    fn forward(self, value: f64) -> f64 {
        match self {
            Self::Log if value <= 0.0 => f64::NEG_INFINITY,
            Self::Log1p if value <= -1.0 => f64::NEG_INFINITY,
            Self::None => value,
            Self::Log => libm::log(value),
            Self::Log1p => libm::log1p(value),
        }
    }

    #[inline]
    fn inverse(self, value: f64) -> f64 {
        match self {
            Self::None => value,
            Self::Log => libm::exp(value),
            Self::Log1p => libm::expm1(value),
        }
    }
}

/// Fences in the first wide gap among the outermost values. A heavy tail has none, and must be learned as it is.
fn fences(values: impl ExactSizeIterator<Item = f64>) -> Fences {
    let (percent, group) = ((values.len() as f64 / 100.0).max(FEW as f64), values.len() as f64 * GROUP);
    let (median, mut distances) = median_and_distances(values);
    let usual = (distances.len() * 4 / 5).max(LEAST_USUAL);
    if distances.len() <= usual {
        return NO_FENCES;
    }
    distances.select_nth_unstable_by(usual - 1, f64::total_cmp);
    let outer = &mut distances[usual - 1..];
    outer.sort_unstable_by(f64::total_cmp);
    let is_gap = |&at: &usize| {
        // Above one percent of the rows, they may well be a real group, and so must lie farther out.
        let share = ((outer.len() - at) as f64 / percent).max(1.0);
        let is_group =
            || (outer.len() - at) as f64 >= group && outer[at..].chunk_by(|a, b| a == b).count() > FEW;
        outer[at] > outer[at - 1] * LEAST_GAP * share * share && !is_group()
    };
    let reach = (1..outer.len()).find(is_gap).map(|at| 2.0 * outer[at - 1]);
    reach.map_or(NO_FENCES, |reach| [median - reach, median + reach])
}
