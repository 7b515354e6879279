//! The arguments that name a pipeline, and the JSON in which its steps are reported.

use std::path::PathBuf;

use engine_core::{Engine, Error, Plan, Source};
use engine_workspace::{Invocation, StepRecord, Workspace};
use serde_json::{Value, json};

use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct PipelineArguments {
    /// A .json or .jsonnet file
    pipeline: PathBuf,
    /// Set a field, as in steps.model.seed=7, or several with a JSON object of such keys
    #[arg(short, long = "overrides", value_name = "FIELD=VALUE")]
    overrides: Vec<String>,
    /// Only this step and what it needs
    #[arg(short, long = "step", alias = "step-name", value_name = "STEP")]
    steps: Vec<String>,
    /// Set an external variable of a Jsonnet pipeline
    #[arg(short = 'D', long = "ext-var", value_name = "VAR=VALUE")]
    variables: Vec<String>,
}

impl PipelineArguments {
    pub fn plan(self, engine: &Engine) -> Result<(Source, Plan), Failure> {
        let folder = std::env::current_dir()
            .map_err(|error| Error::from(error).context("cannot find the current folder"))?;
        let invocation = Invocation {
            pipeline: self.pipeline,
            folder,
            overrides: self.overrides,
            variables: self.variables,
        };
        plan(engine, &invocation, &self.steps)
    }
}

pub(crate) fn plan(
    engine: &Engine,
    invocation: &Invocation,
    targets: &[String],
) -> Result<(Source, Plan), Failure> {
    let mut source = Source::open(invocation)?;
    let plan = engine.plan(&mut source, targets).map_err(|error| Failure::in_pipeline(&source, &error))?;
    Ok((source, plan))
}

/// The folder of a step's result, or of the files of its remembered failure.
pub(crate) fn result_path(workspace: &Workspace, step: &StepRecord) -> Option<PathBuf> {
    step.result.map(|result| workspace.result_path(result))
}

/// A step as `--json` reports it.
pub(crate) fn step_json(workspace: &Workspace, step: &StepRecord) -> Value {
    let path = result_path(workspace, step).map(|path| path.display().to_string());
    let mut fields = json!({"id": step.id, "status": step.status, "path": path});
    step.counters.iter().for_each(|(name, count)| fields[name] = (*count).into());
    step.error.iter().for_each(|error| fields["error"] = error.as_str().into());
    fields
}
