use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::{Digest, Listing};

/// The content of a folder. Its digest is the folder's identity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Sorted by name.
    pub files: Vec<Entry>,
    /// Sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_folders: Vec<String>,
}

/// A file in a [`Manifest`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Its path inside the folder, with `/`.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// The digest of its content.
    pub blake3: Digest,
    /// Whether it is a program.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
}

impl Manifest {
    pub(crate) fn new(listing: &Listing, digests: &[Digest]) -> Self {
        let entries = listing.files.iter().zip(digests).map(|(file, &blake3)| Entry {
            name: file.name.clone(),
            size: file.size,
            blake3,
            executable: file.executable,
        });
        Manifest { files: entries.collect(), empty_folders: listing.empty_folders.clone() }
    }

    /// Reads a manifest from elsewhere. It must have this `digest`, and name nothing outside its folder.
    pub fn from_bytes(bytes: &[u8], digest: Digest) -> Option<Self> {
        let manifest: Manifest = serde_json::from_slice(bytes).ok()?;
        let mut names = manifest.files.iter().map(|file| &file.name).chain(&manifest.empty_folders);
        let is_sound = Digest::of(bytes) == digest
            && manifest.digest() == digest
            && manifest.files.is_sorted_by(|a, b| a.name < b.name)
            && names.all(|name| name.split('/').all(is_plain_name));
        is_sound.then_some(manifest)
    }

    /// The length of all files together.
    pub fn size(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.size))
    }

    /// What is stored, and hashed into its digest.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest is plain data")
    }

    /// The folder's identity.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.to_bytes())
    }

    /// The file of this name.
    pub fn file(&self, name: &str) -> Option<&Entry> {
        self.files
            .binary_search_by(|entry| entry.name.as_str().cmp(name))
            .ok()
            .map(|index| &self.files[index])
    }

    /// The manifest of the folder of this name.
    pub fn folder(&self, name: &str) -> Option<Manifest> {
        let inside = |path: &str| Some(path.strip_prefix(name)?.strip_prefix('/')?.to_owned());
        let files =
            self.files.iter().filter_map(|entry| Some(Entry { name: inside(&entry.name)?, ..entry.clone() }));
        let empty_folders = self.empty_folders.iter().filter_map(|path| inside(path)).collect();
        let folder = Manifest { files: files.collect(), empty_folders };
        (folder != Manifest::default() || self.empty_folders.iter().any(|path| path == name))
            .then_some(folder)
    }

    /// How `found` differs from this, file by file.
    pub fn differences(&self, found: &Manifest) -> Vec<String> {
        let lost = self.files.iter().filter_map(|entry| match found.file(&entry.name) {
            None => Some(format!("`{}` is missing", entry.name)),
            Some(other) => (other != entry).then(|| format!("`{}` differs", entry.name)),
        });
        let added = found.files.iter().filter(|entry| self.file(&entry.name).is_none());
        let mut differences: Vec<_> =
            lost.chain(added.map(|entry| format!("`{}` is new", entry.name))).collect();
        if differences.is_empty() && self != found {
            differences.push("an empty folder came or went".to_owned());
        }
        differences
    }
}

/// Whether this system takes `name` for one entry of a folder.
fn is_plain_name(name: &str) -> bool {
    let is_special =
        name.contains('\0') || cfg!(windows) && (name.contains(':') || name.ends_with(['.', ' ']));
    !is_special && Path::new(name).components().eq([Component::Normal(name.as_ref())])
}
