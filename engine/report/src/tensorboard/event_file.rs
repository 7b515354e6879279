//! A file of events that is only ever added to, because TensorBoard reads on from where it stopped.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use prost::Message;

use super::messages::{Event, SessionLog, Summary, Value};

/// A record is a length, its checksum, the data and their checksum.
const FRAME: u64 = 8 + 4 + 4;

/// Knows what the file holds, so that writing something twice adds it once.
pub struct EventFile {
    path: PathBuf,
    /// The bytes that `last_steps` tells of.
    length: u64,
    last_steps: HashMap<String, i64>,
    /// Open only while events come, as a sweep may have more files than a process may hold.
    writer: Option<BufWriter<File>>,
    /// The first write that failed since the file was opened.
    error: Option<io::Error>,
}

impl EventFile {
    /// Creates the file if need be, and [opens](Self::open) it.
    pub fn new(path: &Path, wall_time: f64) -> io::Result<Self> {
        File::options().append(true).create(true).open(path)?;
        let mut file =
            Self { path: path.to_owned(), length: 0, last_steps: HashMap::new(), writer: None, error: None };
        file.open()?;
        if file.last_steps.is_empty() {
            // Any of the opening events may be missing.
            file.writer.iter_mut().try_for_each(Seek::rewind)?;
            file.length = 0;
            let start = Event { wall_time, ..Event::default() };
            file.write(&Event { file_version: Some("brain.Event:2".into()), ..start.clone() });
            file.write(&Event { session_log: Some(SessionLog::START), ..start });
        }
        Ok(file)
    }

    /// Locks the file until it is [closed](Self::close), and reads what other calls have added. A record that
    /// a killed one left unfinished is cut off. It fails if the file has lost anything.
    pub fn open(&mut self) -> io::Result<()> {
        let mut file = File::options().read(true).write(true).open(&self.path)?;
        // Some network file systems have no locks, and one call alone needs none.
        _ = file.lock();
        let found = file.metadata()?.len();
        if found < self.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        file.seek(SeekFrom::Start(self.length))?;
        let mut reader = BufReader::new(&file);
        while let Some(data) = read_record(&mut reader)? {
            self.length += FRAME + data.len() as u64;
            let Event { step, summary, .. } = Event::decode(&data[..])?;
            self.last_steps.extend(summary.into_iter().flat_map(|it| it.values).map(|it| (it.tag, step)));
        }
        if found > self.length {
            file.set_len(self.length)?;
        }
        file.seek(SeekFrom::Start(self.length))?;
        self.writer = Some(BufWriter::with_capacity(1 << 16, file));
        Ok(())
    }

    /// Adds those `values` whose tags have not reached `step` yet. [`close`](Self::close) tells of a failure.
    pub fn add(&mut self, step: u64, wall_time: f64, values: impl IntoIterator<Item = Value>) {
        let step = step as i64;
        let is_new = |value: &Value| match self.last_steps.get_mut(&value.tag) {
            Some(last) => std::mem::replace(last, step.max(*last)) < step,
            None => self.last_steps.insert(value.tag.clone(), step).is_none(),
        };
        let values: Vec<_> = values.into_iter().filter(is_new).collect();
        if !values.is_empty() {
            self.write(&Event { wall_time, step, summary: Some(Summary { values }), ..Event::default() });
        }
    }

    pub fn close(&mut self) -> io::Result<()> {
        let flushed = self.writer.take().map_or(Ok(()), |mut writer| writer.flush());
        self.error.take().map_or(flushed, Err)
    }

    fn write(&mut self, event: &Event) {
        let (writer, data) = (self.writer.as_mut().expect("the file is open"), event.encode_to_vec());
        let length = (data.len() as u64).to_le_bytes();
        let record = [&length[..], &checksum(&length), &data, &checksum(&data)];
        if self.error.is_none() {
            self.error = record.iter().try_for_each(|part| writer.write_all(part)).err();
        }
        self.length += FRAME + data.len() as u64;
    }
}

/// The next record's data, unless the file ends or is damaged there.
fn read_record(reader: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut read_checked = |length: u64| -> io::Result<_> {
        let mut bytes = Vec::with_capacity(length.min(1 << 16) as usize + 4);
        reader.take(length.saturating_add(4)).read_to_end(&mut bytes)?;
        let is_sound = bytes
            .split_last_chunk()
            .is_some_and(|(data, sum)| data.len() as u64 == length && *sum == checksum(data));
        bytes.truncate(length as usize);
        Ok(is_sound.then_some(bytes))
    };
    let Some(Ok(length)) = read_checked(8)?.map(<[u8; 8]>::try_from) else { return Ok(None) };
    read_checked(u64::from_le_bytes(length))
}

/// The masked CRC-32C of TFRecord files.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_cut_anywhere_is_completed_to_the_same_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events");
        let export = || {
            let mut file = EventFile::new(&path, 1.0).unwrap();
            (0..3).for_each(|step| file.add(step, 2.0, ["a", "b"].map(|tag| Value::scalar(tag.into(), 0.5))));
            file.close().unwrap();
            std::fs::read(&path).unwrap()
        };
        let whole = export();
        for length in 0..=whole.len() {
            std::fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(export(), whole, "cut at {length}");
        }
    }

    #[test]
    fn two_writers_that_take_turns_add_each_event_once() {
        let folder = tempfile::tempdir().unwrap();
        let [shared, alone] = ["shared", "alone"].map(|name| folder.path().join(name));
        let mut files = [&shared, &shared, &alone].map(|path| {
            let mut file = EventFile::new(path, 1.0).unwrap();
            file.close().map(|()| file).unwrap()
        });
        for step in 0..3 {
            for file in &mut files {
                file.open().unwrap();
                file.add(step, 2.0, [Value::scalar("a".into(), 0.5)]);
                file.close().unwrap();
            }
        }
        assert_eq!(std::fs::read(shared).unwrap(), std::fs::read(alone).unwrap());
    }
}
