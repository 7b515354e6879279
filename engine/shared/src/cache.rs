//! The workspace's view of a shared cache: downloads at once, and uploads in the background.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use engine_workspace::{Digest, Entry, Manifest, Offer, Outcome, SharedCache, Tally, Workspace};

use crate::layout::{self, PART};
use crate::link::{Link, Setback, Transfer};
use crate::queue::Queue;
use crate::upload::Upload;

pub(crate) struct Cache {
    ends: Arc<Ends>,
    uploads: Arc<Queue>,
    large_download: Mutex<()>,
}

/// What the threads that upload share.
struct Ends {
    link: Link,
    workspace: Workspace,
    large_upload: Mutex<()>,
    stop: AtomicBool,
    unfinished: AtomicUsize,
    /// Those of them that were to replace what is there, which an ordinary upload will not make up for.
    unreplaced: AtomicUsize,
}

impl Cache {
    pub fn new(link: Link, workspace: Workspace) -> Self {
        let (large_upload, stop, unfinished, unreplaced, uploads, large_download) = Default::default();
        Cache {
            ends: Arc::new(Ends { link, workspace, large_upload, stop, unfinished, unreplaced }),
            uploads,
            large_download,
        }
    }

    fn upload(&self, name: &str, offer: Offer, send: impl FnOnce(&Upload) -> Transfer<()> + Send + 'static) {
        if self.ends.link.access.read_only {
            return;
        }
        let (ends, name) = (self.ends.clone(), name.to_owned());
        let replacements = usize::from(matches!(offer, Offer::Replace | Offer::Overwrite));
        ends.unfinished.fetch_add(1, Relaxed);
        ends.unreplaced.fetch_add(replacements, Relaxed);
        self.uploads.push(move || {
            let Ends { link, workspace, large_upload, stop, unfinished, unreplaced } = &*ends;
            let upload = Upload { link, workspace, name: &name, offer, stop, large: large_upload };
            if !stop.load(Relaxed) && link.conclude(&format!("`{name}`"), send(&upload)).is_some() {
                unfinished.fetch_sub(1, Relaxed);
                unreplaced.fetch_sub(replacements, Relaxed);
            }
        });
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.ends.link.address.fmt(f)
    }
}

impl SharedCache for Cache {
    fn find(&self, name: &str, key: Digest) -> Option<(Outcome, Manifest)> {
        self.ends.link.conclude(&format!("`{name}`"), self.ends.link.find(key))?
    }

    fn depfiles(&self, name: &str, config_key: Digest) -> Vec<String> {
        let depfiles = self.ends.link.record(&layout::depfiles(config_key));
        self.ends.link.conclude(&format!("`{name}`"), depfiles).flatten().unwrap_or_default()
    }

    fn manifest(&self, name: &str, result: Digest) -> Option<Manifest> {
        self.ends.link.conclude(&format!("`{name}`"), self.ends.link.manifest(result))
    }

    fn download(&self, name: &str, manifest: &Manifest, folder: &Path, stop: &AtomicBool) -> bool {
        let Ends { link, workspace, .. } = &*self.ends;
        let _turn = (manifest.size() > PART).then(|| self.large_download.lock().unwrap());
        let downloaded = link.download(name, manifest, folder, workspace, stop);
        match downloaded {
            Ok(()) => link.tally.lock().unwrap().downloaded += 1,
            Err(Setback::Damaged(_)) => _ = link.damaged.lock().unwrap().insert(manifest.digest()),
            Err(_) => {}
        }
        link.conclude(&format!("`{name}`"), downloaded).is_some()
    }

    fn read(&self, file: &Entry) -> Option<Vec<u8>> {
        self.ends.link.conclude("a result", self.ends.link.bytes(file))
    }

    fn state_names(&self, hash: Digest) -> Vec<String> {
        self.ends.link.read(|objects| objects.list(&layout::states(hash))).unwrap_or_default()
    }

    fn download_state(&self, hash: Digest, name: &str, path: &Path) -> bool {
        self.ends.link.conclude("a saved state", self.ends.link.download_state(hash, name, path))
            == Some(true)
    }

    fn offer(&self, name: &str, key: Digest, offer: Offer) {
        self.upload(name, offer, move |upload| upload.key(key));
    }

    fn offer_states(&self, hash: Digest, offer: Offer) {
        self.upload("saved states", offer, move |upload| upload.states(hash));
    }

    fn flush(&self, stop: &AtomicBool) {
        self.uploads.wait(stop);
        let Ends { link, unfinished, unreplaced, .. } = &*self.ends;
        self.ends.stop.store(stop.load(Relaxed), Relaxed);
        let tally = self.tally();
        let moved = [
            ("downloaded", tally.downloaded, tally.bytes_downloaded, "from"),
            ("uploaded", tally.uploaded, tally.bytes_uploaded, "to"),
        ];
        for (verb, results, bytes, way) in
            moved.into_iter().filter(|(_, results, bytes, _)| *results > 0 || *bytes > 0)
        {
            let plural = if results == 1 { "" } else { "s" };
            link.console.line(format_args!(
                "{verb} {results} result{plural} ({}) {way} `{}`",
                ByteSize(bytes),
                link.address
            ));
        }
        if unfinished.swap(0, Relaxed) > 0 {
            let cure = match unreplaced.swap(0, Relaxed) {
                0 => "`engine push` or the next run sends them",
                _ => "`engine push --overwrite` puts them in place of those that are there",
            };
            link.console.line(format_args!("not all results are uploaded; they are kept here, and {cure}"));
        }
    }

    fn is_read_only(&self) -> bool {
        self.ends.link.access.read_only
    }

    fn tally(&self) -> Tally {
        self.ends.link.tally.lock().unwrap().clone()
    }
}
