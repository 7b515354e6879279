//! The distributions that an installer has put into a folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use engine_workspace::Digest;

use crate::dependencies::{CONTENT, Scene};

pub(super) struct Package {
    /// In lower case and with `_`, as in a wheel's name.
    pub name: String,
    version: String,
    /// Its `.dist-info` or `.egg-info`.
    metadata: PathBuf,
}

/// Whether installers manage this folder. The metadata in another may be that of a project under development.
pub(in crate::dependencies) fn is_site(folder: &Path) -> bool {
    folder.ends_with("site-packages") || folder.ends_with("dist-packages")
}

pub(super) fn normalized(name: &str) -> String {
    name.to_lowercase().replace(['-', '.'], "_")
}

/// The packages in `folder`, as the names of their metadata tell.
pub(super) fn packages_in(scene: &Scene, folder: &Path) -> Vec<Package> {
    let package = |entry: &String| {
        let stem = entry
            .strip_suffix(".dist-info")
            .or(entry.strip_suffix(".egg-info").filter(|_| is_site(folder)))?;
        let (name, version) = stem.split_once('-')?;
        Some(Package { name: normalized(name), version: version.to_owned(), metadata: folder.join(entry) })
    };
    scene.observer.names(folder).iter().filter_map(package).collect()
}

impl Package {
    /// Its version. One that was installed from a folder or a repository keeps its version through edits, so
    /// the installer's digests of its files count too.
    pub fn identity(&self, scene: &Scene) -> String {
        scene.observer.note(&self.metadata.join("RECORD"));
        let is_direct =
            self.metadata.join("direct_url.json").exists() && self.read("INSTALLER").trim() != "conda";
        if !is_direct {
            return self.version.clone();
        }
        let record = self.read("RECORD");
        // The others hold the place of the environment, or of the source.
        let is_portable = |line: &&str| {
            !line.starts_with("..")
                && ![".dist-info/", ".pyc,", ".pth,", "editable"].iter().any(|it| line.contains(it))
        };
        let files: String = record.lines().filter(is_portable).collect::<BTreeSet<_>>().into_iter().collect();
        format!("{} with {CONTENT}{}", self.version, Digest::of(files.as_bytes()))
    }

    /// Those of `files` that it installed. They are paths in its folder, with `/`.
    pub fn owned<'f>(&self, files: &'f BTreeSet<String>) -> Vec<&'f String> {
        let record = self.read("RECORD");
        if !record.is_empty() {
            let names = record.lines().filter_map(|line| line.rsplitn(3, ',').last());
            return names.filter_map(|name| files.get(name.trim_matches('"'))).collect();
        }
        // The packages of a Linux distribution name only their top-level modules.
        let modules = self.read("top_level.txt");
        files.iter().filter(|file| modules.lines().any(|module| module == super::top_level(file))).collect()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.metadata.join(name)).unwrap_or_default()
    }
}
