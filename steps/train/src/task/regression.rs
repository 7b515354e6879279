//! The task that predicts numbers.

use engine_core::{Config, Part, Result};
use engine_data::{Signature, TargetKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cells, Task, plain_target, refuse_top};
use crate::Head;
use crate::loss::{self, Loss};
use crate::metric::{self, Metric};

/// One or more numbers for each example.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Regression {}

impl Config for Regression {
    const NAME: &str = "regression";
    const VERSION: Option<u32> = Some(1);
}

impl Task for Regression {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        plain_target(data, matches!(data.target, TargetKind::Values { .. }), "numbers")
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(loss::Mse::default(), |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        vec![
            Part::new(metric::Rmse::default(), |part| part),
            Part::new(metric::Mae::default(), |part| part),
            Part::new(metric::R2::default(), |part| part),
        ]
    }

    fn columns(&self, head: &Head, top: Option<usize>) -> Result<Vec<String>> {
        refuse_top(top).map(|()| head.signature.target.labels().to_vec())
    }

    fn predict(&self, head: &Head, outputs: &mut [f32], _: Option<usize>, cells: &mut dyn Cells) {
        let is_exact = head.preprocessing.predicts_f64();
        for value in head.preprocessing.unscaled(outputs) {
            if is_exact { cells.exact_number(value) } else { cells.number(value as f32) }
        }
    }
}
