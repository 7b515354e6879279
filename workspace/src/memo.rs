//! File digests, remembered for as long as a file's size, inode and times stay the same.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::path::Path;

use rayon::prelude::*;

use crate::durable::{self, Durability};
use crate::writeback::{is_in_memory, write_back};
use crate::{Area, Digest, Found, Listing, Manifest, Result, Run, Workspace};

/// Opening a file on NFS takes a round trip, so more would slow every cached run down.
const MOST_REFRESHED: usize = 1000;

/// An input file or folder at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Snapshot {
    /// The identity of its content.
    pub content: Digest,
    /// A hash of which of its files may be run, if any may. Copying between systems changes modes, so it is
    /// no part of the content.
    pub run_bits: Option<Digest>,
    /// Whether it is one file.
    pub is_file: bool,
}

impl Workspace {
    /// Identifies an input. It reads only the files that may have changed since it last did.
    pub fn snapshot(&self, path: &Path) -> Result<Snapshot> {
        Ok(self.snapshot_of(path, Listing::of_input(path, self.root())?)?.0)
    }

    /// Identifies the files of `path` that are listed, and gives the listing back.
    pub fn snapshot_of(&self, path: &Path, mut listing: Listing) -> Result<(Snapshot, Listing)> {
        if worth_remembering(&listing) && listing.files.len() <= MOST_REFRESHED {
            listing = listing.refreshed()?;
        }
        let memo = Digest::of(path.as_os_str().as_encoded_bytes());
        let digests = if worth_remembering(&listing) {
            // Without a writable workspace the files are simply read again.
            let _ = self.create();
            if !path.starts_with(self.root()) {
                distrust_files_in_memory(&mut listing);
            }
            digests(&listing, &self.claim(Area::Digests, memo), |files| write_back(files).is_ok())?
        } else {
            read_digests(&Vec::from_iter(&listing.files))?
        };
        let is_file = listing.files.first().is_some_and(|file| file.name.is_empty());
        let mut manifest = Manifest::new(&listing, &digests);
        // Like an empty folder, a broken link is only a name. No folder's ends in a slash.
        manifest.empty_folders.extend(listing.broken_links.iter().map(|name| format!("{name}/")));
        let programs =
            manifest.files.iter_mut().filter_map(|file| take(&mut file.executable).then_some(&file.name));
        let programs: String = programs.flat_map(|name| [name.as_str(), "\0"]).collect();
        let run_bits = (!programs.is_empty()).then(|| Digest::of(programs.as_bytes()));
        let content = if is_file { digests[0] } else { manifest.digest() };
        Ok((Snapshot { content, run_bits, is_file }, listing))
    }
}

impl Run {
    /// Declares what was [claimed](Workspace::claim) so far, so that clean-up keeps it with the run.
    pub fn declare_claims(&self) -> Result<()> {
        let (claimed, uses) = (take(&mut *self.workspace().claimed.lock().unwrap()), self.uses());
        uses.in_batch(|| claimed.into_iter().try_for_each(|(area, name)| uses.declare(area, name)))
    }
}

/// Nothing makes a write through a memory map show in their times, so they are read each time.
fn distrust_files_in_memory(listing: &mut Listing) {
    let mut devices = BTreeMap::new();
    for file in listing.files.iter_mut().filter(|file| file.writable) {
        let is_in_memory = *devices.entry(file.device).or_insert_with(|| is_in_memory(file));
        file.settled &= !is_in_memory;
    }
}

/// Below this, reading the files is as quick as reading a memo. Only Unix tells a change time, without
/// which an edit that restores the modification time would go unseen.
fn worth_remembering(listing: &Listing) -> bool {
    cfg!(unix) && (listing.files.len() > 4 || listing.size() > 16 * 1024)
}

/// The digest of each file, from `memo` where its stamp is there. Brings the memo up to date.
///
/// `secure` is given the files that are about to be read and remembered, and says whether any later write to them will show.
pub(crate) fn digests(
    listing: &Listing,
    memo: &Path,
    secure: impl FnOnce(&[&Found]) -> bool,
) -> Result<Vec<Digest>> {
    if !worth_remembering(listing) {
        return read_digests(&listing.files.iter().collect::<Vec<_>>());
    }
    let bytes = durable::read_checked(memo).ok().flatten().unwrap_or_default();
    let pairs = bytes.as_chunks::<32>().0.chunks_exact(2);
    let mut known: HashMap<Digest, Digest> = pairs.map(|pair| (Digest(pair[0]), Digest(pair[1]))).collect();
    let unknown: Vec<&Found> = listing.files.iter().filter(|file| !known.contains_key(&file.stamp)).collect();
    let settled: Vec<&Found> = unknown.iter().copied().filter(|file| file.settled).collect();
    let has_news = !settled.is_empty() && secure(&settled);
    known.extend(unknown.iter().map(|file| file.stamp).zip(read_digests(&unknown)?));
    let digests: Vec<Digest> = listing.files.iter().map(|file| known[&file.stamp]).collect();
    if has_news {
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
