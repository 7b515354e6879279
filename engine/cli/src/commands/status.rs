use std::process::ExitCode;

use engine_core::{Engine, Forecast};
use serde_json::{Map, json};

use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::pipeline::PipelineArguments;
use crate::steps;
use crate::table::Table;

/// Say what a pipeline would run, and why
#[derive(clap::Args)]
pub(crate) struct Status {
    #[command(flatten)]
    pipeline: PipelineArguments,
}

impl Status {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        let (_, plan) = self.pipeline.plan(engine)?;
        print(&plan.forecast(&[], false).map_err(Failure::of_work)?, engine, output);
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) fn print(forecasts: &[Forecast], engine: &Engine, output: Output) {
    let entry = |Forecast { step, reasons, description, .. }: &Forecast| {
        let mut fields = steps::json(&engine.workspace, step);
        fields["reasons"] = json!(reasons);
        description.iter().for_each(|description| fields["description"] = json!(description));
        (step.name.clone(), fields)
    };
    let json = || json!({"run": null, "steps": forecasts.iter().map(entry).collect::<Map<_, _>>()});
    output.print(json, || {
        let mut table = Table::new(["step", "status", "why"]);
        let mut descriptions = String::new();
        for Forecast { step, reasons, description, .. } in forecasts {
            table.row([&step.name, &step.status.to_string(), reasons.first().unwrap_or(&String::new())]);
            reasons.iter().skip(1).for_each(|reason| table.row(["", "", reason]));
            descriptions
                .extend(description.iter().map(|text| format!("\n{}:\n{}\n", step.name, text.trim_end())));
        }
        format!("{table}{descriptions}")
    });
}
