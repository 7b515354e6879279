use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::thread::{self, JoinHandle};

const SYNC_EVERY: usize = 8 << 20;

/// A file that goes to disk while it is still being written, so that little is left to sync at the end.
pub(super) struct EagerFile {
    file: BufWriter<File>,
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl EagerFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(1 << 16, File::create(path)?), unsynced: 0, syncing: None })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.unsynced += bytes.len();
        if self.unsynced >= SYNC_EVERY && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.wait()?;
            let file = self.file.get_ref().try_clone()?;
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced = 0;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.flush()?;
        self.wait()
    }

    /// The system reports a failed write only once, so no sync's result may be dropped.
    fn wait(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().expect("syncing does not panic"))
    }
}
