//! Results side by side: the settings in which they differ, and their metrics.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use engine_core::Result;
use engine_workspace::{Status, Workspace};
use serde::Serialize;
use serde_json::Value;

use crate::address::{self, Record, Selection, split_point};
use crate::{settings, steps};

/// One result.
#[derive(Serialize)]
pub struct Row {
    /// The name of its run.
    pub run: String,
    /// The name of its step.
    pub step: String,
    /// The step's ID.
    pub id: String,
    /// What became of the step.
    pub status: Status,
    /// Those that are not the same in all rows.
    pub settings: BTreeMap<String, Value>,
    /// Its metrics.
    pub metrics: BTreeMap<String, f64>,
}

/// A row for each result, point of a sweep, or final step of a run that is named. With none, it is the latest run.
pub fn rows(workspace: &Workspace, results: &[String]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for Selection { record, chosen } in selections(workspace, results)? {
        let by_id: HashMap<_, _> = record.steps.iter().map(|step| (step.id.as_str(), step)).collect();
        rows.extend(chosen.iter().map(|index| &record.steps[*index]).map(|step| Row {
            run: record.run.label().to_owned(),
            step: step.name.clone(),
            id: step.id.clone(),
            status: step.status,
            settings: settings::inherited(step, &by_id),
            metrics: steps::metrics(workspace, step).unwrap_or_default(),
        }));
    }
    let mut differing: BTreeSet<String> = rows.iter().flat_map(|row| row.settings.keys().cloned()).collect();
    let setting = |row: &Row, name: &String| row.settings.get(name).cloned().unwrap_or_default();
    differing.retain(|name| rows.iter().any(|row| setting(row, name) != setting(&rows[0], name)));
    rows.iter_mut().for_each(|row| row.settings.retain(|name, _| differing.contains(name)));
    Ok(rows)
}

fn selections(workspace: &Workspace, results: &[String]) -> Result<Vec<Selection>> {
    if results.is_empty() {
        return Ok(vec![final_steps(workspace, Record::find(workspace, None)?)]);
    }
    let select = |name: &String| match Record::named(workspace, name)? {
        Some(record) => Ok(final_steps(workspace, record)),
        None => address::select(workspace, name),
    };
    results.iter().map(select).collect()
}

/// The steps with metrics that no other such step follows. Of a sweep it is the points, not their summary.
fn final_steps(workspace: &Workspace, record: Record) -> Selection {
    let steps = &record.steps;
    let scored: BTreeSet<&str> = steps
        .iter()
        .filter(|step| steps::metrics(workspace, step).is_some())
        .map(|step| split_point(&step.name).0)
        .collect();
    let is_swept = steps.iter().any(
        |step| matches!(split_point(&step.name), (name, point) if scored.contains(name) && !point.is_empty()),
    );
    let is_candidate = |index: &usize| {
        let (name, point) = split_point(&steps[*index].name);
        (scored.is_empty() || scored.contains(name)) && (!is_swept || !point.is_empty())
    };
    let mut chosen: Vec<usize> = (0..steps.len()).filter(is_candidate).collect();
    let followed: BTreeSet<&String> = chosen.iter().flat_map(|index| &steps[*index].needs).collect();
    chosen.retain(|index| !followed.contains(&steps[*index].name));
    Selection { record, chosen }
}
