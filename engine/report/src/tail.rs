//! Reading a file that grows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

const BOM: char = '\u{feff}';

/// Remembers how much of a file was read.
#[derive(Default)]
pub struct Tail {
    offset: u64,
}

impl Tail {
    /// Calls `take` with each new line. One without its end waits.
    ///
    /// A file that has shrunk is read again from its start, and one that is gone has nothing new.
    pub fn read(&mut self, path: &Path, take: impl FnMut(&str)) -> io::Result<()> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        if file.metadata()?.len() < self.offset {
            self.offset = 0;
        }
        file.seek(SeekFrom::Start(self.offset))?;
        self.offset += read_lines(file, false, take)?;
        Ok(())
    }
}

/// Calls `take` with each line, and returns their bytes. The last needs its end unless the file `is_complete`.
pub fn read_lines(file: impl Read, is_complete: bool, mut take: impl FnMut(&str)) -> io::Result<u64> {
    let (mut file, mut line, mut bytes) = (BufReader::with_capacity(1 << 16, file), Vec::new(), 0);
    while file.read_until(b'\n', &mut line)? > 0 && (is_complete || line.ends_with(b"\n")) {
        bytes += line.len() as u64;
        if let Ok(line) = str::from_utf8(line.trim_ascii_end()) {
            take(line.trim_start_matches(BOM));
        }
        line.clear();
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_whole_line_is_read_once() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut tail) = (folder.path().join("file"), Tail::default());
        let mut read = |text: &str| {
            std::fs::write(&path, text).unwrap();
            let mut lines = Vec::new();
            tail.read(&path, |line| lines.push(line.to_owned())).unwrap();
            lines
        };
        assert_eq!(read("one\ntw"), ["one"]);
        assert_eq!(read("one\ntwo\r\nthree"), ["two"]);
        assert_eq!(read("\u{feff}anew\n"), ["anew"]);
    }

    #[test]
    fn the_last_line_of_a_complete_file_needs_no_end() {
        let mut lines = Vec::new();
        read_lines(&b"one\ntwo"[..], true, |line| lines.push(line.to_owned())).unwrap();
        assert_eq!(lines, ["one", "two"]);
    }
}
