//! The scaling of an input, which a few wild values cannot spoil.
//!
//! As in RealMLP, the centre and the scale ignore outliers, and a smooth clip bounds the result. Here the clip
//! starts only beyond the usual values, so that those get their standard score and a linear relation stays linear.

use super::moments::{Fences, Moments, NO_FENCES, median_and_distances, quantile};
use super::pooled::Pooled;
use super::settings::ScalingMethod;
use super::target_scaling::FEW;
use crate::Split;
use crate::dataset::schema::{Role, Storage};
use engine_core::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// Scores up to this are never clipped, however few values training had.
const LINEAR: f64 = 3.0;
/// How far a clipped score can get beyond where the clip starts.
const ROOM: f64 = 3.0;
/// An outlier lies `FAR` times as far from the median as the share `USUAL` of the values does.
const USUAL: f64 = 0.9;
const FAR: f64 = 10.0;
/// The rows from which that distance is estimated.
const SAMPLE: usize = 4096;
/// The share of the target's variance that far values must explain, beyond what they do when clipped, to be kept.
const GAIN: f64 = 0.1;

/// What standardises a column.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scaling {
    pub mean: f64,
    pub std: f64,
    /// The least and the greatest value in training, without outliers.
    #[serde(default)]
    pub range: Option<[f64; 2]>,
    #[serde(default)]
    pub clip: bool,
}

impl Scaling {
    pub const NONE: Self = Self { mean: 0.0, std: 1.0, range: None, clip: false };

    pub(super) fn new(column: &str, moments: Moments, method: ScalingMethod) -> Result<Self> {
        let (std, clip) = (moments.std(column)?, method == ScalingMethod::Robust);
        Ok(Self { mean: moments.mean, std, range: Some(moments.range), clip })
    }

    /// A column that never varied in training gives 0, as the model has learned nothing about it.
    #[inline]
    pub fn apply(&self, value: f64) -> f32 {
        let score = if self.std > 0.0 { (value - self.mean) / self.std } else { 0.0 };
        if self.clip && score.abs() > LINEAR { self.clipped(score) as f32 } else { score as f32 }
    }

    fn clipped(&self, score: f64) -> f64 {
        let end = self.fences(0.0)[usize::from(score > 0.0)];
        let start = ((end - self.mean) / self.std).abs().max(LINEAR);
        if score.abs() <= start {
            return score;
        }
        // The slope starts at 1 and falls slowly, so that the values in a heavy tail still differ.
        (start + ROOM - ROOM / (1.0 + 2.0 * (score.abs() - start) / ROOM).sqrt()).copysign(score)
    }

    /// The range of training, and this share of its width on either side.
    pub fn fences(&self, margin: f64) -> Fences {
        self.range
            .map_or(NO_FENCES, |[low, high]| [low - margin * (high - low), high + margin * (high - low)])
    }
}

/// The scalings of a row's numbers, laid out so that the compiler can apply them in vectors.
pub(crate) struct RowScaling {
    means: Vec<f64>,
    deviations: Vec<f64>,
    each: Vec<Scaling>,
}

impl RowScaling {
    pub fn new(each: Vec<Scaling>) -> Self {
        Self {
            means: each.iter().map(|it| it.mean).collect(),
            deviations: each.iter().map(|it| it.std).collect(),
            each,
        }
    }

    /// Writes what [`Scaling::apply`] gives for each number, and zero for NaN.
    pub fn apply<T: Copy + Into<f64>>(&self, row: &[T], out: &mut [f32]) {
        for ((out, &value), (mean, std)) in
            out.iter_mut().zip(row).zip(self.means.iter().zip(&self.deviations))
        {
            *out = ((value.into() - mean) / std) as f32;
        }
        let is_usual = |score: f32| score.abs() < LINEAR as f32;
        if out.iter().fold(true, |all, &score| all & is_usual(score)) {
            return;
        }
        for ((out, &value), scaling) in
            out.iter_mut().zip(row).zip(&self.each).filter(|((out, _), _)| !is_usual(**out))
        {
            *out = if value.into().is_nan() { 0.0 } else { scaling.apply(value.into()) };
        }
    }
}

/// The moments of each column of numbers or dates, without its outliers if the `method` is robust.
pub(super) fn measure(columns: &[&Pooled], splits: &[Split], method: ScalingMethod) -> Vec<Moments> {
    let rows: usize = splits.iter().map(Split::len).sum();
    let sample = |split: &Split| Split::pick(split.rows(), (SAMPLE * split.len()).div_ceil(rows), 0);
    let samples = Vec::from_iter(splits.iter().map(sample));
    let fences = |column: &&Pooled| {
        if method == ScalingMethod::Standard {
            return NO_FENCES;
        }
        let parts = splits.iter().zip(&samples).filter_map(|(split, rows)| {
            let (cell, cells) = (split.dataset().cell_reader(), column.cells_in(split)?);
            Some(rows.iter().map(move |&row| cell(cells, row)))
        });
        let (median, distances) = median_and_distances(parts.flatten());
        let around = |distance: f64| [median - FAR * distance, median + FAR * distance];
        let farthest = distances.iter().copied().fold(0.0, f64::max);
        let Some(fences) = usual_distance(distances).map(around) else { return NO_FENCES };
        let matter =
            |(split, rows): (&Split, &Vec<u32>)| target_follows_far_values(column, split, rows, fences);
        if farthest > fences[1] - median && splits.iter().zip(&samples).any(matter) {
            around(farthest)
        } else {
            fences
        }
    };
    let fences: Vec<Fences> = columns.par_iter().map(fences).collect();

    let mut all = vec![Moments::default(); columns.len()];
    for split in splits {
        let present =
            (0..columns.len()).filter_map(|at| Some((at, (columns[at].cells_in(split)?, fences[at]))));
        let (places, cells): (Vec<usize>, Vec<_>) = present.unzip();
        for (at, moments) in places.into_iter().zip(Moments::of_columns(split, &cells)) {
            all[at] = all[at].merge(moments);
        }
    }
    all
}

/// Whether a regression's target is in proportion to a column's values beyond the `fences`, which then are no slips.
fn target_follows_far_values(column: &Pooled, split: &Split, rows: &[u32], [low, high]: Fences) -> bool {
    let (cell, Some(cells)) = (split.dataset().cell_reader(), column.cells_in(split)) else { return false };
    split.dataset().columns_in(Role::Target).any(|target| {
        let Storage::Number { cells: target } = target.storage else { return false };
        let points = rows.iter().map(|&row| [cell(cells, row), cell(target, row)]);
        let points = Vec::from_iter(points.filter(|point| !point.iter().any(|it| it.is_nan())));
        let mut far = Vec::from_iter(points.iter().map(|[x, _]| *x).filter(|x| !(low..=high).contains(x)));
        far.sort_unstable_by(f64::total_cmp);
        far.dedup();
        let clipped = Vec::from_iter(points.iter().map(|&[x, y]| [x.max(low).min(high), y]));
        far.len() > FEW && explained(&points) > explained(&clipped) + GAIN
    })
}

/// The squared correlation.
fn explained(points: &[[f64; 2]]) -> f64 {
    let means = [0, 1].map(|axis| points.iter().map(|point| point[axis]).sum::<f64>() / points.len() as f64);
    let product =
        |a: usize, b: usize| points.iter().map(|it| (it[a] - means[a]) * (it[b] - means[b])).sum::<f64>();
    product(0, 1) / product(0, 0) * product(0, 1) / product(1, 1)
}

/// A code for "unknown" may fill many rows, so the distances also count once each, if that gives less. But
/// what nearly all of them reach is usual.
fn usual_distance(mut distances: Vec<f64>) -> Option<f64> {
    distances.sort_unstable_by(f64::total_cmp);
    let mut distinct = distances.clone();
    distinct.dedup();
    let usual = quantile(&mut distances, USUAL)?.min(quantile(&mut distinct, USUAL)?);
    Some(usual.max(quantile(&mut distances, 1.0 - USUAL)?))
}
