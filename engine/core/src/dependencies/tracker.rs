//! The dependencies of one attempt at a step, and whether they stayed as they were while it ran.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use engine_workspace::{Answers, Dependencies, Digest, Listing, Workspace};

use super::{Dependency, Observer, Scene, Surroundings, add};
use crate::{Error, Result};

pub(crate) struct Tracker {
    workspace: Workspace,
    project: PathBuf,
    pub(super) surroundings: Surroundings,
    /// Each as it was when it was reported.
    reported: Mutex<BTreeMap<Dependency, Result<Sighting>>>,
    /// Why the result cannot be tied to its dependencies, apart from those.
    doubt: Mutex<Option<Error>>,
}

pub(super) struct Sighting {
    answers: Answers,
    pub evidence: Vec<(PathBuf, Listing)>,
}

impl Tracker {
    pub fn new(workspace: Workspace, project: PathBuf, surroundings: Surroundings) -> Self {
        Tracker { workspace, project, surroundings, reported: Mutex::default(), doubt: Mutex::default() }
    }

    pub(super) fn observer(&self) -> Observer {
        Observer::new(&self.workspace, &self.project)
    }

    pub(super) fn sight(&self, dependency: &Dependency) -> Result<Sighting> {
        let (observer, mut answers) = (self.observer(), Answers::new());
        dependency.answer(&Scene { observer: &observer, surroundings: &self.surroundings }, &mut answers)?;
        Ok(Sighting { answers, evidence: observer.into_evidence() })
    }

    /// Adds a dependency as it is now, unless it is there. `inspect` is shown a new one.
    pub(super) fn add(&self, dependency: Dependency, inspect: impl FnOnce(&Sighting)) {
        if !self.reported.lock().unwrap().contains_key(&dependency) {
            let sighting = self.sight(&dependency).inspect(inspect);
            self.reported.lock().unwrap().insert(dependency, sighting);
        }
    }

    /// Notes that the step's programs were given this many threads.
    pub fn add_threads(&self, threads: usize) {
        self.add(Dependency::Threads(threads), |_| ());
    }

    pub(super) fn remove(&self, dependency: &Dependency) {
        self.reported.lock().unwrap().remove(dependency);
    }

    pub(super) fn doubt(&self, why: Error) {
        self.doubt.lock().unwrap().get_or_insert(why);
    }

    /// Writes what is reported, and these `further` dependencies, as they are now. In doubt it leaves no record.
    pub(super) fn save(&self, record: &Path, further: Vec<Dependency>) {
        let write = || -> Result<()> {
            self.doubt.lock().unwrap().clone().map_or(Ok(()), Err)?;
            let mut all = BTreeMap::new();
            for (dependency, sighting) in self.reported.lock().unwrap().iter() {
                all.insert(dependency.clone(), sighting.as_ref().map_err(Error::clone)?.answers.clone());
            }
            for dependency in further {
                let answers = self.sight(&dependency)?.answers;
                all.entry(dependency).or_insert(answers);
            }
            let mut file = tempfile::NamedTempFile::new_in(record.with_file_name(""))?;
            file.write_all(&serde_json::to_vec(&Vec::from_iter(all))?)?;
            Ok(file.persist(record).map(drop)?)
        };
        if write().is_err() {
            let _ = std::fs::remove_file(record);
        }
    }

    /// Whether all in a [saved](Self::save) record is as it was. If so, it is added.
    pub(super) fn restore(&self, record: &Path) -> bool {
        let read = |json: Vec<u8>| serde_json::from_slice::<Vec<(Dependency, Answers)>>(&json).ok();
        let Some(saved) = std::fs::read(record).ok().and_then(read) else { return false };
        let holds = saved.iter().all(|(it, then)| self.sight(it).is_ok_and(|now| now.answers == *then));
        saved.into_iter().filter(|_| holds).for_each(|(dependency, _)| self.add(dependency, |_| ()));
        holds
    }

    /// What the step's outcome rests on, or why that cannot be told.
    pub fn conclude(&self, config_key: Digest) -> Result<Dependencies> {
        self.doubt.lock().unwrap().take().map_or(Ok(()), Err)?;
        let (reported, mut answers) = (self.reported.lock().unwrap(), Answers::new());
        for (dependency, then) in reported.iter() {
            let (then, now) = (then.as_ref().map_err(Error::clone)?, self.sight(dependency)?);
            let mut labels = then.answers.keys().chain(now.answers.keys());
            if let Some(label) = labels.find(|label| then.answers.get(*label) != now.answers.get(*label)) {
                return Err(changed(label));
            }
            let mut files = now.evidence.iter().zip(&then.evidence);
            if let Some(((path, _), _)) = files.find(|((_, now), (_, then))| now.is_written_since(then)) {
                return Err(changed(&format!("`{}`", path.display())));
            }
            now.answers.into_iter().for_each(|(label, answer)| add(&mut answers, label, &answer));
        }
        let depfile = serde_json::to_string(&Vec::from_iter(reported.keys()))?;
        Ok(Dependencies { config_key, depfile, answers })
    }
}

pub(super) fn changed(what: &str) -> Error {
    Error::new(format!("{what} changed while the step ran"))
}
