use std::process::ExitCode;

use engine_core::Engine;
use serde_json::json;

use super::runs::{progress, requested_name, run_json};
use crate::address::Record;
use crate::failure::Outcome;
use crate::output::{self, Output};
use crate::steps;
use crate::table::Table;

/// Describe a run: how it was called, and its steps
#[derive(clap::Args)]
pub(crate) struct Info {
    /// Its name or ID [default: the latest]
    run: Option<String>,
}

impl Info {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let Record { run, steps } = Record::find(workspace, self.run.as_deref())?;
        let json = || {
            let mut fields = run_json(workspace, &run);
            fields["workspace"] = json!(workspace.root().display().to_string());
            fields["steps"] = steps::all_json(workspace, &steps);
            fields
        };
        output.print(json, || {
            let call = &run.invocation;
            let mut facts = Table::new(["run", &run.id]);
            run.name.iter().for_each(|name| facts.row(["name", name]));
            requested_name(workspace, &run).iter().for_each(|name| facts.row(["started as", name]));
            facts.row(["workspace", &workspace.root().display().to_string()]);
            facts.row(["pipeline", &call.folder.join(&call.pipeline).display().to_string()]);
            call.overrides.iter().for_each(|text| facts.row(["-o", text]));
            call.variables.iter().for_each(|text| facts.row(["-D", text]));
            run.commit().iter().for_each(|commit| facts.row(["commit", commit]));
            facts.row(["engine", &run.engine_version]);
            facts.row(["started", &output::time(run.started)]);
            facts.row(["steps", &progress(workspace, &run)]);
            format!("{facts}\n{}", steps::table(workspace, steps.iter()))
        });
        Ok(ExitCode::SUCCESS)
    }
}
