use std::process::ExitCode;

use engine_core::Registry;

use crate::catalog::Catalog;
use crate::failure::Outcome;
use crate::output::Output;

/// Print the JSON Schema of pipelines, with which an editor completes and checks them
#[derive(clap::Args)]
pub(crate) struct Schema {}

impl Schema {
    pub fn execute(self, registry: &Registry, output: Output) -> Outcome {
        output.print_json(&Catalog::of(registry).pipeline_schema());
        Ok(ExitCode::SUCCESS)
    }
}
