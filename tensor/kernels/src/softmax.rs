//! The softmax of each row.

use crate::lanes::Lanes;
use crate::map::WORK_PER_ELEMENT;
use crate::{LANES, Number, Team};

/// Rows are handled about this many numbers at a time, to stay in the first-level cache.
pub(crate) const BLOCK: usize = 2048;

/// Writes each row's largest logit to `peaks`, and `e^(logit - peak)` to `powers`.
#[inline(always)]
pub(crate) fn exponentiate<V: Lanes>(logits: &[f32], width: usize, peaks: &mut [f32], powers: &mut [f32]) {
    for ((logits, shifted), peak) in logits.chunks(width).zip(powers.chunks_mut(width)).zip(peaks) {
        *peak = largest::<V>(logits);
        each!(V, width, |at| at.set(shifted, at.get(logits) - *peak));
    }
    // One run over all rows keeps the vectors full when rows are short.
    each!(V, powers.len(), |at| at.set(powers, at.get(powers).exponential()));
}

/// Turns each row of `width` logits into probabilities.
pub fn softmax(team: &Team, logits: &[f32], width: usize, output: &mut [f32]) {
    let (set, block) = (team.instruction_set(), BLOCK.div_ceil(width) * width);
    team.split(logits.len() / width, logits.len() * WORK_PER_ELEMENT * 4, [output], |rows, [output]| {
        let mut peaks = [0.0; BLOCK];
        simd!(set, |V| {
            for (logits, output) in logits[rows.start * width..].chunks(block).zip(output.chunks_mut(block)) {
                exponentiate::<V>(logits, width, &mut peaks, output);
                for row in output.chunks_mut(width) {
                    let scale = 1.0 / sum!(V, width, |at| at.get(row));
                    each!(V, width, |at| at.set(row, at.get(row) * scale));
                }
            }
        });
    });
}

/// The largest of `values`, passing over NaNs. It is never -0, whose rank differs between CPUs.
#[inline(always)]
fn largest<V: Lanes>(values: &[f32]) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut largest = f32::NEG_INFINITY;
    if !vectors.is_empty() {
        let mut lanes = V::of(largest);
        for vector in vectors {
            lanes = lanes.at_least(V::load(vector));
        }
        largest = lanes.largest();
    }
    for &value in rest {
        largest = largest.at_least(value);
    }
    largest + 0.0
}
