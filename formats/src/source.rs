//! Files as bytes and as text.

use crate::{Error, Result};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use memmap2::Mmap;
use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use unicode_normalization::UnicodeNormalization;

pub(crate) type Stream = Box<dyn Read + Send>;

pub(crate) const NOT_UTF8: &str =
    "this is not UTF-8 text; save it as UTF-8, or name its `encoding`, such as \"windows-1252\"";

/// Maps a file that nothing will write to, such as a stored result, into memory.
#[allow(unsafe_code)]
pub fn map_file(path: &Path) -> Result<Mmap> {
    let file = File::open(path).map_err(Error::in_file(path))?;
    // SAFETY: the map is sound while the file is unchanged, and results are immutable once written.
    unsafe { Mmap::map(&file) }.map_err(Error::in_file(path))
}

/// Opens a file, unpacking it if it is gzipped.
pub(crate) fn open(path: &Path) -> Result<Stream> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).map_err(Error::in_file(path))?);
    let gzipped = file.fill_buf().map_err(Error::in_file(path))?.starts_with(&[0x1f, 0x8b]);
    Ok(if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

/// Opens a text file as UTF-8, which the caller validates so that it can name the line.
pub(crate) fn open_text(path: &Path, encoding: Option<&str>) -> Result<Stream> {
    let unknown =
        |name| Error::new(path, format!("unknown `encoding` \"{name}\"; names are like \"latin1\""));
    let encoding = encoding.map(|name| Encoding::for_label(name.as_bytes()).ok_or_else(|| unknown(name)));
    // Decoding would replace the faults of UTF-8, and passing it through keeps them for the caller to name.
    let encoding = encoding.transpose()?.filter(|&encoding| encoding != encoding_rs::UTF_8);
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
    Ok(Box::new(decoder.build(open(path)?)))
}

/// Reads a text file, plain or gzipped, with every kind of line end as `\n`.
pub fn read_text(path: &Path, encoding: Option<&str>) -> Result<String> {
    let mut text = String::new();
    read_text_in_pieces(path, encoding, |piece| {
        text += piece;
        Ok(())
    })?;
    Ok(text)
}

/// [`read_text`], for a file that may be larger than memory.
pub fn read_text_in_pieces(
    path: &Path,
    encoding: Option<&str>,
    mut take: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    const PIECE_BYTES: u64 = 1 << 18;
    let (mut stream, mut bytes, mut line) = (open_text(path, encoding)?, Vec::new(), 1);
    loop {
        let read = stream.by_ref().take(PIECE_BYTES).read_to_end(&mut bytes).map_err(Error::in_file(path))?;
        let is_last = (read as u64) < PIECE_BYTES;
        // The last character may be incomplete, or the first half of a CRLF, so it waits for the next piece.
        let starts_character =
            |at: &usize| bytes[*at] & 0xc0 != 0x80 && !bytes[at - 1..].starts_with(b"\r\n");
        let end =
            (1..bytes.len()).rev().take(5).find(starts_character).filter(|_| !is_last).unwrap_or(bytes.len());
        let text = str::from_utf8(&bytes[..end]).map_err(|error| {
            Error::at_line(path, line + count_lines(&bytes[..error.valid_up_to()]), NOT_UTF8)
        })?;
        if text.contains('\r') {
            take(&text.replace("\r\n", "\n").replace('\r', "\n"))?;
        } else {
            take(text)?;
        }
        if is_last {
            return Ok(());
        }
        line += count_lines(text.as_bytes());
        bytes.drain(..end);
    }
}

/// Text with each accent joined to its letter, so that names match however they were typed or stored.
pub fn compose_accents(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfc().collect() }
}

/// Counts line ends: LF, CRLF or CR.
pub(crate) fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}
