//! What the `engine` command and the Python package share: the built-in steps, opening a workspace, running a
//! pipeline, and finding and comparing results.

pub mod address;
pub mod comparison;
pub mod running;
pub mod runs;
pub mod settings;
mod settings_file;
pub mod steps;

use engine_core::{Console, Engine, Registry, Result};
use engine_shared::Access;
use engine_workspace::Workspace;

use settings_file::SettingsFile;

/// Every built-in step and part.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    engine_basic::register(&mut registry);
    engine_data::register(&mut registry);
    engine_train::register(&mut registry);
    engine_models::register(&mut registry);
    engine_python::register(&mut registry);
    registry
}

/// Which shared cache to use. What is not given comes from `engine.toml`.
#[derive(Default)]
pub struct Remote {
    /// Its address, which is empty for none.
    pub address: Option<String>,
    /// Whether nothing is uploaded.
    pub read_only: Option<bool>,
    /// Whether the credentials of a cloud machine may be used.
    pub instance_credentials: bool,
}

/// The engine for a workspace, with its shared cache if there is one.
pub fn open(registry: Registry, workspace: Workspace, remote: Remote, console: Console) -> Result<Engine> {
    let file = SettingsFile::read()?;
    let read_only = remote.read_only.unwrap_or(file.remote_read_only);
    let access = Access { read_only, instance_credentials: remote.instance_credentials };
    let workspace = match remote.address.or(file.remote).filter(|address| !address.is_empty()) {
        Some(address) => engine_shared::attach(workspace, &address, access, console.clone())?,
        None => workspace,
    };
    Ok(Engine { registry, workspace, console })
}
