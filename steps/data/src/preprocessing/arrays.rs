//! What the values of arrays tell. They are used as they are, unless no model could learn them so.

use super::moments::{Moments, NO_FENCES};
use super::pooled::Pooled;
use super::scaling::Scaling;
use super::settings::{PreprocessingSettings, ScalingMethod, TargetTransform};
use super::target_scaling::TargetScaling;
use crate::IGNORED;
use crate::dataset::schema::{LARGE_OFFSET, Storage};
use engine_core::Result;

/// The scaling of each of an input's values, or nothing if all are used as they are.
pub(super) fn fit_input(column: &Pooled, width: usize, notes: &mut Vec<String>) -> Result<Vec<Scaling>> {
    fit(column, &offsets(column, width, notes), Scaling::NONE, |values| {
        Scaling::new(column.name(), Moments::of(values.iter().copied(), NO_FENCES), ScalingMethod::Standard)
    })
}

/// The same for a regression's target.
pub(super) fn fit_target(
    column: &Pooled,
    width: usize,
    settings: &PreprocessingSettings,
    notes: &mut Vec<String>,
) -> Result<Vec<TargetScaling>> {
    let scaled = match settings.target_transform {
        TargetTransform::None => offsets(column, width, notes),
        _ => vec![true; width],
    };
    fit(column, &scaled, TargetScaling::NONE, |values| TargetScaling::fit(column.name(), values, settings))
}

fn fit<S: Copy>(
    column: &Pooled,
    scaled: &[bool],
    none: S,
    of: impl Fn(&[f64]) -> Result<S>,
) -> Result<Vec<S>> {
    let values = |at| Vec::from_iter(rows(column, scaled.len()).filter_map(|mut row| row.nth(at)));
    let one = |(at, &is_scaled): (usize, &bool)| if is_scaled { of(&values(at)) } else { Ok(none) };
    if scaled.contains(&true) { scaled.iter().enumerate().map(one).collect() } else { Ok(Vec::new()) }
}

fn rows(column: &Pooled, width: usize) -> impl Iterator<Item = impl Iterator<Item = f64>> {
    let fitting = column.parts.iter().filter(move |(_, part)| part.storage.array_width() == Some(width));
    fitting.flat_map(|&(split, part)| {
        (0..split.len()).map(move |example| split.array_row(&part.storage, example))
    })
}

/// For each place in an array, whether its values differ by little beside their size, as times do.
fn offsets(column: &Pooled, width: usize, notes: &mut Vec<String>) -> Vec<bool> {
    if !column.parts.iter().any(|(_, part)| matches!(part.storage, Storage::Doubles { .. })) {
        return vec![false; width];
    }
    let mut ranges = vec![[f64::INFINITY, f64::NEG_INFINITY]; width];
    for row in rows(column, width) {
        ranges.iter_mut().zip(row).for_each(|(range, x)| *range = [range[0].min(x), range[1].max(x)]);
    }
    let has_offset = |&[low, high]: &[f64; 2]| low.max(-high) >= LARGE_OFFSET.max(10.0 * (high - low));
    let offsets = Vec::from_iter(ranges.iter().map(has_offset));
    let count = offsets.iter().filter(|&&has_offset| has_offset).count();
    if count > 0 {
        notes.push(format!(
            "{count} column(s) of `{}` are standardised, as they have a large offset",
            column.name()
        ));
    }
    offsets
}

/// Whether the target at each position is the input at the next, which the model then must not see.
pub(super) fn are_next_tokens(targets: &Pooled) -> bool {
    const ROWS: usize = 1000;
    let (mut same, mut other) = (0usize, 0);
    for &(split, part) in &targets.parts {
        let Storage::Tokens { length, ids: targets, .. } = &part.storage else { continue };
        let inputs = split.dataset().columns().iter().find_map(|input| match &input.storage {
            Storage::Tokens { length: own, ids, .. } if own == length && input.name != part.name => Some(ids),
            _ => None,
        });
        let Some(inputs) = inputs else { continue };
        for example in (0..split.len()).step_by(split.len().div_ceil(ROWS).max(1)) {
            let [x, y] = [inputs, targets].map(|ids| split.example::<u32>(ids, *length, example));
            // The last run of one token may be padding, beside which a target can be anything.
            let end = x.iter().rposition(|id| Some(id) != x.last()).unwrap_or(0);
            let telling = (0..end).filter(|&at| y[at] != IGNORED && x[at] != x[at + 1]);
            telling.for_each(|at| *(if y[at] == x[at + 1] { &mut same } else { &mut other }) += 1);
        }
    }
    // Some may differ, where packed texts meet or inputs are masked.
    same >= 3 * other
}
