//! The task of language models.

use engine_core::{Config, Error, Part, Result};
use engine_data::{Signature, TargetKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cells, Task, plain_target, refuse_top};
use crate::Head;
use crate::loss::{self, Loss};
use crate::metric::{self, Metric};

/// A token for each position of a text: usually the next.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NextToken {}

impl Config for NextToken {
    const NAME: &str = "next_token";
    const VERSION: Option<u32> = Some(1);
}

impl Task for NextToken {
    fn target(&self, data: &Signature) -> Result<TargetKind> {
        plain_target(data, matches!(data.target, TargetKind::NextToken { .. }), "tokens")
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn loss(&self) -> Part<dyn Loss> {
        Part::new(loss::CrossEntropy::default(), |part| part)
    }

    fn metrics(&self) -> Vec<Part<dyn Metric>> {
        vec![
            Part::new(metric::Perplexity::default(), |part| part),
            Part::new(metric::BitsPerToken::default(), |part| part),
        ]
    }

    fn columns(&self, _: &Head, top: Option<usize>) -> Result<Vec<String>> {
        refuse_top(top).and(Err(Error::new("this is a language model").hint("use the `generate` step")))
    }

    fn predict(&self, _: &Head, _: &mut [f32], _: Option<usize>, _: &mut dyn Cells) {
        unreachable!("it has no columns");
    }
}
