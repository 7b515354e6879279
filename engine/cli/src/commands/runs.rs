use std::process::ExitCode;

use engine_api::runs::state;
use engine_core::Engine;
use engine_workspace::{RunSummary, Workspace};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::output::{self, Output};
use crate::table::Table;

/// List runs, newest first
#[derive(clap::Args)]
pub(crate) struct Runs {
    /// How many to list
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: usize,
    /// List them all
    #[arg(short, long, conflicts_with = "limit")]
    all: bool,
    /// Only the named ones
    #[arg(long)]
    named: bool,
}

impl Runs {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let read = |name: &String| workspace.run(name).ok().flatten();
        let mut ids = workspace.run_ids()?;
        if self.named {
            ids = workspace.named_run_ids()?.into_iter().rev().collect();
        }
        let runs: Vec<_> =
            ids.iter().take(if self.all { usize::MAX } else { self.limit }).filter_map(read).collect();
        let json = || json!({"runs": runs.iter().map(|run| run_json(workspace, run)).collect::<Vec<_>>(), "total": ids.len()});
        output.print(json, || {
            let mut table = Table::new(["run", "started", "time", "pipeline", "steps"]);
            for run in &runs {
                let time = run.seconds().map_or("-".to_owned(), output::duration);
                let pipeline = run.invocation.pipeline.display().to_string();
                table.row([
                    requested_name(workspace, run)
                        .map_or(run.label().to_owned(), |name| format!("{} ({name})", run.id)),
                    output::time(run.started),
                    time,
                    pipeline,
                    progress(workspace, run),
                ]);
            }
            let rest = ids.len() - runs.len();
            if rest > 0 && !self.all {
                format!("{table}and {rest} more; --all lists them")
            } else {
                table.to_string()
            }
        });
        Ok(ExitCode::SUCCESS)
    }
}

/// The name that protects a run which does not have it, because it has not succeeded.
pub(super) fn requested_name(workspace: &Workspace, run: &RunSummary) -> Option<String> {
    workspace.requested_name(&run.id).ok().flatten().filter(|_| run.name.is_none())
}

/// What became of the steps, or why that is not known.
pub(super) fn progress(workspace: &Workspace, run: &RunSummary) -> String {
    if run.finished.is_some() { output::counts(&run.counts) } else { state(workspace, run).to_owned() }
}

pub(super) fn run_json(workspace: &Workspace, run: &RunSummary) -> Value {
    let mut fields = json!(run);
    fields["run"] = run.label().into();
    fields["requested_name"] = requested_name(workspace, run).into();
    fields["state"] = state(workspace, run).into();
    fields
}
