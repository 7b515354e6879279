//! Finding results, and checking that they are what was stored.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::durable::Durability;
use crate::error::if_present;
use crate::listing::Inode;
use crate::{
    Area, Dependencies, Digest, Entry, Error, Listing, Manifest, OrCannot, Result, Workspace, durable, memo,
    tidy,
};

pub(crate) const FILES: &str = "files";
pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const STAMPS: &str = "stamps";
pub(crate) const STRAYS: &str = "strays";

/// What running the step of a key led to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The files that it left.
    pub result: Digest,
    /// Why it failed, if it is a failure that would repeat.
    pub failure: Option<String>,
    /// Whether it stays out of a shared cache: the failure of a nondeterministic step need not repeat for others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_local: bool,
    /// How long it took.
    pub seconds: f64,
    /// The hashes under which it saved states, or looked for some.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub states: Vec<Digest>,
    /// What its step turned out to depend on, if it tells that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Dependencies>,
}

/// A result that was just found sound.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Its identity.
    pub digest: Digest,
    /// The folder of its files.
    pub path: PathBuf,
    /// Its content.
    pub manifest: Manifest,
}

/// The verdict on a result.
#[derive(Debug)]
pub enum Health {
    /// It is what was stored.
    Sound(Stored),
    /// It is not, for this reason.
    Damaged(String),
}

/// How hard to look at a result.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Read the files whose size, inode or times have moved.
    Stamps,
    /// Read everything.
    Content,
}

impl Workspace {
    /// What `key` led to, if it is known.
    pub fn outcome(&self, key: Digest) -> Result<Option<Outcome>> {
        let path = self.path(Area::Keys, key);
        match durable::read_json::<(Digest, Outcome)>(&path)? {
            Some((own, _)) if own != key => Err(Error::Damaged(path)),
            found => Ok(found.map(|(_, outcome)| outcome)),
        }
    }

    /// The folder of a result's files.
    pub fn result_path(&self, digest: Digest) -> PathBuf {
        self.path(Area::Results, digest).join(FILES)
    }

    /// What tells a result's folder from the one that takes its place once it is found damaged.
    pub fn result_inode(&self, digest: Digest) -> Option<u64> {
        Inode::of(&self.result_path(digest).metadata().ok()?).number
    }

    /// Where a file with this content is, if some result has one. The caller must check it.
    pub fn object_path(&self, file: &Entry) -> PathBuf {
        self.root().join("objects").join(format!("{}{}", file.blake3, if file.executable { "x" } else { "" }))
    }

    /// The manifest that was stored with a result.
    pub fn manifest(&self, digest: Digest) -> Result<Manifest> {
        let path = self.path(Area::Results, digest).join(MANIFEST);
        let bytes = fs::read(&path).or_cannot("read", &path)?;
        Manifest::from_bytes(&bytes, digest).ok_or(Error::Damaged(path))
    }

    /// Checks a result against its digest.
    ///
    /// As long as its files have their content, whatever else was done to its folder is undone.
    pub fn check(&self, digest: Digest, depth: Depth) -> Result<Health> {
        let home = self.path(Area::Results, digest);
        let path = home.join(FILES);
        let read = Listing::of_result(&path).and_then(|listing| {
            let digests = match depth {
                // A result's files are read-only, so nobody has them mapped for writing.
                Depth::Stamps => memo::digests(&listing, &home.join(STAMPS), |_| true)?,
                Depth::Content => memo::read_digests(&listing.files.iter().collect::<Vec<_>>())?,
            };
            Ok((Manifest::new(&listing, &digests), listing))
        });
        let Some((found, listing)) = if_present(read)? else {
            return Ok(Health::Damaged("it was deleted".to_owned()));
        };
        let damaged = |why: String| {
            // Damage that left the stamps alone must not pass the next quick check.
            let _ = fs::remove_file(home.join(STAMPS));
            Ok(Health::Damaged(why))
        };
        if found.digest() == digest {
            if depth == Depth::Content && self.manifest(digest).is_err() {
                // The files say what the manifest was. Whoever may not write here can do without it.
                let _ = durable::replace(&home.join(MANIFEST), &[&found.to_bytes()], Durability::Synced);
            }
            if listing.foreign.is_empty() {
                return Ok(Health::Sound(Stored { digest, path, manifest: found }));
            }
        }
        let Ok(manifest) = self.manifest(digest) else {
            return damaged("its manifest is damaged".to_owned());
        };
        tidy::set_strays_aside(&home, &listing, &manifest)?;
        let has_content = |entry: &Entry| {
            found.file(&entry.name).is_some_and(|file| (file.size, file.blake3) == (entry.size, entry.blake3))
        };
        if manifest.files.iter().all(has_content) && tidy::restore(&path, &found, &manifest).is_ok() {
            return Ok(Health::Sound(Stored { digest, path, manifest }));
        }
        damaged(manifest.differences(&found).join(", "))
    }
}
