//! Checkpoints on the Hugging Face hub.

mod address;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use engine_core::remote::{Downloaded, Downloader, Request, Resolved, Resolver};
use engine_core::{Error, Kind, Result, ResultExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::address::{Address, is_plain};
use crate::checkpoint::{self, CONFIG, Description, Trainable};

const CHAT_TEMPLATES: &str = engine_data::HuggingFaceTokenizer::CHAT_TEMPLATES;
const NONSENSE: &str = "the hub's answer makes no sense";

/// Fetches checkpoints from a hub, and pins each to its commit and to the SHA-256 of its files.
pub struct Hub;

#[derive(Serialize, Deserialize)]
struct Pin {
    commit: String,
    /// The hub tells the SHA-256 of large files. That of a small one is known once it is here.
    sha256: Files,
    /// Pins of version 0.2 have no other file of a tokenizer than tokenizer.json.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    all_settings: bool,
}

type Files = BTreeMap<String, Option<String>>;

impl Resolver for Hub {
    fn resolve(&self, address: &str, pin: Option<&Value>, downloader: &Downloader) -> Result<Resolved> {
        self.resolve_as("", address, pin, downloader)
    }

    fn resolve_as(
        &self,
        role: &str,
        address: &str,
        pin: Option<&Value>,
        downloader: &Downloader,
    ) -> Result<Resolved> {
        let repository = Repository { address: Address::parse(address)?, downloader };
        // A user's own program may well read a model that the engine cannot.
        let is_trained = role == Trainable::ROLE;
        let is_checkpoint = (role == checkpoint::ROLE || is_trained) && repository.address.file.is_none();
        repository.fetch(pin, is_checkpoint, is_trained).context(format!("cannot fetch `{address}`"))
    }
}

struct Repository<'a> {
    address: Address<'a>,
    downloader: &'a Downloader,
}

impl Repository<'_> {
    fn fetch(&self, pinned: Option<&Value>, is_checkpoint: bool, is_trained: bool) -> Result<Resolved> {
        let mut pin = match pinned {
            Some(pin) => Pin::deserialize(pin).context("its entry in the lock file is damaged")?,
            None => {
                let commit = self.commit()?;
                Pin { sha256: self.wanted(&commit)?, commit, all_settings: self.address.file.is_none() }
            }
        };
        if is_checkpoint && pinned.is_none() {
            let settings =
                checkpoint::settings_among(&names(&pin.sha256)).into_iter().map(str::to_owned).collect();
            let files = self.files(&mut pin, settings)?;
            let folder = self.folder(&files)?;
            match checkpoint::traced::why_traced(&folder).filter(|_| is_trained) {
                Some(_) => drop(checkpoint::traced::inputs(&folder)?),
                None => drop(Description::read(&folder)?),
            }
        } else if is_checkpoint && !pin.all_settings && self.has_vocabulary(&pin)? {
            let all =
                self.wanted(&pin.commit).context("the lock file lacks the settings of its tokenizer")?;
            (pin.sha256, pin.all_settings) = (all.into_iter().chain(pin.sha256).collect(), true);
        }
        let all = pin.sha256.keys().cloned().collect();
        let files = self.files(&mut pin, all)?;
        let path = match (self.address.file, &files[..]) {
            (Some(_), [(_, path)]) => path.clone(),
            _ => self.folder(&files)?,
        };
        Ok(Resolved { path, pin: serde_json::to_value(&pin)? })
    }

    /// Fetches these files, and notes their digests in `pin`.
    fn files(&self, pin: &mut Pin, names: Vec<String>) -> Result<Vec<(String, PathBuf)>> {
        let fetch = |name: String| {
            let file = self.file(&pin.commit, &name, pin.sha256[&name].as_deref())?;
            pin.sha256.insert(name.clone(), Some(file.sha256));
            Ok((name, file.path))
        };
        names.into_iter().map(fetch).collect()
    }

    fn folder(&self, files: &[(String, PathBuf)]) -> Result<PathBuf> {
        self.downloader.folder(&Vec::from_iter(files.iter().map(|(name, path)| (&**name, &**path))))
    }

    fn has_vocabulary(&self, pin: &Pin) -> Result<bool> {
        let Some(sha256) = pin.sha256.get(CONFIG) else { return Ok(false) };
        let config = checkpoint::read_json(&self.file(&pin.commit, CONFIG, sha256.as_deref())?.path)?;
        Ok(config.get("vocab_size").is_some())
    }

    /// The commit that the revision is now. Offline, Hugging Face's own cache tells.
    fn commit(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }

        if settings::is_offline() {
            let revision = self.address.revision.replace("%2F", "/");
            let branch =
                settings::cache_of(self.address.repository).map(|it| it.join("refs").join(&revision));
            return Ok(branch
                .and_then(|it| fs::read_to_string(it).ok())
                .map_or(revision, |it| it.trim().into()));
        }
        let Revision { sha: commit } = self.ask(&format!("revision/{}", self.address.revision))?.remove(0);
        if !is_plain(&commit) {
            return Err(Error::new(format!("{commit:?} is no commit")).context(NONSENSE));
        }
        Ok(commit)
    }

    /// What lies in a folder, which has a slash before it or is empty, with any SHA-256 that is told.
    fn list(&self, commit: &str, folder: &str) -> Result<Files> {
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

        if settings::is_offline() {
            let entries =
                self.cached(commit, folder.trim_start_matches('/')).and_then(|it| it.read_dir().ok());
            let path =
                |entry: fs::DirEntry| format!("{folder}/{}", entry.file_name().display())[1..].to_owned();
            return Ok(entries
                .ok_or_else(|| offline("it"))?
                .flatten()
                .map(|entry| (path(entry), None))
                .collect());
        }
        let pages: Vec<Vec<Entry>> = self.ask(&format!("tree/{commit}{folder}"))?;
        let entries =
            pages.into_iter().flatten().filter(|it| it.r#type == "file" || it.path == CHAT_TEMPLATES);
        // To those who may not download a gated file, the hub shows stars for its digest.
        let told = |large: LargeFile| Some(large.oid).filter(|oid| !oid.contains('*'));
        Ok(entries.map(|entry| (entry.path, entry.lfs.and_then(told))).collect())
    }

    /// The files that the address stands for.
    fn wanted(&self, commit: &str) -> Result<Files> {
        let mut files = self.list(commit, &self.address.folder())?;
        if files.remove(CHAT_TEMPLATES).is_some() && self.address.file.is_none() {
            files.extend(self.list(commit, &format!("/{CHAT_TEMPLATES}"))?);
        }
        let mut names = names(&files);
        let wanted = match self.address.file {
            Some(file) if names.contains(&file) => vec![file.to_owned()],
            Some(file) => return Err(Error::unknown("file", file, names)),
            None => {
                names.retain(|name| name.split('/').all(is_plain));
                let weights =
                    checkpoint::weights_among(&names, |name| Ok(self.file(commit, name, None)?.path))?;
                let mut wanted = checkpoint::settings_among(&names);
                // Its own code, which runs only if a pipeline trusts it.
                let code = Vec::from_iter(names.iter().copied().filter(|name| name.ends_with(".py")));
                if !code.is_empty() && wanted.contains(&CONFIG) {
                    let config = checkpoint::read_json(&self.file(commit, CONFIG, None)?.path)?;
                    wanted.extend(code.into_iter().filter(|_| config.get("auto_map").is_some()));
                }
                wanted.into_iter().map(Into::into).chain(weights).collect()
            }
        };
        if wanted.is_empty() {
            return Err(Error::new("it has no config.json, tokenizer.json or model.safetensors"));
        }
        files.retain(|name, _| wanted.contains(name));
        Ok(files)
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

fn names(files: &Files) -> Vec<&str> {
    files.keys().map(String::as_str).collect()
}

fn request<T>(url: &str, send: impl FnOnce(&Request) -> Result<T>) -> Result<T> {
    let authorization = settings::token().map(|token| format!("Bearer {token}"));
    let header = authorization.as_deref().map(|value| ("Authorization", value));
    // The hub does not tell a private model from one that does not exist.
    send(&Request { url, headers: header.as_slice() }).map_err(|error| {
        match ["answered 401", "answered 403", "answered 404"].iter().any(|it| error.message().contains(it)) {
            true => error.hint("check the name; a private or gated model needs HF_TOKEN or `hf auth login`"),
            false if error.message().contains("answered 429") && authorization.is_none() => {
                error.hint("the hub allows more requests with HF_TOKEN or after `hf auth login`")
            }
            false => error,
        }
    })
}

fn offline(what: &str) -> Error {
    Error::new(format!("{what} is neither in the workspace nor in Hugging Face's cache"))
        .hint("unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it")
}
