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
    /// In the workspace, for a pipeline in a folder that is not ours to write in.
    spare: PathBuf,
}

impl Pins {
    pub fn of(pipeline: &Path, workspace: &Workspace) -> Self {
        let beside = std::path::absolute(pipeline).unwrap_or_else(|_| pipeline.into()).with_extension("lock");
        let name = format!("{}.lock", Digest::of(beside.as_os_str().as_encoded_bytes()));
        Pins { beside, spare: workspace.root().join("pins").join(name) }
    }

    pub fn get(&self, address: &str) -> Result<Option<Value>> {
        let given = read(&self.beside)?.remove(address);
        Ok(read(&self.spare)?.remove(&spare_key(address, given.as_ref())).or(given))
    }

    pub fn set(&self, address: &str, pin: Value) -> Result<()> {
        let write = |path: &Path, key: String| -> Result<_> {
            let mut pins = read(path)?;
            pins.insert(key, pin.clone());
            let text = serde_json::to_string_pretty(&pins)? + "\n";
            Ok(durable::replace(path, &[text.as_bytes()], Durability::Synced))
        };
        // The superuser could write there, and should not.
        let is_read_only =
            self.beside.with_file_name("").metadata().is_ok_and(|it| it.permissions().readonly());
        if !is_read_only && !self.spare.exists() {
            match write(&self.beside, address.to_owned())? {
                Err(engine_workspace::Error::Io { source, .. })
                    if matches!(
                        source.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
                    ) => {}
                written => return Ok(written?),
            }
        }
        Ok(write(&self.spare, spare_key(address, read(&self.beside)?.get(address)))??)
    }

    /// Adds to an error about a pinned address how to let go of the pin.
    pub fn advise(&self, address: &str, error: Error) -> Error {
        let is_beside = read(&self.beside).is_ok_and(|pins| pins.contains_key(address));
        let name = self.beside.file_name().filter(|_| is_beside).unwrap_or(self.spare.as_os_str()).display();
        if error.0.hint.is_some() {
            error
        } else {
            error.hint(format!("to take what is there now, remove its entry from `{name}`"))
        }
    }
}

/// A resolver may add to a pin that is `given` in a file that we cannot write. That counts only while the pin stands.
fn spare_key(address: &str, given: Option<&Value>) -> String {
    given.map_or(address.into(), |pin| format!("{address} {:.16}", Digest::of(pin.to_string().as_bytes())))
}

fn read(path: &Path) -> Result<BTreeMap<String, Value>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
        bytes => serde_json::from_slice(&bytes.or_cannot("read", path)?)
            .context(format!("cannot read `{}`", path.display())),
    }
}
