//! Checkpoints on the Hugging Face hub.

mod address;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use engine_core::remote::{Downloaded, Downloader, Request, Resolved, Resolver};
use engine_core::{Error, Result, ResultExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::address::{Address, is_plain};
use crate::checkpoint;

const NONSENSE: &str = "the hub's answer makes no sense";

/// Fetches checkpoints from a hub, and pins each to its commit and to the SHA-256 of its files.
pub struct Hub;

#[derive(Serialize, Deserialize)]
struct Pin {
    commit: String,
    /// The hub tells the SHA-256 of large files. That of a small one is known once it is here.
    sha256: BTreeMap<String, Option<String>>,
}

impl Resolver for Hub {
    fn resolve(&self, address: &str, pin: Option<&Value>, downloader: &Downloader) -> Result<Resolved> {
        let repository = Repository { address: Address::parse(address)?, downloader };
        repository.fetch(pin).context(format!("cannot fetch `{address}`"))
    }
}

struct Repository<'a> {
    address: Address<'a>,
    downloader: &'a Downloader,
}

impl Repository<'_> {
    fn fetch(&self, pin: Option<&Value>) -> Result<Resolved> {
        let mut pin = match pin {
            Some(pin) => Pin::deserialize(pin).context("its entry in the lock file is damaged")?,
            None if settings::is_offline() => {
                self.narrow(self.list_cached().ok_or_else(|| offline("it"))?)?
            }
            None => self.narrow(self.list()?)?,
        };
        let mut files = Vec::new();
        for (name, sha256) in &mut pin.sha256 {
            let file = self.file(&pin.commit, name, sha256.as_deref())?;
            *sha256 = Some(file.sha256);
            files.push((name.as_str(), file.path));
        }
        let path = match (self.address.file, &files[..]) {
            (Some(_), [(_, path)]) => path.clone(),
            _ => {
                self.downloader.folder(&Vec::from_iter(files.iter().map(|(name, path)| (*name, &**path))))?
            }
        };
        Ok(Resolved { path, pin: serde_json::to_value(&pin)? })
    }

    /// Asks which commit the revision is now, and for all files in the address's folder.
    fn list(&self) -> Result<Pin> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        #[derive(Deserialize)]
        struct Entry {
            r#type: String,
            path: String,
            lfs: Option<LargeFile>,
        }
        #[derive(Deserialize)]
        struct LargeFile {
            oid: String,
        }

        let Revision { sha: commit } = self.ask(&format!("revision/{}", self.address.revision))?.remove(0);
        if !is_plain(&commit) {
            return Err(Error::new(format!("{commit:?} is no commit")).context(NONSENSE));
        }
        let pages: Vec<Vec<Entry>> = self.ask(&format!("tree/{commit}{}", self.address.folder()))?;
        let files = pages.into_iter().flatten().filter(|entry| entry.r#type == "file");
        // To those who may not download a gated file, the hub shows stars for its digest.
        let told = |large: LargeFile| Some(large.oid).filter(|oid| !oid.contains('*'));
        Ok(Pin { commit, sha256: files.map(|entry| (entry.path, entry.lfs.and_then(told))).collect() })
    }

    /// The same, as far as Hugging Face's own cache has it.
    fn list_cached(&self) -> Option<Pin> {
        let revision = self.address.revision.replace("%2F", "/");
        let branch = settings::cache_of(self.address.repository)?.join("refs").join(&revision);
        let commit = fs::read_to_string(branch).map_or(revision, |commit| commit.trim().into());
        let folder = self.address.folder();
        let entries = fs::read_dir(self.cached(&commit, folder.trim_start_matches('/'))?).ok()?.flatten();
        let paths = entries.map(|entry| format!("{folder}/{}", entry.file_name().display())[1..].to_owned());
        Some(Pin { commit, sha256: paths.map(|path| (path, None)).collect() })
    }

    /// Keeps the files that the address stands for.
    fn narrow(&self, mut pin: Pin) -> Result<Pin> {
        let names = Vec::from_iter(pin.sha256.keys().map(String::as_str));
        let wanted = match self.address.file {
            Some(file) if names.contains(&file) => vec![file.to_owned()],
            Some(file) => return Err(Error::unknown("file", file, names)),
            None => checkpoint::files_among(
                &Vec::from_iter(names.into_iter().filter(|name| is_plain(name))),
                |name| Ok(self.file(&pin.commit, name, None)?.path),
            )?,
        };
        if wanted.is_empty() {
            return Err(Error::new("it has no config.json, tokenizer.json or model.safetensors"));
        }
        pin.sha256.retain(|name, _| wanted.contains(name));
        Ok(pin)
    }

    /// Online, a file of Hugging Face's own cache is taken only if its digest can be checked.
    fn file(&self, commit: &str, name: &str, sha256: Option<&str>) -> Result<Downloaded> {
        let url = format!("{}/{}/resolve/{commit}/{name}", settings::endpoint(), self.address.repository);
        let adopt =
            || self.downloader.adopt(&url, sha256, &self.cached(commit, name).unwrap_or_default()).ok();
        if settings::is_offline() {
            return adopt().ok_or_else(|| offline(&format!("`{name}`")));
        }
        let download = || request(&url, |request| self.downloader.fetch(request, sha256));
        sha256.and_then(|_| adopt()).map_or_else(download, Ok)
    }

    fn cached(&self, commit: &str, name: &str) -> Option<PathBuf> {
        Some(settings::cache_of(self.address.repository)?.join("snapshots").join(commit).join(name))
    }

    /// Each page of the answer. There is at least one.
    fn ask<T: DeserializeOwned>(&self, question: &str) -> Result<Vec<T>> {
        let url = format!("{}/api/models/{}/{question}", settings::endpoint(), self.address.repository);
        let pages = request(&url, |request| self.downloader.get_pages(request))?;
        pages.iter().map(|page| serde_json::from_slice(page).context(NONSENSE)).collect()
    }
}

fn request<T>(url: &str, send: impl FnOnce(&Request) -> Result<T>) -> Result<T> {
    let authorization = settings::token().map(|token| format!("Bearer {token}"));
    let header = authorization.as_deref().map(|value| ("Authorization", value));
    // The hub does not tell a private model from one that does not exist.
    send(&Request { url, headers: header.as_slice() }).map_err(|error| {
        match ["answered 401", "answered 403", "answered 404"].iter().any(|it| error.message().contains(it)) {
            true => error.hint("check the name; a private or gated model needs HF_TOKEN or `hf auth login`"),
            false => error,
        }
    })
}

fn offline(what: &str) -> Error {
    Error::new(format!("{what} is neither in the workspace nor in Hugging Face's cache"))
        .hint("unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it")
}
