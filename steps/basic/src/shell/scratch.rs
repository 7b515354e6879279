//! The folder that a program runs in. Nothing in it depends on where an input came from.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use engine_core::{Context, Error, Input, Result};
use engine_workspace::{Found, Listing, OrCannot};

pub(super) struct Scratch<'a> {
    context: &'a Context,
    folder: PathBuf,
    /// The source of each name in the folder.
    sources: BTreeMap<String, PathBuf>,
    /// The copies of results, as they were.
    results: Vec<(Input, PathBuf, Listing)>,
    /// The files that may be scripts.
    pub scripts: Vec<PathBuf>,
}

impl<'a> Scratch<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let folder = context.scratch()?.join("work");
        fs::create_dir(&folder).or_cannot("create", &folder)?;
        Ok(Scratch { context, folder, sources: BTreeMap::new(), results: Vec::new(), scripts: Vec::new() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Adds an entry of `inputs` under its name, to which a file's extension is added.
    pub fn add_input(&mut self, name: &str, input: &Input) -> Result<PathBuf> {
        let source = input.path()?;
        let extension = if source.is_file() { engine_core::extension(source) } else { String::new() };
        let has_it = extension.is_empty() || name.to_lowercase().ends_with(&format!(".{extension}"));
        self.add_named(&if has_it { name.to_owned() } else { format!("{name}.{extension}") }, input)
    }

    /// Adds a script that is run directly.
    pub fn add_program(&mut self, name: &str, input: &Input) -> Result<PathBuf> {
        let path = self.add_named(name, input)?;
        set_mode(&path, 0o755).or_cannot("write", &path)?;
        Ok(path)
    }

    /// Adds a file or folder under exactly this name.
    pub fn add_named(&mut self, name: &str, input: &Input) -> Result<PathBuf> {
        let (source, target) = (input.path()?, self.folder.join(name));
        if self.sources.insert(name.to_owned(), source.to_owned()).as_deref() == Some(source) {
            return Ok(target);
        }
        let listing = self.context.list(source)?;
        if let Some(link) = listing.broken_links.first() {
            let link = source.join(link);
            return Err(input.blame(Error::new(format!("`{}` is a link that leads nowhere", link.display()))));
        }

        let folders = listing
            .empty_folders
            .iter()
            .map(|name| target.join(name))
            .chain(source.is_dir().then(|| target.clone()));
        for folder in folders {
            fs::create_dir_all(&folder).or_cannot("create", &folder)?;
        }
        for file in &listing.files {
            let to = if file.name.is_empty() { target.clone() } else { target.join(&file.name) };
            if to.symlink_metadata().is_ok() {
                return Err(input.blame(
                    Error::new(format!("two files would be `{name}` in the scratch folder"))
                        .hint("rename one"),
                ));
            }
            place(file, &to, input.is_reference()).or_cannot("copy", &file.path)?;
            if file.executable || file.name.is_empty() || engine_core::extension(&to).ends_with("sh") {
                self.scripts.push(to);
            }
        }
        if input.is_reference() {
            self.results.push((input.clone(), target.clone(), self.context.list(&target)?));
        }
        Ok(target)
    }

    /// Fails if the program wrote to a result that it was given.
    pub fn check_unaltered(&self) -> Result<()> {
        // The change time does not count, since a new link to a file moves it too.
        let traces = |listing: &Listing| -> Vec<_> {
            listing.files.iter().map(|file| (file.name.clone(), file.size, file.modified)).collect()
        };
        let is_altered = |path: &Path, before: &Listing| {
            !self.context.list(path).is_ok_and(|now| traces(&now) == traces(before))
        };
        let Some((input, ..)) = self.results.iter().find(|(_, path, before)| is_altered(path, before)) else {
            return Ok(());
        };
        let error =
            Error::new(format!("the program altered the result of `{input}`; the stored one is intact"));
        Err(input.blame(error.hint("write only into ENGINE_OUTPUT")))
    }
}

/// Copies, since a program could write through a link. Where the file system can clone, that is instant.
fn place(file: &Found, to: &Path, is_read_only: bool) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(&file.path, to)?;
    // Of the source's mode only the run bit counts, so no more of it may show.
    set_mode(to, (if is_read_only { 0o444 } else { 0o644 }) | if file.executable { 0o111 } else { 0 })?;
    // One fixed time hides the source's, and makes any write show.
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    File::options().read(true).write(cfg!(windows)).open(to)?.set_modified(time)
}

#[cfg(unix)]
fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
fn set_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}
