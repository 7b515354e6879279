//! A cache that workspaces share, on S3, on Google Cloud Storage or in a folder.
//!
//! ```text
//! v1/objects/DIGEST.N    part N of a file
//! v1/manifests/DIGEST    the files of a result
//! v1/keys/KEY            which result a key led to
//! v1/depfiles/KEY        what a step turned out to depend on
//! v1/states/HASH/NAME    the size and digest of a saved state
//! ```
//!
//! Each is written after all that it names, and checked when it is read. So writers need no locks, and
//! one that dies leaves only parts, which the next one need not send again.

mod address;
mod bucket;
mod cache;
mod download;
mod folder;
mod layout;
mod link;
mod queue;
mod upload;

use std::sync::Arc;

use engine_core::{Console, Result};
use engine_workspace::Workspace;

/// How to use a shared cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// Upload nothing.
    pub read_only: bool,
    /// Without other credentials, ask the cloud's metadata service for those of this machine.
    pub instance_credentials: bool,
}

/// Gives `workspace` the shared cache at `address`. Nothing is contacted until it is needed.
pub fn attach(workspace: Workspace, address: &str, access: Access, console: Console) -> Result<Workspace> {
    let link = link::Link::new(address::Address::parse(address)?, access, console);
    Ok(workspace.clone().sharing(Arc::new(cache::Cache::new(link, workspace))))
}
