use engine_core::{Engine, Report, RunOptions};
use serde_json::json;

use crate::failure::Outcome;
use crate::output::{self, Output};
use crate::pipeline::PipelineArguments;
use crate::{remote, steps};

/// Download every result of a pipeline that the shared cache has, and compute nothing
#[derive(clap::Args)]
pub(crate) struct Pull {
    #[command(flatten)]
    pipeline: PipelineArguments,
}

impl Pull {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        let (workspace, cache) = (&engine.workspace, remote::required(&engine.workspace)?);
        let (source, plan) = self.pipeline.plan(engine)?;
        let options = RunOptions { pull_only: true, ..RunOptions::default() };
        let Report { run, steps, .. } = super::run::run(engine, &source, plan, &options)?;
        let json = || {
            let mut fields = json!(cache.tally());
            (fields["run"], fields["steps"]) = (run.label().into(), steps::all_json(workspace, &steps));
            fields
        };
        output.print(json, || format!("run {}: {}", run.label(), output::counts(&run.counts)));
        let is_cut_short = options.interrupt.load(std::sync::atomic::Ordering::Relaxed);
        let has_failed = steps.iter().any(|step| step.error.is_some() && step.result.is_none());
        Ok(if is_cut_short || has_failed { crate::failure::FAILED.into() } else { remote::status(&**cache) })
    }
}
