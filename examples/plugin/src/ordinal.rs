//! A task of one's own: ordinal regression (Niu et al., 2016).

use engine_core::{Config, Part, Result};
use engine_data::{Signature, TargetKind};
use engine_train::Head;
use engine_train::loss::{BinaryCrossEntropy, Loss, unsuited};
use engine_train::metric::{Accuracy, Metric};
use engine_train::task::{Batch, Cells, Examples, Task, refuse_top};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// For classes that have an order, such as grades. The model says of each but the last whether an example is above it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ordinal {}

impl Config for Ordinal {
    const NAME: &str = "ordinal";
    const VERSION: Option<u32> = Some(1);
}

impl Task for Ordinal {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        let TargetKind::Classes { labels } = &data.target else {
            return Err(unsuited("classes", &data.target));
        };
        let thresholds = labels[..labels.len() - 1].iter().map(|label| format!("above_{label}"));
        Ok(TargetKind::MultiLabel { labels: thresholds.collect() })
    }

    fn fill_target(&self, examples: &Examples, batch: &mut Batch) {
        let rows = batch.floats(Batch::TARGET).chunks_mut(examples.data.target.outputs() - 1);
        for (row, class) in rows.zip(examples.classes()) {
            row.iter_mut()
                .zip(0..)
                .for_each(|(is_above, threshold)| *is_above = f32::from(class > threshold));
        }
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(BinaryCrossEntropy::default(), |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        vec![Part::new(Accuracy::default(), |part| part)]
    }

    fn columns(&self, _: &Head, top: Option<usize>) -> Result<Vec<String>> {
        refuse_top(top).map(|()| vec!["label".into()])
    }

    fn predict(&self, head: &Head, logits: &mut [f32], _: Option<usize>, cells: &mut dyn Cells) {
        cells.text(&head.data.target.labels()[logits.iter().filter(|logit| **logit > 0.0).count()]);
    }
}
