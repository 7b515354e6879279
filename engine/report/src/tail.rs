//! Reading a file that grows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::path::Path;

const BOM: char = '\u{feff}';

/// Remembers how much of a file was read.
#[derive(Default)]
pub struct Tail {
    offset: u64,
}

impl Tail {
    /// Calls `take` with each new line. Unless the file `is_complete`, a line without its end waits.
    ///
    /// A file that has shrunk is read again from its start, and one that is gone has nothing new.
    pub fn read(&mut self, path: &Path, is_complete: bool, mut take: impl FnMut(&str)) -> io::Result<()> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => BufReader::with_capacity(1 << 16, file?),
        };
        if file.get_ref().metadata()?.len() < self.offset {
            self.offset = 0;
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && (is_complete || line.ends_with(b"\n")) {
            self.offset += line.len() as u64;
            str::from_utf8(line.trim_ascii_end())
                .into_iter()
                .for_each(|line| take(line.trim_start_matches(BOM)));
            line.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_whole_line_is_read_once() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut tail) = (folder.path().join("file"), Tail::default());
        let mut read = |text: &str, is_complete| {
            std::fs::write(&path, text).unwrap();
            let mut lines = Vec::new();
            tail.read(&path, is_complete, |line| lines.push(line.to_owned())).unwrap();
            lines
        };
        assert_eq!(read("one\ntw", false), ["one"]);
        assert_eq!(read("one\ntwo\r\nthree", false), ["two"]);
        assert_eq!(read("one\ntwo\r\nthree", true), ["three"]);
        assert_eq!(read("\u{feff}anew\n", false), ["anew"]);
    }
}
