use bytes::Bytes;
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

/// A file that is opened anew for each page. Handles to one open file share its position, so columns
/// could not be read side by side, and one for each column would exceed the limit on open files.
pub(super) struct Pages(pub PathBuf);

impl Length for Pages {
    fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }
}

impl ChunkReader for Pages {
    type T = BufReader<File>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        File::open(&self.0)?.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        File::open(&self.0)?.get_bytes(start, length)
    }
}
