//! The steps of a run, as JSON and as a table.

use std::collections::BTreeMap;

use engine_core::read_metrics;
use engine_workspace::{Status, StepRecord, Workspace};
use serde_json::{Map, Value, json};

use crate::output;
use crate::table::Table;

/// A step as `--json` reports it.
pub(crate) fn json(workspace: &Workspace, step: &StepRecord) -> Value {
    let here = step.result.filter(|_| !workspace.is_elsewhere(step));
    let path = here.map(|result| workspace.result_path(result).display().to_string());
    let mut fields = json!({"id": step.id, "status": step.status, "path": path});
    step.counters.iter().for_each(|(name, count)| fields[name] = (*count).into());
    step.error.iter().for_each(|error| fields["error"] = error.as_str().into());
    fields
}

pub(crate) fn all_json(workspace: &Workspace, steps: &[StepRecord]) -> Value {
    steps.iter().map(|step| (step.name.clone(), json(workspace, step))).collect::<Map<_, _>>().into()
}

pub(crate) fn metrics(workspace: &Workspace, step: &StepRecord) -> Option<BTreeMap<String, f64>> {
    let result = step.result.filter(|_| step.error.is_none())?;
    read_metrics(&workspace.result_path(result)).or_else(|| step.remote_metrics.clone())
}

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
