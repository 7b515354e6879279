//! Inputs that live elsewhere: fetched once, checked, and pinned in a lock file beside the pipeline.

mod archive;
mod download;
mod http;
mod pins;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::Remote;
use crate::plan::picked_name;
use crate::{Any, Engine, Error, Kind, Result, ResultExt};
pub use download::{Downloaded, Downloader};
pub(crate) use http::shown;
pub use http::{Request, http_config};
use pins::Pins;

/// Turns addresses of one scheme into local files. It is called while the pipeline is checked.
pub trait Resolver: Send + Sync {
    /// Fetches `address`, or exactly what `pin` describes if the lock file has one for it.
    ///
    /// With a pin, and its files already downloaded, it must not use the network.
    fn resolve(&self, address: &str, pin: Option<&Value>, downloader: &Downloader) -> Result<Resolved>;

    /// The same, for an input whose kind has this [`ROLE`](crate::Kind::ROLE). A resolver that knows the role
    /// can refuse what would not serve before it downloads much.
    fn resolve_as(
        &self,
        _role: &str,
        address: &str,
        pin: Option<&Value>,
        downloader: &Downloader,
    ) -> Result<Resolved> {
        self.resolve(address, pin, downloader)
    }
}

/// What an address stands for.
pub struct Resolved {
    /// A local file or folder. Its content is what counts in the ID.
    pub path: PathBuf,
    /// What the lock file keeps in order to fetch the same again, such as a commit and SHA-256 digests.
    pub pin: Value,
}

const WEB_SCHEMES: [&str; 2] = ["http", "https"];

impl Engine {
    /// The local place of an address that no pipeline names. It is pinned in the workspace on first use.
    pub fn fetch(&self, address: &str) -> Result<PathBuf> {
        self.fetch_as(Any::ROLE, address)
    }

    /// The same, for an address in this [`ROLE`](crate::Kind::ROLE).
    pub fn fetch_as(&self, role: &'static str, address: &str) -> Result<PathBuf> {
        let remote = Remote { url: address.to_owned(), sha256: None, unpack: false, key: None, role };
        let mut remotes = Remotes::new(self, &self.workspace.root().join("pins").join("commands"));
        remotes.check(&remote).and_then(|()| remotes.fetch(&remote))
    }
}

/// The remote inputs of one pipeline.
pub(crate) struct Remotes<'a> {
    engine: &'a Engine,
    downloader: Downloader,
    pins: Pins,
    fetched: BTreeMap<(String, Option<String>, &'static str), PathBuf>,
}

impl<'a> Remotes<'a> {
    pub fn new(engine: &'a Engine, pipeline: &Path) -> Self {
        let downloader = Downloader::new(engine.workspace.clone(), engine.console.clone());
        Remotes { engine, downloader, pins: Pins::of(pipeline, &engine.workspace), fetched: BTreeMap::new() }
    }

    /// Checks what needs no network.
    pub fn check(&self, remote: &Remote) -> Result<()> {
        let (scheme, resolvers) = (remote.scheme(), self.engine.registry.resolvers());
        if !WEB_SCHEMES.contains(&scheme) && !resolvers.contains_key(scheme) {
            return Err(Error::unknown(
                "kind of address",
                scheme,
                WEB_SCHEMES.iter().chain(resolvers.keys()),
            )
            .at("url"));
        }
        if let Some(sha256) = &remote.sha256 {
            download::parse_sha256(sha256).at("sha256")?;
            if resolvers.contains_key(scheme) {
                return Err(Error::new(format!("`{scheme}://` addresses are pinned by the lock file alone"))
                    .at("sha256"));
            }
        }
        remote.key.as_deref().map(picked_name).transpose().map(drop)
    }

    /// The local place of a remote input.
    pub fn fetch(&mut self, remote: &Remote) -> Result<PathBuf> {
        let request = (remote.url.clone(), remote.sha256.clone(), remote.role);
        if !self.fetched.contains_key(&request) {
            let path = self.resolve(remote)?;
            self.fetched.insert(request.clone(), path);
        }
        let mut path = self.fetched[&request].clone();
        if remote.unpack {
            path = archive::unpacked(&self.downloader, &path)
                .context(format!("cannot unpack `{}`", shown(&remote.url)))?;
        }
        let Some(key) = &remote.key else { return Ok(path) };
        let picked = path.join(picked_name(key)?);
        if picked.exists() {
            return Ok(picked);
        }
        let listing = engine_workspace::Listing::of(&path, None)?;
        Err(Error::unknown("file", key, listing.files.iter().map(|file| &file.name)).at("key"))
    }

    fn resolve(&mut self, remote: &Remote) -> Result<PathBuf> {
        let fetch = |sha256| self.downloader.fetch(&Request { url: &remote.url, headers: &[] }, sha256);
        if let Some(sha256) = &remote.sha256 {
            return Ok(fetch(Some(sha256))?.path);
        }
        let address = shown(&remote.url);
        let pin = self.pins.get(&address)?;
        let resolved = match self.engine.registry.resolvers().get(remote.scheme()) {
            Some(resolver) => resolver.resolve_as(remote.role, &remote.url, pin.as_ref(), &self.downloader),
            None => fetch(pin.as_ref().and_then(|pin| pin["sha256"].as_str()))
                .map(|file| Resolved { path: file.path, pin: json!({"sha256": file.sha256}) }),
        };
        let resolved = resolved
            .map_err(|error| if pin.is_some() { self.pins.advise(&address, error) } else { error })?;
        if pin.as_ref() != Some(&resolved.pin) {
            self.pins.set(&address, resolved.pin)?;
        }
        Ok(resolved.path)
    }
}
