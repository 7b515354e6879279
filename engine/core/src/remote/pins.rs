use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use engine_workspace::OrCannot;
use engine_workspace::durable::{self, Durability};
use serde_json::Value;

use crate::{Error, Result, ResultExt};

/// The lock file: for each address, what it stood for when it was first fetched.
pub(super) struct Pins(PathBuf);

impl Pins {
    pub fn beside(pipeline: &Path) -> Self {
        Pins(pipeline.with_extension("lock"))
    }

    pub fn get(&self, address: &str) -> Result<Option<Value>> {
        Ok(self.read()?.remove(address))
    }

    pub fn set(&self, address: &str, pin: Value) -> Result<()> {
        let mut pins = self.read()?;
        pins.insert(address.to_owned(), pin);
        let text = serde_json::to_string_pretty(&pins)? + "\n";
        Ok(durable::replace(&self.0, &[text.as_bytes()], Durability::Synced)?)
    }

    /// Adds to an error about a pinned address how to let go of the pin.
    pub fn advise(&self, error: Error) -> Error {
        let name = self.0.file_name().unwrap_or_default().display();
        if error.0.hint.is_some() {
            error
        } else {
            error.hint(format!("to take what is there now, remove its entry from `{name}`"))
        }
    }

    fn read(&self) -> Result<BTreeMap<String, Value>> {
        match std::fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            bytes => serde_json::from_slice(&bytes.or_cannot("read", &self.0)?)
                .context(format!("cannot read `{}`", self.0.display())),
        }
    }
}
