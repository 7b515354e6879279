//! A file of events that is only ever added to, because TensorBoard reads on from where it stopped.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use prost::Message;

use super::messages::{Event, Summary, Value};

/// A record is a length, its checksum, the data and their checksum.
const FRAME: u64 = 8 + 4 + 4;

/// Knows what the file holds, so that writing something twice adds it once.
pub struct EventFile {
    path: PathBuf,
    last_steps: HashMap<String, i64>,
    /// Open only while events come, as a sweep may have more files than a process may hold.
    writer: Option<BufWriter<File>>,
    /// The first write that failed since the last [`flush`](Self::flush).
    error: Option<io::Error>,
}

impl EventFile {
    /// Opens or creates the file, and cuts off a record that a killed writer left unfinished.
    pub fn open(path: &Path, wall_time: f64) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let (mut reader, mut length, mut last_steps) = (BufReader::new(&file), 0, HashMap::new());
        while let Some(data) = read_record(&mut reader)? {
            length += FRAME + data.len() as u64;
            let Event { step, summary, .. } = Event::decode(&data[..])?;
            last_steps.extend(summary.into_iter().flat_map(|it| it.values).map(|value| (value.tag, step)));
        }
        file.set_len(length)?;
        let mut opened = Self { path: path.to_owned(), last_steps, writer: None, error: None };
        if length == 0 {
            opened.write(&Event {
                wall_time,
                file_version: Some("brain.Event:2".into()),
                ..Event::default()
            })?;
        }
        Ok(opened)
    }

    /// Adds those `values` whose tags have not reached `step` yet. [`flush`](Self::flush) tells of a failure.
    pub fn add(&mut self, step: u64, wall_time: f64, values: impl IntoIterator<Item = Value>) {
        let step = step as i64;
        let is_new = |value: &Value| match self.last_steps.get_mut(&value.tag) {
            Some(last) => std::mem::replace(last, step.max(*last)) < step,
            None => self.last_steps.insert(value.tag.clone(), step).is_none(),
        };
        let values: Vec<_> = values.into_iter().filter(is_new).collect();
        if !values.is_empty() && self.error.is_none() {
            let event = Event { wall_time, step, file_version: None, summary: Some(Summary { values }) };
            self.error = self.write(&event).err();
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        self.writer.take().map_or(Ok(()), |mut writer| writer.flush())
    }

    fn write(&mut self, event: &Event) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            closed => closed
                .insert(BufWriter::with_capacity(1 << 16, File::options().append(true).open(&self.path)?)),
        };
        let data = event.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        [&length[..], &checksum(&length), &data, &checksum(&data)]
            .iter()
            .try_for_each(|part| writer.write_all(part))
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
            let mut file = EventFile::open(&path, 1.0).unwrap();
            (0..3).for_each(|step| file.add(step, 2.0, ["a", "b"].map(|tag| Value::scalar(tag.into(), 0.5))));
            file.flush().unwrap();
            std::fs::read(&path).unwrap()
        };
        let whole = export();
        for length in 0..=whole.len() {
            std::fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(export(), whole, "cut at {length}");
        }
    }
}
