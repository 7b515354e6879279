//! The step that scores a trained model.

use engine_core::{Config, Context, Result, ScoreFacts, Scores, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scoring::Scoring;

/// Scores a trained model on one split, and writes `metrics.json`. `diagnosis.json` shows where it errs.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(!transparent)]
pub struct Eval {
    #[schemars(flatten)]
    scoring: Scoring,
}

impl Config for Eval {
    const NAME: &str = "eval";
    const VERSION: Option<u32> = crate::numeric_version(4);
}

impl Step for Eval {
    type Output = Scores;

    fn run(&self, context: &Context) -> Result<()> {
        context.write_json("metrics.json", &self.scoring.reports(context, &[None], true)?[0])
    }

    fn facts(&self) -> Option<ScoreFacts> {
        Some(ScoreFacts { is_test_by_default: !self.scoring.split.is_written() })
    }

    fn deterministic(&self) -> bool {
        self.scoring.device.is_cpu()
    }

    fn check(&self) -> Result<()> {
        self.scoring.check()
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}
