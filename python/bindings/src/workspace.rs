//! Runs and results. Whatever has structure crosses as JSON.

use std::path::PathBuf;

use engine_api::address::{self, Record};
use engine_api::runs::{Runs, state};
use engine_api::{Remote, comparison, steps};
use engine_core::{Console, Engine, Result};
use engine_report::Report;
use engine_workspace::{Depth, StepRecord};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::OrRaise;

#[pyclass(frozen)]
pub(crate) struct Workspace(pub Engine);

#[pymethods]
impl Workspace {
    #[new]
    fn new(folder: PathBuf, remote: Option<String>, instance_credentials: bool) -> PyResult<Self> {
        let workspace = engine_workspace::Workspace::open(&folder).or_raise()?;
        let remote = Remote { address: remote, read_only: Some(true), instance_credentials };
        engine_api::open(engine_api::registry(), workspace, remote, Console::default()).map(Self).or_raise()
    }

    /// A folder for what the engine is to read, which clean-up takes a day after its last use.
    fn inbox(&self, name: &str) -> PyResult<PathBuf> {
        self.0.workspace.inbox(name).or_raise()
    }

    /// The run of this name, or the latest, with its steps.
    fn run(&self, py: Python, name: Option<&str>) -> PyResult<String> {
        let workspace = &self.0.workspace;
        let step = |step: &StepRecord| {
            let mut fields = steps::json(workspace, step);
            (fields["name"], fields["seconds"]) = (json!(step.name), json!(step.seconds));
            fields["metrics"] = json!(steps::metrics(workspace, step).unwrap_or_default());
            fields
        };
        let json = |Record { run, steps }| json!({"id": run.id, "name": run.label(), "steps": Value::from_iter(steps.iter().map(step))});
        py.detach(|| Record::find(workspace, name).map(|record| json(record).to_string())).or_raise()
    }

    fn runs(&self, py: Python) -> PyResult<String> {
        let workspace = &self.0.workspace;
        let row = |id: &String| {
            let run = workspace.run(id).ok()??;
            Some(json!({
                "id": run.id, "name": run.name, "state": state(workspace, &run), "started": run.started,
                "seconds": run.seconds(), "pipeline": run.invocation.pipeline, "counts": run.counts,
            }))
        };
        py.detach(|| workspace.run_ids().map(|ids| Value::from_iter(ids.iter().filter_map(row)).to_string()))
            .or_raise()
    }

    fn path(&self, py: Python, address: &str) -> PyResult<PathBuf> {
        py.detach(|| address::find(&self.0.workspace, address)?.path(&self.0.workspace, Depth::Content))
            .or_raise()
    }

    fn log(&self, py: Python, address: &str) -> PyResult<String> {
        py.detach(|| address::find(&self.0.workspace, address)?.log(&self.0.workspace, false)).or_raise()
    }

    fn compare(&self, py: Python, results: Vec<String>) -> PyResult<String> {
        py.detach(|| comparison::rows(&self.0.workspace, &results).map(|rows| json!(rows).to_string()))
            .or_raise()
    }

    fn report(&self, py: Python, names: Vec<String>) -> PyResult<String> {
        let html = || -> Result<_> {
            let mut report = Report::new(&self.0.workspace);
            report.update(&Runs { names: &names, all: false }.read(&self.0.workspace, false)?);
            Ok(report.html())
        };
        py.detach(html).or_raise()
    }
}
