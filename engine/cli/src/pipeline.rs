//! The arguments that name a pipeline.

use std::path::PathBuf;

use engine_core::{Engine, Error, Plan, Source};
use engine_workspace::Invocation;

use crate::failure::Failure;

pub(crate) const DEFAULT_PIPELINE: &str = "pipeline.json";

#[derive(clap::Args)]
pub(crate) struct PipelineArguments {
    /// A .json or .jsonnet file
    #[arg(default_value = DEFAULT_PIPELINE)]
    pipeline: PathBuf,
    /// Set a field, as in steps.model.seed=7, or several with a JSON object of such keys
    #[arg(short, long = "overrides", value_name = "FIELD=VALUE")]
    overrides: Vec<String>,
    /// Only this step and what it needs
    #[arg(short, long = "step", alias = "step-name", value_name = "STEP")]
    pub steps: Vec<String>,
    /// Set an external variable of a Jsonnet pipeline
    #[arg(short = 'D', long = "ext-var", value_name = "VAR=VALUE")]
    variables: Vec<String>,
    /// Make the `@engine.step` functions of a Python module, package or file types of step
    #[arg(short = 'i', long = "include-package", value_name = "MODULE")]
    packages: Vec<String>,
    /// Where the JSON is, if the pipeline is the program that made it
    #[arg(long, hide = true)]
    text: Option<PathBuf>,
}

impl PipelineArguments {
    pub fn plan(&self, engine: &Engine) -> Result<(Source, Plan), Failure> {
        self.point_newcomers_to_init()?;
        plan(engine, &self.invocation()?, &self.steps)
    }

    pub fn invocation(&self) -> Result<Invocation, Error> {
        let folder = std::env::current_dir()
            .map_err(|error| Error::from(error).context("cannot find the current folder"))?;
        Ok(Invocation {
            pipeline: self.pipeline.clone(),
            folder,
            overrides: self.overrides.clone(),
            variables: self.variables.clone(),
            packages: self.packages.clone(),
            text: self.text.clone(),
        })
    }

    fn point_newcomers_to_init(&self) -> Result<(), Error> {
        let (path, name) = (&self.pipeline, self.pipeline.display());
        if path == DEFAULT_PIPELINE && !path.exists() {
            let error = Error::new(format!("there is no `{name}` in this folder"));
            Err(error.hint("name a pipeline, or write one with `engine init`"))
        } else if ["csv", "tsv", "parquet"].contains(&engine_core::extension(path).as_str()) {
            let error = Error::new(format!("`{name}` is a table, not a pipeline"));
            Err(error.hint(format!("`engine init {name} --target COLUMN` writes one for it")))
        } else {
            Ok(())
        }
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
