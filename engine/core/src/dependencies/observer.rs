//! Looking at files for the answers to depfiles. Each is looked at once, however many steps ask.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use engine_workspace::{Answers, Dependencies, Digest, Listing, Workspace, if_present, is_clutter};

use super::{CONTENT, Dependency, Scene, Surroundings};
use crate::Result;

/// A view of the files at one time. It must not outlive a step's run, or a wait for one.
pub(crate) struct Observer {
    pub(super) workspace: Workspace,
    /// The pipeline's folder.
    pub(super) project: PathBuf,
    digests: Memo<(Surroundings, String), Option<Digest>>,
    pub(super) programs: Memo<(OsString, String), Option<PathBuf>>,
    contents: Memo<(PathBuf, Selection), Result<Option<String>>>,
    names: Memo<PathBuf, Arc<BTreeSet<String>>>,
    /// The files that its answers rest on, as they were.
    evidence: Mutex<Vec<(PathBuf, Listing)>>,
}

/// Which of the files in a folder count.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Selection {
    AllBut(Vec<PathBuf>),
    PythonCode,
}

pub(super) struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Memo(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub fn get(&self, key: K, find: impl FnOnce(&K) -> V) -> V {
        if let Some(known) = self.0.lock().unwrap().get(&key) {
            return known.clone();
        }
        let found = find(&key);
        self.0.lock().unwrap().entry(key).or_insert(found).clone()
    }
}

impl Observer {
    pub fn new(workspace: &Workspace, project: &Path) -> Self {
        let (digests, programs, contents, names, evidence) = Default::default();
        let (workspace, project) = (workspace.clone(), project.to_owned());
        Observer { workspace, project, digests, programs, contents, names, evidence }
    }

    /// The answers that `depfile` has now.
    pub fn answers(&self, surroundings: &Surroundings, depfile: &str) -> Result<Answers> {
        let (scene, mut answers) = (Scene { observer: self, surroundings }, Answers::new());
        for dependency in serde_json::from_str::<Vec<Dependency>>(depfile)? {
            dependency.answer(&scene, &mut answers)?;
        }
        Ok(answers)
    }

    /// The key that an outcome would have if it was computed now and left `depfile`.
    ///
    /// There is none if the depfile has no answers, as one from a later engine or about a file that cannot be read.
    pub fn key(&self, config_key: Digest, surroundings: &Surroundings, depfile: String) -> Option<Digest> {
        let digest = self.digests.get((surroundings.clone(), depfile), |(surroundings, depfile)| {
            Some(Dependencies::digest(depfile, &self.answers(surroundings, depfile).ok()?))
        });
        Some(Dependencies::key_of(config_key, digest?))
    }

    /// The content and the run bits of a file or folder, if there is one.
    pub(super) fn content(&self, path: &Path, selection: Selection) -> Result<Option<String>> {
        self.contents.get((path.to_owned(), selection), |(path, selection)| {
            if !path.is_file() && !path.is_dir() {
                return Ok(None);
            }
            let wanted = |inner: &Path| match selection {
                Selection::AllBut(except) => !except.iter().any(|name| inner.strip_prefix(path) == Ok(name)),
                Selection::PythonCode => super::python::may_hold_code(inner),
            };
            let listing = Listing::of_readable(path, self.workspace.root(), &wanted);
            let Some(listing) = if_present(listing)? else { return Ok(None) };
            let (snapshot, listing) = self.workspace.snapshot_of(path, listing)?;
            self.evidence.lock().unwrap().push((path.clone(), listing));
            let run_bits = snapshot.run_bits.map(|bits| format!(" {bits:.16}")).unwrap_or_default();
            Ok(Some(format!("{CONTENT}{}{run_bits}", snapshot.content)))
        })
    }

    /// The names in a folder, without clutter. One that cannot be listed has none.
    pub(super) fn names(&self, folder: &Path) -> Arc<BTreeSet<String>> {
        self.names.get(folder.to_owned(), |folder| {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
            let workspace = self.workspace.root().strip_prefix(folder).ok();
            Arc::new(names.filter(|name| !is_clutter(name) && Some(Path::new(name)) != workspace).collect())
        })
    }

    pub(super) fn names_digest(&self, folder: &Path, except: &[String]) -> Option<String> {
        let names = self.names(folder);
        let names: String = names
            .iter()
            .filter(|name| !except.contains(name))
            .flat_map(|name| [name.as_str(), "/"])
            .collect();
        folder.is_dir().then(|| format!("{CONTENT}{}", Digest::of(names.as_bytes())))
    }

    /// Notes that an answer rests on a file whose content it does not hash.
    pub(super) fn note(&self, file: &Path) {
        if file.is_file() {
            self.evidence.lock().unwrap().extend(Listing::of(file, None).map(|it| (file.to_owned(), it)));
        }
    }

    pub(super) fn into_evidence(self) -> Vec<(PathBuf, Listing)> {
        self.evidence.into_inner().unwrap()
    }
}
