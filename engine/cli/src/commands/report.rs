use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use bytesize::ByteSize;
use engine_core::{Engine, Error, Result, brief};
use engine_report::{Redactor, Run, Server, Step};
use engine_workspace::{StepRecord, Workspace};
use serde_json::{Value, json};

use crate::address::Record;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::{output_file, settings};

/// How many of a pipeline's runs are shown unless others are asked for.
const LATEST: usize = 20;
/// The usual port, and else any.
const PORTS: [u16; 2] = [8642, 0];

/// Write a page with the pipeline, curves, metrics and predictions of runs
#[derive(clap::Args)]
pub(crate) struct Report {
    #[command(flatten)]
    runs: Runs,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html", conflicts_with = "serve")]
    output: PathBuf,
    /// Serve the page to this machine, and keep it up to date
    #[arg(long)]
    serve: bool,
    /// The port to serve on [default: 8642, or any if that is taken]
    #[arg(long, requires = "serve")]
    port: Option<u16>,
}

/// Which runs to look at.
#[derive(clap::Args)]
pub(super) struct Runs {
    /// Names or IDs of runs [default: the last 20 of the pipeline that ran last, and any that are running]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Every run in the workspace
    #[arg(short, long, conflicts_with = "names")]
    all: bool,
}

impl Report {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let (runs, mut report) =
            (self.runs.read(workspace, self.serve)?, engine_report::Report::new(workspace));
        if self.serve {
            let server = Server::bind(self.port.as_ref().map_or(&PORTS, std::slice::from_ref))
                .map_err(Failure::of_work)?;
            let url = server.url();
            output.print(|| json!({"url": url}), || format!("serving the report at {url} until Ctrl-C"));
            server.serve(report, || self.runs.read(workspace, true));
            return Ok(ExitCode::SUCCESS);
        }
        if holds_other_work(&self.output) {
            let error = Error::new(format!("`{}` is there, and is not a report", self.output.display()));
            return Err(error.hint("remove it, or name another file with --output").into());
        }
        report.update(&runs);
        let (html, path) = (report.html(), self.output.display().to_string());
        output_file::replace(&self.output, |file| Ok(file.write_all(html.as_bytes())?))
            .map_err(Failure::of_work)?;
        let labels = Vec::from_iter(runs.iter().map(|run| run.summary.label()));
        output.print(
            || json!({"path": path, "runs": labels}),
            || {
                let runs = if let [only] = labels[..] {
                    format!("run {only}")
                } else {
                    format!("{} runs", labels.len())
                };
                format!("wrote {path} ({}) for {runs}", ByteSize(html.len() as u64))
            },
        );
        Ok(ExitCode::SUCCESS)
    }
}

impl Runs {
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
            state: super::runs::state(workspace, &run),
            summary: run,
            steps: steps.into_iter().zip(settings).map(step).collect(),
        };
        Ok(records.into_iter().zip(settings).map(run).collect())
    }

    fn records(&self, workspace: &Workspace, waits: bool) -> Result<Vec<Record>> {
        let mut records = Vec::<Record>::new();
        for name in &self.names {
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

/// Whether `path` is a file with something in it that is not a page of ours.
fn holds_other_work(path: &Path) -> bool {
    let is_ours = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains("<title>engine report</title>");
    path.is_file() && std::fs::read(path).is_ok_and(|bytes| !bytes.is_empty() && !is_ours(&bytes))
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
