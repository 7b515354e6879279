//! The steps of a run as a table.

pub(crate) use engine_api::steps::{all_json, json, metrics};
use engine_workspace::{Status, StepRecord, Workspace};

use crate::output;
use crate::table::Table;

/// Each step with its status, time and metrics.
pub(crate) fn table<'a>(workspace: &Workspace, steps: impl Iterator<Item = &'a StepRecord>) -> Table {
    let mut table = Table::new(["step", "status", "time", "metrics"]);
    for step in steps {
        let error = step.error.as_ref().filter(|_| step.status != Status::Interrupted);
        let error = error.map(|error| output::shortened(error));
        let told = error.or_else(|| metrics(workspace, step).as_ref().map(output::metrics));
        let is_timed = matches!(step.status, Status::Ran | Status::Failed | Status::Interrupted);
        let time = if is_timed { output::duration(step.seconds) } else { "-".to_owned() };
        table.row([&step.name, &step.status.to_string(), &time, &told.unwrap_or_default()]);
    }
    table
}
