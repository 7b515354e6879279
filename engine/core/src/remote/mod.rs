//! Inputs that live elsewhere.

use std::path::PathBuf;

use serde_json::Value;

use crate::Result;

/// Turns addresses of one scheme into local files. It is called while the pipeline is checked.
pub trait Resolver: Send + Sync {
    /// Fetches `address`, or exactly what `pin` describes if the lock file has one for it.
    ///
    /// With a pin, and its files already downloaded, it must not use the network.
    fn resolve(&self, address: &str, pin: Option<&Value>, downloader: &Downloader) -> Result<Resolved>;
}

/// What an address stands for.
pub struct Resolved {
    /// A local file or folder. Its content is what counts in the ID.
    pub path: PathBuf,
    /// What the lock file keeps in order to fetch the same again, such as a commit and SHA-256 digests.
    pub pin: Value,
}

/// Fetches files over HTTP into the workspace.
pub struct Downloader {}
