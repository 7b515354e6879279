use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Digest, Error, OrCannot, Result, is_clutter};

/// The files under a folder, or one file, without their content. Symbolic links are followed.
#[derive(Debug, Default)]
pub struct Listing {
    /// Sorted by name.
    pub files: Vec<Found>,
    /// Sorted.
    pub empty_folders: Vec<String>,
    /// In an input: the names of links that lead nowhere, sorted. Its step decides whether that is a fault.
    pub broken_links: Vec<String>,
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
    /// Whether its owner may run it.
    pub executable: bool,
    /// Its modification time, from the Unix epoch.
    pub modified: Duration,
    /// A hash of its name, size, inode and times, which any write changes.
    pub(crate) stamp: Digest,
    /// Whether it last changed so long ago that another write would get a later time.
    pub(crate) settled: bool,
    pub(crate) writable: bool,
    pub(crate) device: Option<u64>,
    inode: Option<u64>,
    /// Whether all its times are the same. `touch` leaves it so, and a write leaves the access time behind.
    touched: bool,
}

/// What a walk does with the things that are not plain files and folders.
#[derive(Clone, Copy, PartialEq)]
enum Oddities {
    /// It follows links, and refuses the rest.
    Refused,
    /// It also notes links that lead nowhere.
    RefusedUnlessBroken,
    /// It notes all but links to files as foreign.
    Noted,
    /// It follows links that lead somewhere new, and passes over the rest and what it may not enter.
    Ignored,
}

impl Listing {
    /// Lists `root`, leaving out the folder `skipped` wherever it lies inside.
    pub fn of(root: &Path, skipped: Option<&Path>) -> Result<Self> {
        Self::walk(root, skipped, Oddities::Refused, &|_| true)
    }

    /// Lists an input. Neither [clutter](is_clutter) nor the `workspace` is part of it.
    pub fn of_input(root: &Path, workspace: &Path) -> Result<Self> {
        Self::walk(root, Some(workspace), Oddities::RefusedUnlessBroken, &|path| !is_clutter_at(path))
    }

    /// Like [`of_input`](Self::of_input), for a place that nobody has tidied: it lists what a program could read
    /// there, of the files and folders that are `wanted`.
    pub fn of_readable(root: &Path, workspace: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<Self> {
        Self::walk(root, Some(workspace), Oddities::Ignored, &|path| !is_clutter_at(path) && wanted(path))
    }

    /// Lists a result. It enters no linked folder, since what lies there is someone else's.
    pub(crate) fn of_result(root: &Path) -> Result<Self> {
        Self::walk(root, None, Oddities::Noted, &|_| true)
    }

    fn walk(
        root: &Path,
        skipped: Option<&Path>,
        oddities: Oddities,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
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
            let entries = match fs::read_dir(&path) {
                Err(error)
                    if oddities == Oddities::Ignored && error.kind() == ErrorKind::PermissionDenied =>
                {
                    continue;
                }
                entries => entries.or_cannot("list", &path)?,
            };
            for entry in entries {
                let entry = entry.or_cannot("list", &path)?;
                let inner = entry.path();
                let kind = entry.file_type().or_cannot("read", &inner)?;
                let is_odd = !kind.is_dir() && !kind.is_file() && !inner.is_file();
                if !wanted(&inner) || is_odd && oddities == Oddities::Ignored && !leads_on(&inner) {
                    continue;
                } else if is_odd && oddities == Oddities::Noted {
                    listing.foreign.push(inner);
                    continue;
                }
                let last = entry.file_name().into_string().unwrap_or_else(|raw| format!("{raw:?}"));
                let name = if name.is_empty() { last } else { format!("{name}/{last}") };
                let metadata = if kind.is_symlink() { fs::metadata(&inner) } else { entry.metadata() };
                let is_broken =
                    kind.is_symlink() && metadata.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound);
                if is_broken && oddities == Oddities::RefusedUnlessBroken {
                    listing.broken_links.push(name);
                } else {
                    let metadata = metadata.or_cannot("read", &inner)?;
                    pending.push((inner, name, metadata));
                }
            }
            if pending.len() == before && !name.is_empty() {
                listing.empty_folders.push(name);
            }
        }
        listing.files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        listing.empty_folders.sort_unstable();
        listing.broken_links.sort_unstable();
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

    /// Whether a file was written, replaced, added or removed since the `earlier` listing, even if that was
    /// undone. A new mode, owner or link is no write, and nor is `touch`.
    pub fn is_written_since(&self, earlier: &Listing) -> bool {
        let is_unwritten = |(now, then): (&Found, &Found)| {
            (&now.name, now.size, now.inode) == (&then.name, then.size, then.inode)
                && (now.modified == then.modified || now.touched)
        };
        self.files.len() != earlier.files.len() || !self.files.iter().zip(&earlier.files).all(is_unwritten)
    }
}

fn is_clutter_at(path: &Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(is_clutter)
}

/// Whether `link` leads to a folder that the way to it has not passed through.
fn leads_on(link: &Path) -> bool {
    let Some(target) = link.canonicalize().ok().filter(|target| target.is_dir()) else { return false };
    !link
        .ancestors()
        .skip(1)
        .filter_map(|passed| passed.canonicalize().ok())
        .any(|it| it.starts_with(&target))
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
            writable: !metadata.permissions().readonly(),
            device: inode.device,
            inode: inode.number,
            touched: inode.changed == Some(modified)
                && metadata.accessed().map(since_epoch).ok() == Some(modified),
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
    device: Option<u64>,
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
            device: Some(metadata.dev()),
            changed: Some(Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)),
            executable: metadata.mode() & 0o100 != 0,
        }
    }

    #[cfg(not(unix))]
    pub fn of(_: &Metadata) -> Self {
        Inode::default()
    }
}
