//! Files that are either whole or noticed: replaced atomically, and closed by their own digest.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::error::if_present;
use crate::{At, Digest, Error, Result};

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
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        // `make_in` leaves the mode to the umask; `tempfile`'s own 0600 would shut out the team.
        let create = || tempfile::Builder::new().make_in(folder, |path| File::create_new(path));
        let mut file = create().or_else(|_| fs::create_dir_all(folder).and_then(|()| create()))?;
        pieces.iter().try_for_each(|piece| file.as_file_mut().write_all(piece))?;
        if durability == Durability::Synced {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if durability == Durability::Synced { sync_folder(folder) } else { Ok(()) }
    };
    write().at("write", path)
}

/// Like [`replace`], with a last line that holds the digest of the rest.
pub(crate) fn write_checked(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    replace(path, &[bytes, trailer(bytes).as_bytes()], durability)
}

/// Reads what [`write_checked`] wrote.
pub(crate) fn read_checked(path: &Path) -> Result<Option<Vec<u8>>> {
    let Some(mut bytes) = if_present(fs::read(path).at("read", path))? else { return Ok(None) };
    let found = bytes.split_off(bytes.len().saturating_sub(TRAILER));
    if found == trailer(&bytes).as_bytes() { Ok(Some(bytes)) } else { Err(Error::Damaged(path.to_owned())) }
}

fn trailer(bytes: &[u8]) -> String {
    format!("\n{}\n", Digest::of(bytes))
}

/// Makes a folder's entries durable. Windows has no such call.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// The names in a folder, sorted, without temporary files. A missing folder is empty.
pub(crate) fn list(folder: &Path) -> Result<Vec<String>> {
    let Some(entries) = if_present(fs::read_dir(folder).at("list", folder))? else { return Ok(Vec::new()) };
    let mut names = Vec::new();
    for entry in entries {
        let name = entry.at("list", folder)?.file_name();
        names.extend(name.into_string().ok().filter(|name| !name.starts_with('.')));
    }
    names.sort_unstable();
    Ok(names)
}

/// Removes a file or a whole folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    if_present(removed.at("remove", path)).map(drop)
}
