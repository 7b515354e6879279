//! Softmax cross-entropy, with its gradient from the same pass.

use crate::Team;
use crate::lanes::Lanes;
use crate::map::WORK_PER_ELEMENT;
use crate::softmax::{BLOCK, exponentiate};

/// What each row should have predicted.
#[derive(Clone, Copy)]
pub struct Targets<'a> {
    /// One class per row. A row whose label is no class has no loss and no gradient.
    pub labels: &'a [u32],
    /// The share of each target that is spread evenly over all classes.
    pub smoothing: f32,
    /// A weight per class.
    pub class_weights: &'a [f32],
}

/// Writes each row's loss, and that loss's derivative by each of the row's logits.
pub fn cross_entropy(team: &Team, logits: &[f32], targets: Targets, losses: &mut [f32], slopes: &mut [f32]) {
    let (set, classes) = (team.instruction_set(), targets.class_weights.len());
    let rows_per_block = BLOCK.div_ceil(classes);
    team.split(
        losses.len(),
        logits.len() * WORK_PER_ELEMENT * 4,
        [slopes, losses],
        |rows, [slopes, losses]| {
            let blocks = losses.chunks_mut(rows_per_block).zip(slopes.chunks_mut(rows_per_block * classes));
            for (first, (losses, slopes)) in rows.step_by(rows_per_block).zip(blocks) {
                let targets = Targets { labels: &targets.labels[first..], ..targets };
                simd!(set, |V| block::<V>(&logits[first * classes..], targets, losses, slopes));
            }
        },
    );
}

#[inline(always)]
fn block<V: Lanes>(logits: &[f32], targets: Targets, losses: &mut [f32], slopes: &mut [f32]) {
    let Targets { labels, smoothing, class_weights } = targets;
    let classes = class_weights.len();
    exponentiate::<V>(logits, classes, losses, slopes);
    let spread = smoothing / classes as f32;
    let spread_mass = spread * sum!(V, classes, |at| at.get(class_weights));
    for (row, (loss, slopes)) in losses.iter_mut().zip(slopes.chunks_mut(classes)).enumerate() {
        let (logits, label, peak) = (&logits[row * classes..][..classes], labels[row] as usize, *loss);
        let Some(weight) = class_weights.get(label) else {
            *loss = 0.0;
            slopes.fill(0.0);
            continue;
        };
        let label_mass = weight * (1.0 - smoothing);
        let total = sum!(V, classes, |at| at.get(slopes));
        let scale = (label_mass + spread_mass) / total;
        each!(V, classes, |at| at.set(slopes, at.get(slopes) * scale - at.get(class_weights) * spread));
        slopes[label] -= label_mass;
        *loss = (label_mass + spread_mass) * libm::logf(total) + label_mass * (peak - logits[label]);
        if smoothing > 0.0 {
            *loss += spread * sum!(V, classes, |at| (at.of(peak) - at.get(logits)) * at.get(class_weights));
        }
    }
}
