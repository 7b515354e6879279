//! Event files for TensorBoard, made from what the workspace holds.

mod event_file;
mod messages;
mod session;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use engine_core::{Result, ResultExt};
use engine_train::callback::History;
use engine_workspace::{Status, Workspace, file_name};
use rayon::prelude::*;

use self::session::Session;
use crate::results::Results;
use crate::{Run, Step};

/// TensorBoard reads every file whose name has `tfevents` in it.
const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".engine";

/// A folder with `RUN/STEP/events.out.tfevents.*` for each step that has a history.
pub struct TensorBoard {
    results: Results,
    folder: PathBuf,
    /// By their files.
    sessions: BTreeMap<PathBuf, Session>,
}

impl TensorBoard {
    /// Files in `folder`, which is created when there is something to write.
    pub fn new(workspace: &Workspace, folder: &Path) -> Self {
        Self { results: Results::new(workspace), folder: folder.to_owned(), sessions: BTreeMap::new() }
    }

    /// Adds to the files whatever they lack of `runs`. A step that fails here does not stop the others.
    pub fn update(&mut self, runs: &[Run]) -> Vec<engine_core::Error> {
        let (mut jobs, mut earlier) = (Vec::new(), std::mem::take(&mut self.sessions));
        for (run, step) in runs.iter().flat_map(|run| run.steps.iter().map(move |step| (run, step))) {
            let Some(key) = step.record.key else { continue };
            let name = format!("{}/{}", file_name(run.summary.label()), file_name(&step.record.name));
            // TensorBoard goes through a folder's files in the order of their names, and never back.
            let file = format!("{PREFIX}{}.{key:.16}{SUFFIX}", run.summary.started.strftime("%s%.3f"));
            let path = self.folder.join(&name).join(file);
            jobs.push((run, step, name, earlier.remove(&path), path));
        }
        let export = |(run, step, name, session, path): (&Run, &Step, String, _, PathBuf)| {
            let session = self.export(run, step, &name, session, &path);
            (path, session.context(format!("cannot export `{}/{}`", run.summary.label(), step.record.name)))
        };
        let mut errors = Vec::new();
        for (path, session) in jobs.into_par_iter().map(export).collect::<Vec<_>>() {
            match session {
                Ok(session) => self.sessions.extend(session.map(|session| (path, session))),
                Err(error) => errors.push(error),
            }
        }
        errors
    }

    /// The files that are up to date.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.sessions.keys().map(PathBuf::as_path)
    }

    fn export(
        &self,
        run: &Run,
        step: &Step,
        name: &str,
        session: Option<Session>,
        path: &Path,
    ) -> Result<Option<Session>> {
        let workspace = &self.results.workspace;
        let unfinished = step.unfinished_history(workspace);
        if unfinished.is_none() && !self.has_history(step) {
            return Ok(session);
        }
        if step.is_model() {
            // The histograms need most of its bytes.
            workspace.fetch(&step.record)?;
        }
        let result = self.results.of(step)?;
        // A file that was removed or cut is written anew.
        let mut session = match session.and_then(|mut session| session.file.open().ok().map(|()| session)) {
            Some(session) => session,
            None => {
                make_room(path)?;
                Session::open(path, name, step, run.summary.started)?
            }
        };
        unfinished.map_or(Ok(()), |history| session.follow(workspace, step, history))?;
        if let Some(result) = result {
            session.complete(workspace, step, result)?;
            for (name, scorer) in self.scorers(run, step) {
                self.results.of(scorer)?.iter().for_each(|result| session.add_scores(name, scorer, result));
            }
        }
        session.file.close()?;
        Ok(Some(session))
    }

    fn has_history(&self, step: &Step) -> bool {
        let workspace = &self.results.workspace;
        if !workspace.is_elsewhere(&step.record) {
            let has_one = |result| workspace.result_path(result).join(History::FILE).exists();
            return step.record.result.is_some_and(has_one);
        }
        let result = || self.results.of(step).ok().flatten();
        step.is_model() || result().is_some_and(|result| result.manifest.file(History::FILE).is_some())
    }

    /// The steps that measure `model` and no other, each with as much of its name as tells them apart.
    fn scorers<'a>(&self, run: &'a Run, model: &Step) -> Vec<(&'a str, &'a Step)> {
        let needs = |step: &Step, other: &Step| step.record.needs.contains(&other.record.name);
        let is_scorer = |step: &&Step| {
            needs(step, model)
                && matches!(step.record.status, Status::Ran | Status::Cached)
                && !self.has_history(step)
                && run.steps.iter().filter(|other| needs(step, other) && self.has_history(other)).count() == 1
        };
        // The model's own point in a sweep is left off, so that all points share their tags.
        let point = model.record.name.find('[').map_or("", |start| &model.record.name[start..]);
        let name = |step: &'a Step| step.record.name.strip_suffix(point).unwrap_or(&step.record.name);
        run.steps.iter().filter(is_scorer).map(|step| (name(step), step)).collect()
    }
}

/// Creates the folder of `path`, and empties our files of earlier runs that had the same name.
///
/// They stay, because TensorBoard's Python loader never gets past a file that vanishes while it is watched.
fn make_room(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).context(format!("cannot create `{}`", folder.display()))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_ours =
            entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        if is_ours && entry.path() != path {
            File::create(entry.path()).context(format!("cannot empty `{}`", entry.path().display()))?;
        }
    }
    Ok(())
}
