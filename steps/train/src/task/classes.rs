//! The tasks that choose among labels.

use engine_core::{Config, Part, Result};
use engine_data::{Signature, TargetKind};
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
        let mut ranks = vec![metric::predicted_class(logits)];
        if let Some(top) = top {
            ranks = (0..logits.len()).collect();
            ranks.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            ranks.truncate(top);
        }
        softmax(logits, logits[ranks[0]]);
        for class in ranks {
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

fn softmax(logits: &mut [f32], highest: f32) {
    logits.iter_mut().for_each(|logit| *logit = libm::expf(*logit - highest));
    let total: f64 = logits.iter().map(|&weight| f64::from(weight)).sum();
    logits.iter_mut().for_each(|weight| *weight = (f64::from(*weight) / total) as f32);
}
