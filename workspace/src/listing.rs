use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Digest, Error, OrCannot, Result};

/// The files under a folder, or one file, without their content. Symbolic links are followed.
#[derive(Debug, Default)]
pub struct Listing {
    /// Sorted by name.
    pub files: Vec<Found>,
    /// Sorted.
    pub empty_folders: Vec<String>,
    /// In a result: links to anything but a file, pipes and the like. No step stored those.
    pub(crate) foreign: Vec<PathBuf>,
}

/// A file in a [`Listing`].
#[derive(Debug)]
pub struct Found {
    /// Where it is.
    pub path: PathBuf,
    /// Its path below the root, with `/`. Empty if it is the root.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    pub(crate) executable: bool,
    /// Its modification time, from the Unix epoch.
    pub modified: Duration,
    /// A hash of its name, size, inode and times, which any write changes.
    pub(crate) stamp: Digest,
    /// Whether it last changed so long ago that another write would get a later time.
    pub(crate) settled: bool,
}

impl Listing {
    /// Lists `root`, leaving out the folder `skipped` wherever it lies inside.
    pub fn of(root: &Path, skipped: Option<&Path>) -> Result<Self> {
        Self::walk(root, skipped, false)
    }

    /// Lists a result. It enters no linked folder, since what lies there is someone else's.
    pub(crate) fn of_result(root: &Path) -> Result<Self> {
        Self::walk(root, None, true)
    }

    fn walk(root: &Path, skipped: Option<&Path>, is_result: bool) -> Result<Self> {
        let now = SystemTime::now();
        let mut listing = Listing::default();
        let mut pending = vec![(root.to_owned(), String::new(), fs::metadata(root).or_cannot("read", root)?)];
        while let Some((path, name, metadata)) = pending.pop() {
            if metadata.is_file() {
                listing.files.push(Found::new(path, name, &metadata, now));
                continue;
            }
            if !metadata.is_dir() {
                return Err(Error::Refused(format!("`{}` is neither a file nor a folder", path.display())));
            }
            if skipped.is_some_and(|skipped| same_folder(skipped, &path)) {
                continue;
            }
            let before = pending.len();
            for entry in fs::read_dir(&path).or_cannot("list", &path)? {
                let entry = entry.or_cannot("list", &path)?;
                let inner = entry.path();
                let kind = entry.file_type().or_cannot("read", &inner)?;
                if is_result && !kind.is_dir() && !kind.is_file() && !inner.is_file() {
                    listing.foreign.push(inner);
                    continue;
                }
                let metadata = if kind.is_symlink() { fs::metadata(&inner) } else { entry.metadata() }
                    .or_cannot("read", &inner)?;
                let last = entry.file_name().into_string().unwrap_or_else(|raw| format!("{raw:?}"));
                pending.push((
                    inner,
                    if name.is_empty() { last } else { format!("{name}/{last}") },
                    metadata,
                ));
            }
            if pending.len() == before && !name.is_empty() {
                listing.empty_folders.push(name);
            }
        }
        listing.files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        listing.empty_folders.sort_unstable();
        Ok(listing)
    }

    /// Looks at each file again once it is open. Only then does NFS show an edit that another host just made.
    pub(crate) fn refreshed(mut self) -> Result<Self> {
        let now = SystemTime::now();
        let refresh = |Found { path, name, .. }| {
            let metadata = fs::File::open(&path).and_then(|file| file.metadata()).or_cannot("read", &path)?;
            Ok(Found::new(path, name, &metadata, now))
        };
        self.files = self.files.into_iter().map(refresh).collect::<Result<_>>()?;
        Ok(self)
    }

    /// The length of all files together.
    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// A hash that changes when a file is written, touched, added or removed.
    pub fn stamp(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for file in &self.files {
            hasher.update(file.stamp.as_bytes());
        }
        hasher.finalize().into()
    }
}

fn same_folder(a: &Path, b: &Path) -> bool {
    a.file_name() == b.file_name() && a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

impl Found {
    fn new(path: PathBuf, name: String, metadata: &Metadata, now: SystemTime) -> Self {
        let modified = since_epoch(metadata.modified().unwrap_or(now));
        let inode = Inode::of(metadata);
        let changed = inode.changed.unwrap_or(modified);
        let mut stamp = Vec::with_capacity(48 + name.len());
        stamp.extend([metadata.len(), inode.number.unwrap_or(0)].map(u64::to_le_bytes).as_flattened());
        stamp.extend([modified, changed].map(|time| time.as_nanos().to_le_bytes()).as_flattened());
        stamp.extend(name.as_bytes());
        // Whole seconds betray a file system with a coarse clock; others tick at least every 16 ms.
        let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2500 } else { 50 });
        let settled = changed + tick < since_epoch(now);
        Found {
            path,
            name,
            size: metadata.len(),
            executable: inode.executable,
            modified,
            stamp: Digest::of(&stamp),
            settled,
        }
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// What only Unix tells about a file.
#[derive(Default)]
pub(crate) struct Inode {
    pub number: Option<u64>,
    pub links: Option<u64>,
    changed: Option<Duration>,
    pub executable: bool,
}

impl Inode {
    #[cfg(unix)]
    pub fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Inode {
            number: Some(metadata.ino()),
            links: Some(metadata.nlink()),
            changed: Some(Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)),
            executable: metadata.mode() & 0o100 != 0,
        }
    }

    #[cfg(not(unix))]
    pub fn of(_: &Metadata) -> Self {
        Inode::default()
    }
}
