use std::process::ExitCode;

use engine_core::{Engine, Error};
use engine_workspace::Cleaned;

use crate::address::{self, Record, Selection};
use crate::failure::Outcome;
use crate::output::Output;

/// Remove a run with what only it uses, or a result so that its step runs again
#[derive(clap::Args)]
pub(crate) struct Rm {
    /// Runs or results
    #[arg(required = true)]
    targets: Vec<String>,
    /// Remove a result even if a named run uses it
    #[arg(short, long)]
    force: bool,
}

impl Rm {
    pub fn execute(self, Engine { workspace, console, .. }: &Engine, output: Output) -> Outcome {
        // All are found first: a misspelt one then removes nothing, and the latest run stays the same.
        let (mut runs, mut results) = (Vec::new(), Vec::new());
        for target in &self.targets {
            match (Record::named(workspace, target)?, address::select(workspace, target)) {
                (Some(Record { run, .. }), Ok(step)) => {
                    let error = Error::new(format!("`{target}` is both a run and a step"));
                    return Err(error
                        .hint(format!("write {} or {}/{target}", run.id, step.record.run.label()))
                        .into());
                }
                (Some(record), Err(_)) => runs.push(record.run),
                (None, selection) => {
                    let Selection { record, chosen } = selection?;
                    let steps = chosen.iter().map(|index| &record.steps[*index]);
                    results.extend(steps.filter_map(|step| Some((step.key?, step.result))));
                }
            }
        }
        let mut cleaned = Cleaned::default();
        if !results.is_empty() {
            cleaned += workspace.remove_results(&results, self.force)?;
            if workspace.shared().is_some() {
                console.line(
                    "the shared cache keeps its copy; `engine run --force STEP` computes the step again",
                );
            }
        }
        for run in &runs {
            cleaned += workspace.remove_run(run)?;
        }
        super::gc::print(&cleaned, false, output);
        Ok(ExitCode::SUCCESS)
    }
}
