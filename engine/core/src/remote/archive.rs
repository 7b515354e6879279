//! Unpacking zip, tar and gzip files. Only plain files and folders come out, and only inside the target.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use engine_workspace::OrCannot;
use flate2::bufread::MultiGzDecoder;

use super::Downloader;
use crate::plan::picked_name;
use crate::{Error, Result};

/// An archive may grow to this many times its size, or to `SMALL` if that is more.
const MOST_GROWTH: u64 = 200;
const SMALL: u64 = 1 << 30;
const MOST_ENTRIES: usize = 5_000_000;
const TAR_BLOCK: usize = 512;

/// The folder of an archive's content, or the file that a plain gzip file holds.
pub(super) fn unpacked(downloader: &Downloader, archive: &Path) -> Result<PathBuf> {
    let mut file = BufReader::new(File::open(archive).or_cannot("read", archive)?);
    let size = file.get_ref().metadata()?.len();
    let start = file.fill_buf()?;
    let (is_zip, is_gzip) = (start.starts_with(b"PK"), start.starts_with(&[0x1f, 0x8b]));
    let decode = || -> Result<Box<dyn Read>> {
        let file = BufReader::new(File::open(archive)?);
        Ok(if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
    };
    let mut header = Vec::new();
    decode()?.take(TAR_BLOCK as u64).read_to_end(&mut header)?;
    let is_tar = header.get(257..262) == Some(b"ustar");
    if !is_zip && !is_tar && !is_gzip {
        return Err(Error::new("it is not a zip, tar or gzip file"));
    }
    let lone_name = (!is_zip && !is_tar).then(|| archive.file_stem().unwrap_or_default().to_string_lossy());
    let recipe = format!("unpacked {} {lone_name:?}", downloader.workspace().snapshot(archive)?.content);
    let folder = downloader.derive(&recipe, |folder| {
        let mut target =
            Target { folder, bytes_left: SMALL.max(size.saturating_mul(MOST_GROWTH)), entries: 0 };
        match &lone_name {
            Some(name) => target.add(name, Some(&mut decode()?)),
            None if is_zip => target.unzip(file),
            None => target.untar(decode()?),
        }
    })?;
    Ok(lone_name.map_or(folder.clone(), |name| folder.join(&*name)))
}

struct Target<'a> {
    folder: &'a Path,
    bytes_left: u64,
    entries: usize,
}

impl Target<'_> {
    fn unzip(&mut self, file: BufReader<File>) -> Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let name = entry.name()?.replace('\\', "/");
            if entry.is_symlink() {
                return Err(not_plain(&name));
            } else if entry.size() > self.bytes_left {
                return Err(too_large());
            }
            self.add(&name, (!entry.is_dir()).then_some(&mut entry))?;
        }
        Ok(())
    }

    fn untar(&mut self, reader: impl Read) -> Result<()> {
        for entry in tar::Archive::new(reader).entries()? {
            let mut entry = entry?;
            let (name, kind) = (entry.path()?.to_string_lossy().into_owned(), entry.header().entry_type());
            if entry.size() > self.bytes_left {
                return Err(too_large());
            } else if kind.is_file() || kind.is_dir() {
                self.add(&name, kind.is_file().then_some(&mut entry))?;
            } else if !kind.is_pax_global_extensions() {
                return Err(not_plain(&name));
            }
        }
        Ok(())
    }

    /// Adds a file, or without content a folder.
    fn add(&mut self, name: &str, content: Option<&mut dyn Read>) -> Result<()> {
        let path = self.folder.join(picked_name(name).map_err(|error| Error::new(error.message()))?);
        self.entries += 1;
        if self.entries > MOST_ENTRIES {
            return Err(Error::new(format!("it has more than {MOST_ENTRIES} entries")));
        }
        let Some(content) = content else { return Ok(fs::create_dir_all(&path).or_cannot("create", &path)?) };
        let mut file = fs::create_dir_all(path.parent().unwrap_or(self.folder))
            .and_then(|()| File::create(&path))
            .or_cannot("write", &path)?;
        let written = io::copy(&mut content.take(self.bytes_left + 1), &mut file)?;
        self.bytes_left = self.bytes_left.checked_sub(written).ok_or_else(too_large)?;
        Ok(())
    }
}

fn not_plain(name: &str) -> Error {
    Error::new(format!("`{name}` is a link or a device, and only files and folders are unpacked"))
}

fn too_large() -> Error {
    Error::new(format!("it unpacks to more than 1 GiB and more than {MOST_GROWTH} times its size"))
}
