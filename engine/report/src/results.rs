//! The files of steps' results, whether they are in the workspace or only in a shared cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use engine_core::{Error, Result};
use engine_workspace::{Depth, Digest, Health, Manifest, SharedCache, Workspace};

use crate::Step;

/// Finds results, and checks each once.
pub struct Results {
    pub workspace: Workspace,
    found: Mutex<BTreeMap<Digest, Arc<Files>>>,
}

/// One result.
pub struct Files {
    pub manifest: Manifest,
    place: Place,
}

enum Place {
    Folder(PathBuf),
    /// Its files are read one by one, as what is shown may be a small part of them.
    Shared(Arc<dyn SharedCache>),
}

impl Results {
    pub fn new(workspace: &Workspace) -> Self {
        Self { workspace: workspace.clone(), found: Mutex::default() }
    }

    /// The result of `step`, if it has one.
    ///
    /// One in a shared cache that is out of reach is an error only for a model: most others have nothing to show.
    pub fn of(&self, step: &Step) -> Result<Option<Arc<Files>>> {
        let Some(result) = step.record.result else { return Ok(None) };
        let found = || self.found.lock().expect("nothing panics under this lock");
        if let Some(files) = found().get(&result) {
            return Ok(Some(files.clone()));
        }
        let files = if self.workspace.is_elsewhere(&step.record) {
            let cache = self.workspace.shared();
            match cache.and_then(|cache| Some((cache.manifest(&step.record.name, result)?, cache))) {
                Some((manifest, cache)) => Files { manifest, place: Place::Shared(cache.clone()) },
                None if !step.is_model() => return Ok(None),
                None => {
                    let error = Error::new("its result was left in a shared cache, and cannot be had");
                    return Err(error.hint("name that cache with --remote, or run the pipeline again"));
                }
            }
        } else {
            match self.workspace.check(result, Depth::Stamps)? {
                Health::Sound(stored) => {
                    Files { manifest: stored.manifest, place: Place::Folder(stored.path) }
                }
                Health::Damaged(why) => return Err(Error::new(format!("its result cannot be used: {why}"))),
            }
        };
        Ok(Some(found().entry(result).or_insert(files.into()).clone()))
    }
}

impl Files {
    pub fn open(&self, name: &str) -> io::Result<Box<dyn Read>> {
        let entry = self.manifest.file(name).ok_or(ErrorKind::NotFound)?;
        Ok(match &self.place {
            Place::Folder(folder) => Box::new(File::open(folder.join(name))?),
            Place::Shared(cache) => {
                let missing = || io::Error::other("the shared cache did not give it");
                Box::new(Cursor::new(cache.read(entry).ok_or_else(missing)?))
            }
        })
    }
}
