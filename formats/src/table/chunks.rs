//! A table's text in pieces of whole lines, which threads can take one each.

use crate::source::{NOT_UTF8, Stream, count_lines, open_text};
use crate::{Error, Result};
use std::io::Read;
use std::path::Path;

/// Ctrl-Z, which `copy` on Windows puts after the last row.
const END_MARK: u8 = 0x1a;

/// A text stream in pieces that end at the end of a line.
pub(super) struct Chunks<'a> {
    path: &'a Path,
    stream: Stream,
    size: usize,
    rest: Vec<u8>,
    next_line: u64,
}

/// Whole lines of a file.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

/// The most bytes in one row of a table.
pub(super) const MAX_ROW_BYTES: usize = 64 << 20;

impl<'a> Chunks<'a> {
    pub fn open(path: &'a Path, encoding: Option<&str>, size: usize) -> Result<Self> {
        Ok(Self { path, stream: open_text(path, encoding)?, size, rest: Vec::new(), next_line: 1 })
    }

    fn read(&mut self) -> Result<Option<Chunk>> {
        let mut bytes = std::mem::take(&mut self.rest);
        loop {
            let start = bytes.len();
            bytes.reserve(self.size + 1);
            let mut piece = self.stream.by_ref().take(self.size as u64);
            if piece.read_to_end(&mut bytes).map_err(Error::in_file(self.path))? < self.size {
                bytes.pop_if(|last| *last == END_MARK);
                break;
            }
            // The last byte is left out of the search, as it may be the first half of a CRLF.
            if let Some(end) = memchr::memrchr2(b'\n', b'\r', &bytes[start..bytes.len() - 1]) {
                let crlf = bytes[start + end..].starts_with(b"\r\n");
                self.rest = bytes.split_off(start + end + 1 + usize::from(crlf));
                break;
            }
            if bytes.len() > MAX_ROW_BYTES {
                return Err(Error::at_line(self.path, self.next_line, "the line is longer than 64 MiB"));
            }
        }
        let first_line = self.next_line;
        self.next_line += count_lines(&bytes);
        Ok((!bytes.is_empty()).then_some(Chunk { bytes, first_line }))
    }
}

impl Iterator for Chunks<'_> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl Chunk {
    pub fn text(&self, path: &Path) -> Result<&str> {
        str::from_utf8(&self.bytes)
            .map_err(|error| Error::at_line(path, self.line_at(error.valid_up_to()), NOT_UTF8))
    }

    pub fn tail(&self, offset: usize) -> Self {
        Self { bytes: self.bytes[offset..].to_vec(), first_line: self.line_at(offset) }
    }

    pub fn line_at(&self, offset: usize) -> u64 {
        self.first_line + count_lines(&self.bytes[..offset])
    }
}
