//! `engine.toml`: what a project would otherwise repeat in every call.

use std::io::ErrorKind;

use engine_core::{Result, ResultExt};

/// Only the current folder's counts. One further up might be a stranger's, and would choose where results go.
const FILE: &str = "engine.toml";

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SettingsFile {
    pub remote: Option<String>,
    pub remote_read_only: bool,
}

impl SettingsFile {
    pub fn read() -> Result<Self> {
        match std::fs::read_to_string(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            text => toml::from_str(&text.context(format!("cannot read `{FILE}`"))?)
                .context(format!("in `{FILE}`")),
        }
    }
}
