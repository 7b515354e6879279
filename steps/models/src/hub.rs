//! `hf://ORG/NAME[@REVISION][/FILE]`: checkpoints on the Hugging Face hub.

use std::collections::BTreeMap;
use std::path::PathBuf;

use engine_core::remote::{Downloader, Request, Resolved, Resolver};
use engine_core::{Error, Result, ResultExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::checkpoint;

/// Fetches checkpoints from a hub, and pins each to its commit and to the SHA-256 of its files.
pub struct Hub {
    endpoint: String,
    token: Option<String>,
    /// The file in which `hf auth login` keeps a token.
    login: Option<PathBuf>,
    /// The folder in which Hugging Face's own libraries keep their downloads.
    cache: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Pin {
    commit: String,
    /// The hub tells the SHA-256 of large files. That of a small one is known once it is here.
    sha256: BTreeMap<String, Option<String>>,
}

#[derive(Debug, PartialEq)]
struct Address<'a> {
    repository: &'a str,
    revision: &'a str,
    file: Option<&'a str>,
}

impl<'a> Address<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let path = text.strip_prefix("hf://")?.trim_end_matches('/');
        let (head, file) = match path.match_indices('/').nth(1) {
            Some((end, _)) => (&path[..end], Some(&path[end + 1..])),
            None => (path, None),
        };
        let (repository, revision) = head.split_once('@').unwrap_or((head, "main"));
        let is_sound = repository.contains('/')
            && [repository].into_iter().chain(file).flat_map(|path| path.split('/')).all(is_plain)
            && revision.split("%2F").all(is_plain);
        is_sound.then_some(Self { repository, revision, file })
    }
}

/// Whether a name can stand as it is in a URL and in a path.
fn is_plain(name: &str) -> bool {
    !name.trim_matches('.').is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

impl Hub {
    /// The hub, the token and the cache that Hugging Face's own libraries would use.
    pub fn from_environment() -> Self {
        let tidy = |text: String| Some(text.trim().to_owned()).filter(|it| !it.is_empty());
        let variable = |name| std::env::var(name).ok().and_then(tidy);
        let is_on =
            |name| variable(name).is_some_and(|it| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase()));
        let folder = |name| {
            let path = PathBuf::from(variable(name)?);
            path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest))).or(Some(path))
        };
        let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let home = || folder("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
        let login = || folder("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
        Self {
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .into(),
            token: variable("HF_TOKEN"),
            login: login().filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            cache: folder("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub"))),
        }
    }

    fn request<T>(&self, path: &str, send: impl FnOnce(&Request) -> Result<T>) -> Result<T> {
        let token = self.token.clone().or_else(|| std::fs::read_to_string(self.login.as_ref()?).ok());
        let authorization =
            token.filter(|token| !token.trim().is_empty()).map(|token| format!("Bearer {}", token.trim()));
        let header = authorization.as_deref().map(|value| ("Authorization", value));
        let answer = send(&Request { url: &format!("{}/{path}", self.endpoint), headers: header.as_slice() });
        // The hub does not tell a private model from one that does not exist.
        let is_refusal = |error: &Error| error.message().contains("answered 40");
        answer.map_err(|error| match is_refusal(&error) {
            true => error.hint("check the name; a private or gated model needs HF_TOKEN or `hf auth login`"),
            false => error,
        })
    }

    /// Each page of the answer. There is at least one.
    fn ask<T: DeserializeOwned>(&self, downloader: &Downloader, question: &str) -> Result<Vec<T>> {
        let pages =
            self.request(&format!("api/models/{question}"), |request| downloader.get_pages(request))?;
        pages
            .iter()
            .map(|page| serde_json::from_slice(page).context("the hub's answer makes no sense"))
            .collect()
    }

    /// Asks which commit the revision is now, and which of its files are needed.
    fn look_up(
        &self,
        Address { repository, revision, file }: &Address,
        downloader: &Downloader,
    ) -> Result<Pin> {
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

        let Revision { sha: commit } =
            self.ask(downloader, &format!("{repository}/revision/{revision}"))?.remove(0);
        let folder = file.and_then(|file| file.rfind('/').map(|end| format!("/{}", &file[..end])));
        let pages: Vec<Vec<Entry>> =
            self.ask(downloader, &format!("{repository}/tree/{commit}{}", folder.unwrap_or_default()))?;
        let entries: Vec<Entry> =
            pages.into_iter().flatten().filter(|entry| entry.r#type == "file").collect();
        let names: Vec<&str> = entries.iter().map(|entry| entry.path.as_str()).collect();
        let wanted = match file {
            Some(file) if names.contains(file) => vec![*file],
            Some(file) => return Err(Error::unknown("file", file, names)),
            None => checkpoint::files_among(&names).filter(|name| is_plain(name)).collect(),
        };
        if wanted.is_empty() {
            return Err(Error::new("it has no config.json, tokenizer.json or model.safetensors"));
        }
        let wanted = entries.iter().filter(|entry| wanted.contains(&entry.path.as_str()));
        // To those who may not download a gated file, the hub shows stars for its digest.
        let told = |entry: &Entry| {
            entry.lfs.as_ref().map(|large| large.oid.clone()).filter(|oid| !oid.contains('*'))
        };
        let sha256 = wanted.map(|entry| (entry.path.clone(), told(entry)));
        Ok(Pin { commit, sha256: sha256.collect() })
    }

    fn fetch(&self, address: &Address, pin: Option<&Value>, downloader: &Downloader) -> Result<Resolved> {
        let mut pin = match pin {
            Some(pin) => Pin::deserialize(pin).context("its entry in the lock file is damaged")?,
            None => self.look_up(address, downloader)?,
        };
        let cached = self.cache.as_ref().map(|cache| {
            cache
                .join(format!("models--{}", address.repository.replace('/', "--")))
                .join("snapshots")
                .join(&pin.commit)
        });
        let mut files = Vec::new();
        for (name, sha256) in &mut pin.sha256 {
            let path = format!("{}/resolve/{}/{name}", address.repository, pin.commit);
            let file = self.request(&path, |request| match (sha256.as_deref(), &cached) {
                (Some(sha256), Some(cached)) => {
                    downloader.fetch_or_adopt(request, sha256, &cached.join(name))
                }
                (sha256, _) => downloader.fetch(request, sha256),
            })?;
            *sha256 = Some(file.sha256);
            files.push((name.as_str(), file.path));
        }
        let path = match (address.file, &files[..]) {
            (Some(_), [(_, path)]) => path.clone(),
            _ => downloader
                .folder(&files.iter().map(|(name, path)| (*name, path.as_path())).collect::<Vec<_>>())?,
        };
        Ok(Resolved { path, pin: serde_json::to_value(&pin)? })
    }
}

impl Resolver for Hub {
    fn resolve(&self, address: &str, pin: Option<&Value>, downloader: &Downloader) -> Result<Resolved> {
        let parsed = Address::parse(address).ok_or_else(|| {
            Error::new(format!("`{address}` names no model"))
                .hint("write hf://ORG/NAME or hf://ORG/NAME@REVISION")
        })?;
        self.fetch(&parsed, pin, downloader).context(format!("cannot fetch `{address}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_repository_and_perhaps_a_revision_and_a_file() {
        let parts = |text| Address::parse(text).map(|it| (it.repository, it.revision, it.file));
        assert_eq!(parts("hf://timm/resnet18.a1_in1k/"), Some(("timm/resnet18.a1_in1k", "main", None)));
        assert_eq!(parts("hf://a/b@refs%2Fpr%2F1"), Some(("a/b", "refs%2Fpr%2F1", None)));
        assert_eq!(parts("hf://a/b@v1/c/tokenizer.json"), Some(("a/b", "v1", Some("c/tokenizer.json"))));
        for wrong in
            ["hf://", "hf://gpt2", "hf://a/b@", "hf://a/../b", "hf://a/b?c", "hf://a@b/c", "hf://a//b"]
        {
            assert_eq!(parts(wrong), None, "{wrong}");
        }
    }
}
