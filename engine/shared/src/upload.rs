//! Writing to a shared cache: states and content first, then the manifest, the key, and the depfile last.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use engine_core::Error;
use engine_workspace::{
    Area, Dependencies, Depth, Digest, Entry, Health, Offer, OrCannot, Outcome, Shelf, Workspace, overlap,
    put_first,
};

use crate::layout::{self, PART};
use crate::link::{Link, Setback, Transfer};

/// Sending less than this is as quick as asking whether it is there.
const WORTH_ASKING: u64 = 64 << 10;

pub(crate) struct Upload<'a> {
    pub link: &'a Link,
    pub workspace: &'a Workspace,
    /// What to call it in progress lines.
    pub name: &'a str,
    pub offer: Offer,
    pub stop: &'a AtomicBool,
    /// Large results take turns, which bounds the memory.
    pub large: &'a Mutex<()>,
}

impl Upload<'_> {
    pub fn key(&self, key: Digest) -> Transfer<()> {
        let (link, name) = (self.link, layout::key(key));
        let Some(outcome) = self.workspace.outcome(key)?.filter(|outcome| !outcome.is_local) else {
            return Ok(());
        };
        let known = self.sound_record::<Outcome>(&name)?.filter(|known| !link.is_damaged(known.result));
        let differs = |known: &Outcome| known.result != outcome.result || known.failure != outcome.failure;
        match (&known, self.offer) {
            (Some(_), Offer::IfAbsent) => return self.depfile(&outcome, false),
            // Others may have built on what a nondeterministic step gave first.
            (Some(known), Offer::Complete) if differs(known) => {
                link.console.line(format_args!(
                    "{}: the shared cache has another result, which stays unless you add --overwrite",
                    self.name
                ));
                return Ok(());
            }
            _ => {}
        }
        let stored = match self.workspace.check(outcome.result, Depth::Content)? {
            Health::Sound(stored) => stored,
            Health::Damaged(why) => {
                return Err(Setback::Local(Error::new(format!("it is damaged here: {why}"))));
            }
        };
        outcome.states.iter().try_for_each(|hash| self.states(*hash))?;
        // A download stops at the first damage that it meets, and there may be more.
        let overwrite = self.offer == Offer::Overwrite || link.is_damaged(outcome.result);
        // Twins would race to write one object, which Google Cloud Storage allows only once a second.
        let mut seen = BTreeSet::new();
        let files: Vec<_> = stored.manifest.files.iter().filter(|file| seen.insert(file.blake3)).collect();
        let sent = self.files(&files, &|file| stored.path.join(&file.name), overwrite, known.is_some())?;
        link.put(&layout::manifest(outcome.result), stored.manifest.to_bytes())?;
        let is_new = known.as_ref().is_none_or(differs);
        if is_new {
            link.put(&name, layout::encode(&name, &outcome))?;
        }
        self.depfile(&outcome, is_new)?;
        link.damaged.lock().unwrap().remove(&outcome.result);
        link.tally.lock().unwrap().uploaded += usize::from(is_new || sent);
        Ok(())
    }

    /// Sends the depfile that leads to `outcome`, if that `is_new` or the depfile is not there.
    fn depfile(&self, outcome: &Outcome, is_new: bool) -> Transfer<()> {
        let Some(Dependencies { config_key, depfile, .. }) = &outcome.dependencies else { return Ok(()) };
        // If another process writes between this look and this write, the next offer puts its depfile back.
        let turns = &self.link.depfile_turns;
        let _turn = turns[usize::from(config_key.as_bytes()[0]) % turns.len()].lock().unwrap();
        let name = layout::depfiles(*config_key);
        let mut depfiles: Vec<String> = self.sound_record(&name)?.unwrap_or_default();
        if (is_new || !depfiles.contains(depfile)) && put_first(&mut depfiles, depfile) {
            self.link.put(&name, layout::encode(&name, &depfiles))?;
        }
        Ok(())
    }

    pub fn states(&self, hash: Digest) -> Transfer<()> {
        let shelf = Shelf::new(self.workspace.path(Area::States, hash));
        for (name, path) in shelf.lasting_files()? {
            let record = layout::state(hash, &name);
            let known =
                self.sound_record::<Entry>(&record)?.filter(|known| !self.link.is_damaged(known.blake3));
            if known.is_some() && self.offer == Offer::IfAbsent || !matches!(shelf.get(&name), Ok(Some(_))) {
                continue;
            }
            let size = path.metadata().or_cannot("read", &path)?.len();
            let file = Entry { name, size, blake3: Digest::of_file(&path)?, executable: false };
            self.files(&[&file], &|_| path.clone(), self.offer == Offer::Overwrite, known.is_some())?;
            self.link.put(&record, layout::encode(&record, &file))?;
        }
        Ok(())
    }

    /// A damaged record counts as none, so that it is written again.
    fn sound_record<T: serde::de::DeserializeOwned>(&self, name: &str) -> Transfer<Option<T>> {
        match self.link.record(name) {
            Err(Setback::Damaged(_)) => Ok(None),
            record => record,
        }
    }

    /// Sends the parts that are not there, and says whether there were any.
    fn files(
        &self,
        files: &[&Entry],
        place: &(dyn Fn(&Entry) -> PathBuf + Sync),
        overwrite: bool,
        is_expected: bool,
    ) -> Transfer<bool> {
        let (link, total) = (self.link, files.iter().map(|file| file.size).sum());
        let _turn = (total > PART).then(|| self.large.lock().unwrap());
        let progress = link.console.progress(&format!("{} (upload)", self.name), total, "bytes");
        let sent = AtomicBool::new(false);
        overlap(files.iter().flat_map(|file| layout::parts(file)), layout::threads_for(files), |part| {
            if self.stop.load(Relaxed) {
                return Err(Setback::Halted);
            }
            let asks = !overwrite
                && !link.is_damaged(part.file.blake3)
                && (is_expected || part.length >= WORTH_ASKING);
            if !asks || link.read(|objects| objects.size(&part.object))? != Some(part.length) {
                let (path, mut bytes) = (place(part.file), vec![0; part.length as usize]);
                let read = |mut file: File| {
                    file.seek(SeekFrom::Start(part.start)).and_then(|_| file.read_exact(&mut bytes))
                };
                File::open(&path).and_then(read).or_cannot("read", &path)?;
                link.put(&part.object, bytes)?;
                link.tally.lock().unwrap().bytes_uploaded += part.length;
                sent.store(true, Relaxed);
            }
            progress.advance(part.length);
            Ok(())
        })?;
        Ok(sent.into_inner())
    }
}
