//! Files that are either whole or noticed: replaced atomically, and closed by their own digest.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::if_present;
use crate::{Digest, Error, OrCannot, Result, modes, team};

const TRAILER: usize = 1 + 64 + 1;

/// Whether a file must outlast a power cut, or can be made again.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// On disk before the call returns.
    Synced,
    /// Left to the system to write.
    Lazy,
}

/// Replaces `path` with `pieces`, so that a reader sees the old file or the new and never a part.
pub fn replace(path: &Path, pieces: &[&[u8]], durability: Durability) -> Result<()> {
    put(path, pieces, durability, false)
}

/// Like [`replace`], but the file and any new folders are open to their group, whatever the umask.
pub fn replace_for_group(path: &Path, pieces: &[&[u8]], durability: Durability) -> Result<()> {
    put(path, pieces, durability, true)
}

fn put(path: &Path, pieces: &[&[u8]], durability: Durability, is_for_group: bool) -> Result<()> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        // `make_in` leaves the mode to the umask; `tempfile`'s own 0600 would shut out the team.
        let create = || tempfile::Builder::new().make_in(folder, |path| File::create_new(path));
        let create_folder =
            || if is_for_group { team::create_for_group(folder) } else { fs::create_dir_all(folder) };
        let mut file = create().or_else(|_| create_folder().and_then(|()| create()))?;
        if is_for_group {
            modes::open_to_group(file.path());
        }
        pieces.iter().try_for_each(|piece| file.as_file_mut().write_all(piece))?;
        if durability == Durability::Synced {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if durability == Durability::Synced { sync_folder(folder) } else { Ok(()) }
    };
    write().or_cannot("write", path)
}

/// Like [`replace`], with a last line that holds the digest of the rest.
pub(crate) fn write_checked(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    replace(path, &[bytes, trailer(bytes).as_bytes()], durability)
}

/// Reads what [`write_checked`] wrote.
pub(crate) fn read_checked(path: &Path) -> Result<Option<Vec<u8>>> {
    let bytes = if_present(fs::read(path).or_cannot("read", path))?;
    bytes.map(|bytes| without_trailer(bytes).ok_or_else(|| Error::Damaged(path.to_owned()))).transpose()
}

/// What stands before the [`trailer`], if that matches it.
pub fn without_trailer(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let found = bytes.split_off(bytes.len().saturating_sub(TRAILER));
    (found == trailer(&bytes).as_bytes()).then_some(bytes)
}

/// The last line of a checked file that holds `bytes`.
pub fn trailer(bytes: &[u8]) -> String {
    format!("\n{}\n", Digest::of(bytes))
}

/// Makes a folder's entries durable. Windows has no such call.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// The names in a folder, sorted, without temporary files. A missing folder is empty.
pub fn list(folder: &Path) -> Result<Vec<String>> {
    let Some(entries) = if_present(fs::read_dir(folder).or_cannot("list", folder))? else {
        return Ok(Vec::new());
    };
    let mut names = Vec::new();
    for entry in entries {
        let name = entry.or_cannot("list", folder)?.file_name();
        names.extend(name.into_string().ok().filter(|name| !name.starts_with('.')));
    }
    names.sort_unstable();
    Ok(names)
}

/// The temporary files in a folder. Unless someone is writing there, killed processes left them.
pub(crate) fn temporaries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".tmp"))
        .map(|entry| entry.path())
}

/// Removes a file or a whole folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    if_present(removed.or_cannot("remove", path)).map(drop)
}

/// Writes a value as checked JSON.
pub fn write_json(path: &Path, value: &impl Serialize, durability: Durability) -> Result<()> {
    write_checked(
        path,
        &serde_json::to_vec(value).map_err(io::Error::from).or_cannot("write", path)?,
        durability,
    )
}

/// Reads what [`write_json`] wrote.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(|_| Error::Damaged(path.to_owned()));
    read_checked(path)?.map(parse).transpose()
}

/// Opens a file that exists to be locked. Whoever may read it may lock it, where the system allows.
pub fn open_lock(path: &Path) -> Result<File> {
    let opened = File::options().read(true).append(true).create(true).open(path);
    opened.or_else(|error| File::open(path).map_err(|_| error)).or_cannot("open", path)
}
