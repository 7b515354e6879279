//! The soft Dice loss.

use super::{Kernel, plain};

/// Writes each example's loss, its derivative by each probability, and working sums per class.
pub(super) fn kernel(classes: usize, smoothing: f32) -> Kernel {
    plain(move |mut call| {
        let ([probabilities, labels], [losses, slopes, sums]) = call.operands();
        let pixels = labels.len() / losses.len();
        call.team.split(
            losses.len(),
            slopes.len() * 64,
            [slopes, losses, sums],
            |examples, [slopes, losses, sums]| {
                for (local, example) in examples.enumerate() {
                    let (overlaps, sizes) = sums[local * 2 * classes..][..2 * classes].split_at_mut(classes);
                    let labels =
                        labels[example * pixels..][..pixels].iter().map(|label| label.to_bits() as usize);
                    overlaps.fill(0.0);
                    sizes.fill(0.0);
                    for (label, row) in
                        labels.clone().zip(probabilities[example * pixels * classes..].chunks(classes))
                    {
                        let Some(hit) = row.get(label) else { continue };
                        overlaps[label] += 2.0 * hit;
                        sizes[label] += 1.0;
                        sizes.iter_mut().zip(row).for_each(|(size, probability)| *size += probability);
                    }
                    // From here on `overlaps` holds each class's score, and `sizes` the scale of its derivative.
                    for (overlap, size) in overlaps.iter_mut().zip(&mut *sizes) {
                        (*overlap, *size) = (
                            (*overlap + smoothing) / (*size + smoothing),
                            1.0 / (*size + smoothing) / classes as f32,
                        );
                    }
                    losses[local] = 1.0 - overlaps.iter().sum::<f32>() / classes as f32;
                    for (label, row) in labels.zip(slopes[local * pixels * classes..].chunks_mut(classes)) {
                        for (class, slope) in row.iter_mut().enumerate() {
                            let hit = if class == label { 2.0 } else { 0.0 };
                            *slope =
                                if label < classes { (overlaps[class] - hit) * sizes[class] } else { 0.0 };
                        }
                    }
                }
            },
        );
    })
}
