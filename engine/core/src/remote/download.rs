use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use engine_workspace::{Area, Digest, OrCannot, Workspace, durable};
use sha2::{Digest as _, Sha256};

use super::http::{Request, shown};
use crate::plan::picked_name;
use crate::{Console, Error, Progress, Result, ResultExt};

/// Fetches files over HTTP into the workspace, with progress, the system's certificates and its proxy.
pub struct Downloader {
    workspace: Workspace,
    console: Console,
}

/// A file in the workspace.
pub struct Downloaded {
    /// Where it is.
    pub path: PathBuf,
    /// Its SHA-256, in lower-case hexadecimal.
    pub sha256: String,
}

impl Downloader {
    /// A downloader into `workspace`.
    pub fn new(workspace: Workspace, console: Console) -> Self {
        Downloader { workspace, console }
    }

    /// A short answer, such as that of an API. It is not stored.
    pub fn get(&self, request: &Request) -> Result<Vec<u8>> {
        Ok(request.page(&self.console)?.0)
    }

    /// The same for an answer whose `Link` header leads on to more pages.
    pub fn get_pages(&self, request: &Request) -> Result<Vec<Vec<u8>>> {
        request.pages(&self.console)
    }

    /// Downloads a file. With `sha256` it must match, and a file that is already there needs no network.
    pub fn fetch(&self, request: &Request, sha256: Option<&str>) -> Result<Downloaded> {
        self.obtain(request.url, sha256, |path| self.receive(request, path))
    }

    /// As [`fetch`](Self::fetch), but in place of the network it reads a `local` file, such as another tool's copy.
    pub fn adopt(&self, url: &str, sha256: Option<&str>, local: &Path) -> Result<Downloaded> {
        let copy = |path: &Path| save(File::open(local)?, path, &Console::default().progress("", 0, "bytes"));
        self.obtain(url, sha256, copy)
    }

    /// The file for `url`, from the workspace or else from `write`, which returns the SHA-256 of what it wrote.
    fn obtain(
        &self,
        url: &str,
        sha256: Option<&str>,
        write: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<Downloaded> {
        let expected = sha256.map(parse_sha256).transpose()?;
        let name = file_name(url);
        let entry = |sha256: &str| Digest::of(format!("file {sha256} {name}").as_bytes());
        if let Some(sha256) = expected.clone()
            && let Some(folder) = self.find(entry(&sha256))
        {
            return Ok(Downloaded { path: folder.join(name), sha256 });
        }
        let scratch = self.workspace.scratch()?;
        let sha256 = write(&new_content(scratch.path())?.join(name))?;
        if let Some(expected) = expected.filter(|expected| *expected != sha256) {
            let message = format!("`{}` has the SHA-256 {sha256}, but {expected} was expected", shown(url));
            return Err(Error::new(message).at("sha256"));
        }
        Ok(Downloaded { path: self.keep(entry(&sha256), scratch.path())?.join(name), sha256 })
    }

    /// A folder that holds each of these local files under its name. They are linked where possible.
    pub fn folder(&self, files: &[(&str, &Path)]) -> Result<PathBuf> {
        let mut recipe = Vec::new();
        for (name, path) in files {
            recipe.push(format!("{} {}\n", self.workspace.snapshot(path)?.content, picked_name(name)?));
        }
        recipe.sort();
        self.derive(&recipe.concat(), |folder| {
            files.iter().try_for_each(|(name, from)| {
                let to = folder.join(name);
                let place = || {
                    fs::create_dir_all(to.parent().unwrap_or(folder))?;
                    fs::hard_link(from.canonicalize()?, &to).or_else(|_| fs::copy(from, &to).map(drop))
                };
                Ok(place().or_cannot("copy", from)?)
            })
        })
    }

    pub(super) fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The folder that `fill` makes, kept under a `recipe` that determines its content.
    pub(super) fn derive(&self, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let entry = Digest::of(recipe.as_bytes());
        if let Some(folder) = self.find(entry) {
            return Ok(folder);
        }
        let scratch = self.workspace.scratch()?;
        fill(&new_content(scratch.path())?)?;
        self.keep(entry, scratch.path())
    }

    /// The content of an entry, if it is still what was kept.
    fn find(&self, entry: Digest) -> Option<PathBuf> {
        let home = self.workspace.claim(Area::Downloads, entry);
        let (content, kept) = (home.join("content"), fs::read_to_string(home.join("digest")).ok()?);
        (self.workspace.snapshot(&content).ok()?.content.to_string() == kept).then_some(content)
    }

    fn keep(&self, entry: Digest, scratch: &Path) -> Result<PathBuf> {
        let (staged, home) = (scratch.join("entry"), self.workspace.claim(Area::Downloads, entry));
        let digest = self.workspace.snapshot(&staged.join("content"))?.content;
        fs::write(staged.join("digest"), digest.to_string()).or_cannot("write", &staged)?;
        if fs::rename(&staged, &home).is_err() && self.find(entry).is_none() {
            durable::remove(&home)?;
            fs::rename(&staged, &home).or_cannot("store", &home)?;
        }
        Ok(home.join("content"))
    }

    fn receive(&self, request: &Request, path: &Path) -> Result<String> {
        let (body, length) = request.open(&self.console)?;
        self.console.line(format_args!("downloading {}", shown(request.url)));
        let progress = self.console.progress(file_name(request.url), length.unwrap_or(0), "bytes");
        save(body, path, &progress).context(request.failure())
    }
}

/// Writes all of `reader` to `path`, and returns its SHA-256.
fn save(mut reader: impl Read, path: &Path, progress: &Progress) -> Result<String> {
    let mut file = File::create(path).or_cannot("write", path)?;
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        let length = reader.read(&mut buffer)?;
        if length == 0 {
            return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect());
        }
        hasher.update(&buffer[..length]);
        file.write_all(&buffer[..length]).or_cannot("write", path)?;
        progress.advance(length as u64);
    }
}

fn new_content(scratch: &Path) -> Result<PathBuf> {
    let content = scratch.join("entry").join("content");
    fs::create_dir_all(&content).or_cannot("create", &content)?;
    Ok(content)
}

pub(super) fn parse_sha256(text: &str) -> Result<String> {
    if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(text.to_ascii_lowercase());
    }
    Err(Error::new(format!("expected a SHA-256 of 64 hexadecimal digits, found `{text}`")))
}

fn file_name(url: &str) -> &str {
    let name = url.split(['?', '#']).next().and_then(|path| path.splitn(4, '/').nth(3)?.rsplit('/').next());
    let is_safe =
        |name: &&str| name.len() <= 200 && !name.trim_matches('.').is_empty() && !name.contains(['\\', ':']);
    name.filter(is_safe).unwrap_or("download")
}
