//! The soft Dice loss.

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Value};

/// Writes each example's loss, its derivative by each probability, and working sums per class.
struct Dice {
    classes: usize,
    smoothing: f32,
}

impl Operation for Dice {
    fn name(&self) -> &'static str {
        "dice"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Dice { classes: self.classes, smoothing: self.smoothing })
    }

    fn run(&self, mut call: Call) {
        let ([probabilities, labels], [losses, slopes, sums]) = call.operands();
        let (classes, pixels) = (self.classes, labels.len() / losses.len());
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
                            (*overlap + self.smoothing) / (*size + self.smoothing),
                            1.0 / (*size + self.smoothing) / classes as f32,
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
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.scale_rows(node.outputs[1], node.upstream)?)])
    }
}

impl Graph {
    /// Each example's Dice loss: one minus the mean over classes of
    /// `(2 * overlap + smoothing) / (predicted + true + smoothing)`, on the softmax of `logits`.
    /// Pixels whose label is no class are left out.
    pub fn dice(&mut self, logits: Value, labels: Value, smoothing: f32) -> Result<Value> {
        let classes = self.classes_of(logits, labels)?;
        self.require(smoothing > 0.0, || format!("Dice's smoothing must be above 0, not {smoothing}"))?;
        let (probabilities, shape) = (self.softmax(logits), self.shape(logits));
        self.require(shape.len() > 1, || format!("logits of shape {shape:?} have no axis of examples"))?;
        let shapes = [&shape[..1], &shape, &[shape[0], 2, classes]];
        Ok(self.apply_many(Dice { classes, smoothing }, &[probabilities, labels], shapes)[0])
    }
}
