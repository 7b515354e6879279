//! What is reported of the steps of a run.

use std::collections::BTreeMap;

use engine_core::read_metrics;
use engine_workspace::{StepRecord, Workspace};
use serde_json::{Map, Value, json};

/// A step as `--json` reports it.
pub fn json(workspace: &Workspace, step: &StepRecord) -> Value {
    let here = step.result.filter(|_| !workspace.is_elsewhere(step));
    let path = here.map(|result| workspace.result_path(result).display().to_string());
    let mut fields = json!({"id": step.id, "status": step.status, "path": path});
    step.counters.iter().for_each(|(name, count)| fields[name] = (*count).into());
    step.error.iter().for_each(|error| fields["error"] = error.as_str().into());
    fields
}

/// The same for each step, by name.
pub fn all_json(workspace: &Workspace, steps: &[StepRecord]) -> Value {
    steps.iter().map(|step| (step.name.clone(), json(workspace, step))).collect::<Map<_, _>>().into()
}

/// The numbers in a step's `metrics.json`, if it has a result with one.
pub fn metrics(workspace: &Workspace, step: &StepRecord) -> Option<BTreeMap<String, f64>> {
    let result = step.result.filter(|_| step.error.is_none())?;
    read_metrics(&workspace.result_path(result)).or_else(|| step.remote_metrics.clone())
}
