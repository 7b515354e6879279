//! File digests, remembered for as long as a file's size, inode and times stay the same.

use std::collections::HashMap;
use std::path::Path;

use rayon::prelude::*;

use crate::durable::{self, Durability};
use crate::{Area, Digest, Found, Listing, Manifest, Result, Workspace};

/// Opening a file on NFS takes a round trip, so more would slow every cached run down.
const MOST_REFRESHED: usize = 1000;

/// An input file or folder at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Snapshot {
    /// The identity of its content.
    pub content: Digest,
    /// Changes with any write, even one that is undone.
    pub stamp: Digest,
    /// Whether it is one file.
    pub is_file: bool,
}

impl Workspace {
    /// Identifies an input. It reads only the files that may have changed since it last did.
    pub fn snapshot(&self, path: &Path) -> Result<Snapshot> {
        let mut listing = Listing::of(path, Some(self.root()))?;
        if worth_remembering(&listing) && listing.files.len() <= MOST_REFRESHED {
            listing = listing.refreshed()?;
        }
        // Copying between systems changes modes, and must not change an input.
        listing.files.iter_mut().for_each(|file| file.executable = false);
        let memo = self.claim(Area::Digests, Digest::of(path.as_os_str().as_encoded_bytes()));
        if worth_remembering(&listing) {
            // Without a writable workspace the files are simply read again.
            let _ = self.create();
        }
        let digests = digests(&listing, &memo)?;
        let is_file = listing.files.first().is_some_and(|file| file.name.is_empty());
        let content = if is_file { digests[0] } else { Manifest::new(&listing, &digests).digest() };
        Ok(Snapshot { content, stamp: listing.stamp(), is_file })
    }
}

/// Below this, reading the files is as quick as reading a memo. Only Unix tells a change time, without
/// which an edit that restores the modification time would go unseen.
fn worth_remembering(listing: &Listing) -> bool {
    cfg!(unix) && (listing.files.len() > 4 || listing.size() > 16 * 1024)
}

/// The digest of each file, from `memo` where its stamp is there. Brings the memo up to date.
pub(crate) fn digests(listing: &Listing, memo: &Path) -> Result<Vec<Digest>> {
    if !worth_remembering(listing) {
        return read_digests(&listing.files.iter().collect::<Vec<_>>());
    }
    let bytes = durable::read_checked(memo).ok().flatten().unwrap_or_default();
    let pairs = bytes.as_chunks::<32>().0.chunks_exact(2);
    let mut known: HashMap<Digest, Digest> = pairs.map(|pair| (Digest(pair[0]), Digest(pair[1]))).collect();
    let unknown: Vec<&Found> = listing.files.iter().filter(|file| !known.contains_key(&file.stamp)).collect();
    known.extend(unknown.iter().map(|file| file.stamp).zip(read_digests(&unknown)?));
    let digests: Vec<Digest> = listing.files.iter().map(|file| known[&file.stamp]).collect();
    if unknown.iter().any(|file| file.settled) {
        let is_fresh =
            |file: &Found| !file.settled && unknown.binary_search_by(|it| it.name.cmp(&file.name)).is_ok();
        write(memo, listing.files.iter().zip(&digests).filter(|(file, _)| !is_fresh(file)));
    }
    Ok(digests)
}

/// Remembers every file's digest, for a caller who knows that a later write would change its stamp.
pub(crate) fn remember(listing: &Listing, digests: &[Digest], memo: &Path) {
    if worth_remembering(listing) {
        write(memo, listing.files.iter().zip(digests));
    }
}

fn write<'a>(memo: &Path, pairs: impl Iterator<Item = (&'a Found, &'a Digest)>) {
    let bytes: Vec<u8> = pairs.flat_map(|(file, digest)| [file.stamp.0, digest.0]).flatten().collect();
    // A memo only saves time.
    let _ = durable::write_checked(memo, &bytes, Durability::Lazy);
}

/// Reads the files whole.
pub(crate) fn read_digests(files: &[&Found]) -> Result<Vec<Digest>> {
    let is_much = files.len() > 100 || files.iter().map(|file| file.size).sum::<u64>() > 4 << 20;
    let read = |file: &&Found| Digest::of_file_sized(&file.path, file.size);
    if is_much { files.par_iter().map(read).collect() } else { files.iter().map(read).collect() }
}
