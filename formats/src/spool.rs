//! Bytes that are needed whole, and may not fit in memory.

use crate::{Error, Result};
use memmap2::Mmap;
use std::io::{BufWriter, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use tempfile::{SpooledData, SpooledTempFile};

const MOST_IN_MEMORY: usize = 4 << 20;

/// Collects bytes in memory while they are few, and then in a file without a name.
pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    folder: PathBuf,
}

/// The content of a [`Spool`].
#[derive(Debug)]
pub enum Spooled {
    /// It stayed small.
    Memory(Vec<u8>),
    /// The system reads it in, and drops it again, as needed.
    Mapped(Mmap),
}

impl Spool {
    /// An empty spool, whose file will be in `folder`.
    pub fn new(folder: &Path) -> Self {
        let file = BufWriter::with_capacity(1 << 16, tempfile::spooled_tempfile_in(MOST_IN_MEMORY, folder));
        Self { file, folder: folder.into() }
    }

    /// Adds bytes at the end.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| cannot_write(&self.folder, &error))
    }

    /// All that was appended.
    #[allow(unsafe_code)]
    pub fn finish(self) -> Result<Spooled> {
        let file = self.file.into_inner().map_err(|error| cannot_write(&self.folder, error.error()))?;
        match file.into_inner() {
            SpooledData::InMemory(bytes) => Ok(Spooled::Memory(bytes.into_inner())),
            SpooledData::OnDisk(file) => {
                // SAFETY: the file has no name, and this was the only handle to it, so nothing can change it.
                unsafe { Mmap::map(&file) }.map(Spooled::Mapped).map_err(Error::in_file(&self.folder))
            }
        }
    }
}

fn cannot_write(folder: &Path, error: &std::io::Error) -> Error {
    Error::new(folder, format!("cannot write a temporary file: {error}"))
}

impl Deref for Spooled {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Memory(bytes) => bytes,
            Self::Mapped(map) => map,
        }
    }
}
