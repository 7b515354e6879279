//! How a result is named: `RUN/STEP`, `STEP` of the latest run, or the start of an ID.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use engine_core::{Engine, Error, Result};
use engine_workspace::{
    Area, Depth, Health, OrCannot, RunSummary, Status, StepRecord, Workspace, check_name, if_present,
};

/// So few characters are more likely a misspelt name than an ID.
const SHORTEST_PREFIX: usize = 4;

/// A run with its steps.
pub struct Record {
    /// When and how it was called.
    pub run: RunSummary,
    /// Each after those that it needs.
    pub steps: Vec<StepRecord>,
}

/// The steps of one run that an address means. It is several for a sweep, and never none.
pub struct Selection {
    /// The run.
    pub record: Record,
    /// The positions of those steps in it.
    pub chosen: Vec<usize>,
}

/// One step of a run.
pub struct Found {
    /// The run.
    pub record: Record,
    index: usize,
}

impl Record {
    /// The run with this name or ID, if there is one.
    pub fn named(workspace: &Workspace, name: &str) -> Result<Option<Self>> {
        let run = if check_name(name).is_ok() { workspace.run(name)? } else { None };
        run.map(|run| Ok(Record { steps: workspace.steps(&run)?, run })).transpose()
    }

    /// The run with this name or ID, or else the latest.
    pub fn find(workspace: &Workspace, name: Option<&str>) -> Result<Self> {
        let Some(name) = name else {
            return Record::all(workspace)?.next().ok_or_else(|| no_runs(workspace));
        };
        check_name(name)?;
        Record::named(workspace, name)?
            .map_or_else(|| Err(Error::unknown("run", name, workspace.run_names()?)), Ok)
    }

    /// Every readable run, newest first.
    fn all(workspace: &Workspace) -> Result<impl Iterator<Item = Self>> {
        Ok(workspace.run_ids()?.into_iter().filter_map(|id| Record::named(workspace, &id).ok().flatten()))
    }

    fn select(self, name: &str) -> Result<Selection, Box<Record>> {
        let answers = |step: &StepRecord| step.name == name || split_point(&step.name).0 == name;
        let chosen: Vec<usize> = (0..self.steps.len()).filter(|index| answers(&self.steps[*index])).collect();
        if chosen.is_empty() { Err(Box::new(self)) } else { Ok(Selection { record: self, chosen }) }
    }

    fn unknown_step(&self, name: &str) -> Error {
        let names = self
            .steps
            .iter()
            .map(|step| if name.contains('[') { &step.name } else { split_point(&step.name).0 });
        Error::unknown("step", name, names.collect::<BTreeSet<_>>())
            .context(format!("in the run `{}`", self.run.label()))
    }
}

impl Found {
    /// Its record.
    pub fn step(&self) -> &StepRecord {
        &self.record.steps[self.index]
    }

    /// Every step that this one stands on, nearest first.
    pub fn lineage(&self) -> Vec<&StepRecord> {
        let mut needed: BTreeSet<&String> = self.step().needs.iter().collect();
        let mut lineage = Vec::new();
        for step in self.record.steps.iter().rev() {
            if needed.contains(&step.name) {
                needed.extend(&step.needs);
                lineage.push(step);
            }
        }
        lineage
    }

    /// Why it has no result that can be used, with the cause if that lies in an earlier step.
    fn lack(&self, workspace: &Workspace) -> Error {
        let (step, run) = (self.step(), &self.record.run);
        let fate = |step: &StepRecord| match (step.status, &step.error) {
            (Status::Interrupted, _) => "was interrupted".to_owned(),
            (_, Some(error)) => format!("failed: {error}"),
            _ if run.finished.is_some() => "did not run".to_owned(),
            _ if workspace.is_live(&run.id) => "is still running".to_owned(),
            _ => "was killed before it ended".to_owned(),
        };
        let cause = self.lineage().into_iter().find(|need| need.error.is_some());
        let why = match cause.filter(|_| step.status == Status::Skipped) {
            Some(need) => format!("it needs `{}`, which {}", need.name, fate(need)),
            None => format!("it {}", fate(step)),
        };
        Error::new(format!("`{}` has no result: {why}", step.name))
    }

    /// What it said when it last ran, or in `all` its attempts.
    pub fn log(&self, workspace: &Workspace, all: bool) -> Result<String> {
        let mut bytes = Vec::new();
        for area in all.then_some(Area::EarlierLogs).into_iter().chain([Area::Logs]) {
            let Some(path) = self.step().key.map(|key| workspace.path(area, key)) else { break };
            bytes.extend(if_present(std::fs::read(&path).or_cannot("read", &path))?.unwrap_or_default());
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The folder of its result, once that is checked. For a remembered failure it is the files that were left.
    pub fn path(&self, workspace: &Workspace, depth: Depth) -> Result<PathBuf> {
        let StepRecord { name, result, .. } = self.step();
        let result = result.ok_or_else(|| self.lack(workspace))?;
        workspace.fetch(self.step())?;
        match workspace.check(result, depth)? {
            Health::Sound(stored) => Ok(stored.path),
            Health::Damaged(why) => Err(Error::new(format!("the result of `{name}` cannot be used: {why}"))
                .hint("run its pipeline again")),
        }
    }
}

/// The one step that `address` means.
pub fn find(workspace: &Workspace, address: &str) -> Result<Found> {
    let Selection { record, chosen } = select(workspace, address)?;
    if let [index] = chosen[..] {
        return Ok(Found { record, index });
    }
    let error = Error::new(format!("`{address}` is a sweep of {} points", chosen.len()));
    Err(error.hint(format!("name one, such as `{}`", record.steps[chosen[0]].name)))
}

/// The folder of the model that `address` means, read whole if it is a result, and then with its step.
pub fn model(workspace: &Workspace, address: &str) -> Result<(PathBuf, Option<Found>)> {
    if !["model.json", "config.json"].iter().any(|file| Path::new(address).join(file).is_file()) {
        let found = find(workspace, address)?;
        if found.step().error.is_some() {
            return Err(found.lack(workspace));
        }
        return Ok((found.path(workspace, Depth::Content)?, Some(found)));
    }
    // As after `engine export model model`. The folder would hide each model that is trained later.
    match Record::all(workspace)?.next().and_then(|latest| latest.select(address).ok()) {
        Some(step) => Err(Error::new(format!("`{address}` is both a folder and a step"))
            .hint(format!("write ./{address} or {}/{address}", step.record.run.label()))),
        None => Ok((address.into(), None)),
    }
}

/// The same, where it may also be `hf://ORG/NAME`, and whether the model is a result of the workspace.
pub fn model_or_checkpoint(engine: &Engine, address: &str) -> Result<(PathBuf, bool)> {
    if address.starts_with("hf://") {
        return Ok((engine.fetch_as(engine_models::CHECKPOINT_ROLE, address)?, false));
    }
    let (folder, found) = model(&engine.workspace, address)?;
    let places = folder.canonicalize().ok().zip(engine.workspace.area(Area::Results).canonicalize().ok());
    let is_result = found.is_some() || places.is_some_and(|(folder, results)| folder.starts_with(results));
    Ok((folder, is_result))
}

/// The steps that `address` means.
pub fn select(workspace: &Workspace, address: &str) -> Result<Selection> {
    let mut latest = None;
    for record in Record::all(workspace)? {
        match record.select(address) {
            Ok(selection) => return Ok(selection),
            // A run that has not finished knows only the steps that it started.
            Err(record) if record.run.finished.is_none() => latest = Some(record),
            Err(record) => {
                latest = Some(record);
                break;
            }
        }
    }
    if let Some((run, step)) = address.split_once('/') {
        return Record::find(workspace, Some(run))?.select(step).map_err(|record| record.unknown_step(step));
    }
    let latest = latest.ok_or_else(|| no_runs(workspace))?;
    by_id(workspace, address)?.ok_or_else(|| latest.unknown_step(address))
}

/// The newest step whose ID, or the hash in it, starts with `prefix`. One with a result comes first.
fn by_id(workspace: &Workspace, prefix: &str) -> Result<Option<Selection>> {
    let matches = |id: &str| {
        id.starts_with(prefix) || id.rsplit('-').next().is_some_and(|hash| hash.starts_with(prefix))
    };
    let (mut ids, mut best) = (BTreeSet::new(), None::<Selection>);
    for record in Record::all(workspace)?.take_while(|_| prefix.len() >= SHORTEST_PREFIX) {
        ids.extend(record.steps.iter().filter(|step| matches(&step.id)).map(|step| step.id.clone()));
        if let [first, second, ..] = ids.iter().collect::<Vec<_>>()[..] {
            return Err(Error::new(format!("`{prefix}` starts several IDs, such as {first} and {second}")));
        }
        let is_settled = best.as_ref().is_some_and(|best| best.record.steps[best.chosen[0]].result.is_some());
        let index = record
            .steps
            .iter()
            .position(|step| matches(&step.id) && (best.is_none() || step.result.is_some()));
        if let Some(index) = index.filter(|_| !is_settled) {
            best = Some(Selection { record, chosen: vec![index] });
        }
    }
    Ok(best)
}

/// `model[seed=1]` as `model` and `[seed=1]`.
pub fn split_point(name: &str) -> (&str, &str) {
    name.split_at(name.find('[').unwrap_or(name.len()))
}

fn no_runs(workspace: &Workspace) -> Error {
    Error::new(format!("there are no runs in `{}`", workspace.root().display()))
        .hint("name another workspace with -w")
}
