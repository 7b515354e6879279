//! Runs as a report shows them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use engine_core::{Result, brief};
use engine_report::{Redactor, Run, Step};
use engine_workspace::{RunSummary, StepRecord, Workspace};
use serde_json::Value;

use crate::address::Record;
use crate::settings;

/// How many of a pipeline's runs are shown unless others are asked for.
const LATEST: usize = 20;

/// Which runs to look at. By default they are the latest of the pipeline that ran last, and any that are running.
pub struct Runs<'a> {
    /// Their names or IDs.
    pub names: &'a [String],
    /// Whether it is every run in the workspace.
    pub all: bool,
}

impl Runs<'_> {
    /// The runs as they stand now. Having none is an error, unless the caller `waits` for some.
    pub fn read(&self, workspace: &Workspace, waits: bool) -> Result<Vec<Run>> {
        let mut records = self.records(workspace, waits)?;
        name_live_runs(workspace, &mut records)?;
        let redactor = Arc::new(Redactor::new(records.iter().flat_map(|record| &record.steps)));
        records.iter_mut().flat_map(|record| &mut record.steps).for_each(|step| redactor.record(step));
        // A run that is not over lists only the steps that it started. Others may know the cached ones.
        let by_id: HashMap<_, _> =
            records.iter().flat_map(|record| &record.steps).map(|step| (step.id.as_str(), step)).collect();
        let of_step = |step: &StepRecord| -> (BTreeMap<_, _>, BTreeMap<_, _>) {
            let own = BTreeSet::from_iter(settings::own(step).into_iter().map(|(name, _)| name));
            let plain = |value: Value| {
                if value.is_array() || value.is_object() { brief(&value).into() } else { value }
            };
            let all = settings::inherited(step, &by_id).into_iter().map(|(name, value)| (name, plain(value)));
            all.partition(|(name, _)| own.contains(name))
        };
        let settings =
            Vec::from_iter(records.iter().map(|record| Vec::from_iter(record.steps.iter().map(of_step))));
        let step = |(record, (settings, inherited))| Step {
            record,
            settings,
            inherited,
            redactor: redactor.clone(),
        };
        let run = |(Record { run, steps }, settings): (Record, Vec<_>)| Run {
            state: state(workspace, &run),
            summary: run,
            steps: steps.into_iter().zip(settings).map(step).collect(),
        };
        Ok(records.into_iter().zip(settings).map(run).collect())
    }

    fn records(&self, workspace: &Workspace, waits: bool) -> Result<Vec<Record>> {
        let mut records = Vec::<Record>::new();
        for name in self.names {
            let record = Record::find(workspace, Some(name))?;
            if records.iter().all(|earlier| earlier.run.id != record.run.id) {
                records.push(record);
            }
        }
        if !records.is_empty() {
            return Ok(records);
        }
        let latest = match Record::find(workspace, None) {
            Err(_) if waits => return Ok(records),
            latest => latest?.run.invocation.pipeline_tag(),
        };
        let mut of_latest = 0;
        let is_wanted = |id: &&String| {
            of_latest += usize::from(id.ends_with(&latest));
            self.all || id.ends_with(&latest) && of_latest <= LATEST || workspace.is_live(id)
        };
        let read = |id: &String| Record::named(workspace, id).ok().flatten();
        Ok(workspace.run_ids()?.iter().filter(is_wanted).filter_map(read).collect())
    }
}

/// `finished`, `running` or `killed`.
pub fn state(workspace: &Workspace, run: &RunSummary) -> &'static str {
    match run.finished {
        Some(_) => "finished",
        None if workspace.is_live(&run.id) => "running",
        None => "killed",
    }
}

/// Gives live runs the names that they are about to take, so that nothing is renamed when they finish.
fn name_live_runs(workspace: &Workspace, records: &mut [Record]) -> Result<()> {
    for index in (0..records.len()).rev() {
        let run = &records[index].run;
        if run.finished.is_none() && workspace.is_live(&run.id) {
            let name = workspace.requested_name(&run.id)?;
            records.iter_mut().filter(|other| other.run.name == name).for_each(|other| other.run.name = None);
            records[index].run.name = name;
        }
    }
    Ok(())
}
