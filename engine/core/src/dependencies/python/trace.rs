//! The hook that watches Python processes, and the events that it writes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use engine_workspace::OrCannot;
use serde::Deserialize;
use serde::de::value::{Error as ValueError, StrDeserializer};

use crate::Result;

const HOOK: &str = include_str!("sitecustomize.py");

pub(in crate::dependencies) struct Trace {
    folder: PathBuf,
    file: File,
    /// The start of an event that is still being written.
    rest: Vec<u8>,
}

#[derive(Clone)]
pub(in crate::dependencies) struct Event {
    pub interpreter: PathBuf,
    pub kind: Kind,
    pub subject: String,
    /// The size and the modification time that a file had, or nothing if it was not there.
    stamp: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::dependencies) enum Kind {
    /// The folder of the standard library.
    Library,
    /// The folder of the installation, or of its environment.
    Prefix,
    /// A folder on `sys.path`.
    Search,
    /// A name that was looked for.
    Module,
    Code,
    Read,
    /// A file whose path stands in the user's code.
    Named,
    /// A folder from which many files were read.
    Tree,
    List,
    Write,
    /// A program that was started.
    Program,
    /// Its command line.
    Command,
    /// An environment variable that the user's code asked for.
    Variable,
    /// This Python is too old to tell what it reads.
    Blind,
}

impl Trace {
    /// Puts the hook into a step's `scratch` folder.
    pub fn new(scratch: &Path) -> Result<Self> {
        let folder = scratch.join("python");
        let create = || {
            fs::create_dir(&folder)?;
            fs::write(folder.join("sitecustomize.py"), HOOK)?;
            File::create_new(folder.join("trace"))
        };
        Ok(Trace { file: create().or_cannot("write", &folder)?, folder, rest: Vec::new() })
    }

    /// The value of `PYTHONPATH` that puts the hook before the folders of `given`.
    pub fn python_path(&self, given: Option<OsString>) -> OsString {
        let mut path = self.folder.as_os_str().to_owned();
        if let Some(given) = given.filter(|given| !given.is_empty()) {
            path.extend([OsStr::new(if cfg!(windows) { ";" } else { ":" }), &given]);
        }
        path
    }

    /// Where the hook is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The events since the last call.
    pub fn news(&mut self) -> Result<Vec<Event>> {
        self.file.read_to_end(&mut self.rest).or_cannot("read", &self.folder)?;
        let fields =
            Vec::from_iter(self.rest.split_inclusive(|byte| *byte == 0).filter(|it| it.ends_with(&[0])));
        let (mut events, mut length) = (Vec::new(), 0);
        for fields in fields.as_chunks::<4>().0 {
            length += fields.iter().map(|field| field.len()).sum::<usize>();
            let [interpreter, kind, subject, stamp] =
                fields.map(|field| String::from_utf8_lossy(&field[..field.len() - 1]).into_owned());
            let kind = Kind::deserialize(StrDeserializer::<ValueError>::new(&kind))?;
            events.push(Event { interpreter: interpreter.into(), kind, subject, stamp });
        }
        self.rest.drain(..length);
        Ok(events)
    }
}

impl Event {
    pub fn was_absent(&self) -> bool {
        self.stamp.is_empty()
    }

    /// Whether its file has not been written since.
    pub fn is_current(&self) -> bool {
        let stamp = |file: fs::Metadata| {
            let modified = file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
            Some(format!("{} {}", file.len(), modified.as_nanos()))
        };
        fs::metadata(&self.subject).ok().and_then(stamp).unwrap_or_default() == self.stamp
    }
}
