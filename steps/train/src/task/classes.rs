//! The tasks that choose among labels.

use std::sync::LazyLock;

use engine_core::{Config, Part, Result};
use engine_data::{Signature, TargetKind};
use engine_nn::kernels::{InstructionSet, Team, softmax};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cells, Task, plain_target, refuse_top};
use crate::Head;
use crate::loss::{self, Loss};
use crate::metric::{self, Metric};

/// One class for each example.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Classification {}

impl Config for Classification {
    const NAME: &str = "classification";
    const VERSION: Option<u32> = Some(1);
}

impl Task for Classification {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        plain_target(data, matches!(data.target, TargetKind::Classes { .. }), "classes")
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(loss::CrossEntropy::default(), |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        vec![
            Part::new(metric::Accuracy::default(), |part| part),
            Part::new(metric::F1::default(), |part| part),
        ]
    }

    fn metrics_in_training(&self) -> Vec<Part<dyn Metric>> {
        vec![Part::new(metric::Accuracy::default(), |part| part)]
    }

    fn columns(&self, head: &Head, top: Option<usize>) -> Result<Vec<String>> {
        let ranked = |rank| {
            ["label", "probability"]
                .map(|name| if rank == 1 { name.into() } else { format!("{name}_{rank}") })
        };
        Ok(match top {
            Some(top) => (1..=top.min(head.signature.target.outputs())).flat_map(ranked).collect(),
            None => ranked(1).into_iter().chain(for_each_label(head, "probability")).collect(),
        })
    }

    fn predict(&self, head: &Head, logits: &mut [f32], top: Option<usize>, cells: &mut dyn Cells) {
        let ranks = match top {
            Some(top) => &likeliest(logits, top)[..],
            None => &[metric::predicted_class(logits)],
        };
        softmax(logits, logits[ranks[0]]);
        for &class in ranks {
            cells.text(&head.signature.target.labels()[class]);
            cells.number(logits[class]);
        }
        if top.is_none() {
            logits.iter().for_each(|&probability| cells.number(probability));
        }
    }
}

/// Any number of labels for each example.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MultiLabel {}

impl Config for MultiLabel {
    const NAME: &str = "multi_label";
    const VERSION: Option<u32> = Some(1);
}

impl Task for MultiLabel {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        plain_target(data, matches!(data.target, TargetKind::MultiLabel { .. }), "sets of labels")
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(loss::BinaryCrossEntropy::default(), |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        vec![
            Part::new(metric::Accuracy::default(), |part| part),
            Part::new(metric::F1::default(), |part| part),
        ]
    }

    fn columns(&self, head: &Head, top: Option<usize>) -> Result<Vec<String>> {
        refuse_top(top)
            .map(|()| ["labels".into()].into_iter().chain(for_each_label(head, "probability")).collect())
    }

    fn predict(&self, head: &Head, logits: &mut [f32], _: Option<usize>, cells: &mut dyn Cells) {
        let found = head.signature.target.labels().iter().zip(&*logits).filter(|(_, logit)| **logit > 0.0);
        cells.list(&Vec::from_iter(found.map(|(label, _)| label.as_str())));
        logits.iter().for_each(|logit| cells.number(1.0 / (1.0 + libm::expf(-logit))));
    }
}

/// One class for each pixel.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Segmentation {}

impl Config for Segmentation {
    const NAME: &str = "segmentation";
    const VERSION: Option<u32> = Some(1);
}

impl Task for Segmentation {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        plain_target(data, matches!(data.target, TargetKind::Pixels { .. }), "masks")
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(loss::CrossEntropy::default(), |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        vec![
            Part::new(metric::MeanIou::default(), |part| part),
            Part::new(metric::Accuracy::default(), |part| part),
        ]
    }

    fn columns(&self, head: &Head, top: Option<usize>) -> Result<Vec<String>> {
        refuse_top(top).map(|()| ["mask".into()].into_iter().chain(for_each_label(head, "share")).collect())
    }

    fn predict(&self, head: &Head, logits: &mut [f32], _: Option<usize>, cells: &mut dyn Cells) {
        cells.mask(&Vec::from_iter(
            logits.chunks_exact(head.signature.target.outputs()).map(metric::predicted_class),
        ));
    }
}

fn for_each_label(head: &Head, what: &str) -> impl Iterator<Item = String> {
    head.signature.target.labels().iter().map(move |label| format!("{what}_{label}"))
}

/// The `count` classes with the highest logits, in descending order. Of equals the first comes first.
fn likeliest(logits: &[f32], count: usize) -> Vec<usize> {
    /// Most stretches this long have no logit that counts, and vectors can tell so.
    const STRETCH: usize = 32;
    let (count, mut found, mut floor) = (count.min(logits.len()), Vec::new(), f32::NEG_INFINITY);
    let keep_best = |found: &mut Vec<usize>| {
        found.sort_by(|&a, &b| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)));
        found.truncate(count);
    };
    for (first, stretch) in (0..).step_by(STRETCH).zip(logits.chunks(STRETCH)) {
        if stretch.iter().fold(false, |any, &logit| any | (logit > floor)) {
            found.extend((first..first + stretch.len()).filter(|&class| logits[class] > floor));
            if found.len() >= 2 * count {
                keep_best(&mut found);
                floor = logits[found[count - 1]];
            }
        }
    }
    keep_best(&mut found);
    found
}

fn softmax(logits: &mut [f32], highest: f32) {
    /// From here on, rounding the last digit right would take longer than the model does.
    const MANY_CLASSES: usize = 2048;
    static SET: LazyLock<InstructionSet> = LazyLock::new(InstructionSet::best);
    if logits.len() >= MANY_CLASSES {
        let copy = logits.to_vec();
        return softmax::softmax(&Team::solo(*SET), &copy, copy.len(), logits);
    }
    logits.iter_mut().for_each(|logit| *logit = libm::expf(*logit - highest));
    let total: f64 = logits.iter().map(|&weight| f64::from(weight)).sum();
    logits.iter_mut().for_each(|weight| *weight = (f64::from(*weight) / total) as f32);
}

#[cfg(test)]
mod tests {
    use engine_nn::Key;

    #[test]
    fn the_likeliest_classes_are_the_first_of_a_stable_sort() {
        for key in (0..300).map(Key::new) {
            let (classes, count, levels) =
                (1 + key.below(0, 300), 1 + key.below(1, 40), 1 + key.below(2, 400));
            let logits =
                Vec::from_iter((0..classes).map(|class| key.at(0).below(class, levels) as f32 - 5.0));
            let mut sorted = Vec::from_iter(0..logits.len());
            sorted.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            sorted.truncate(count as usize);
            assert_eq!(super::likeliest(&logits, count as usize), sorted);
        }
    }
}
