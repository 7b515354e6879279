use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use engine_workspace::durable::{self, Durability};
use engine_workspace::{Digest, OrCannot, Workspace};
use serde_json::Value;

use crate::{Error, Result, ResultExt};

/// The lock file: for each address, what it stood for when it was first fetched.
pub(super) struct Pins {
    beside: PathBuf,
    /// Where new pins go: `beside`, or into the workspace if the pipeline's folder is read-only.
    writable: PathBuf,
}

impl Pins {
    pub fn of(pipeline: &Path, workspace: &Workspace) -> Self {
        let beside = std::path::absolute(pipeline).unwrap_or_else(|_| pipeline.into()).with_extension("lock");
        let folder = beside.parent().and_then(|folder| folder.metadata().ok());
        let name = format!("{}.lock", Digest::of(beside.as_os_str().as_encoded_bytes()));
        let spare = workspace.root().join("pins").join(name);
        let is_read_only = spare.exists() || folder.is_some_and(|folder| folder.permissions().readonly());
        Pins { writable: if is_read_only { spare } else { beside.clone() }, beside }
    }

    pub fn get(&self, address: &str) -> Result<Option<Value>> {
        Ok(read(&self.beside)?.remove(address).or(read(&self.writable)?.remove(address)))
    }

    pub fn set(&self, address: &str, pin: Value) -> Result<()> {
        let mut pins = read(&self.writable)?;
        pins.insert(address.to_owned(), pin);
        let text = serde_json::to_string_pretty(&pins)? + "\n";
        Ok(durable::replace(&self.writable, &[text.as_bytes()], Durability::Synced)?)
    }

    /// Adds to an error about a pinned address how to let go of the pin.
    pub fn advise(&self, error: Error) -> Error {
        let name =
            self.writable.strip_prefix(self.beside.with_file_name("")).unwrap_or(&self.writable).display();
        if error.0.hint.is_some() {
            error
        } else {
            error.hint(format!("to take what is there now, remove its entry from `{name}`"))
        }
    }
}

fn read(path: &Path) -> Result<BTreeMap<String, Value>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
        bytes => serde_json::from_slice(&bytes.or_cannot("read", path)?)
            .context(format!("cannot read `{}`", path.display())),
    }
}
