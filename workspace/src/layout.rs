use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::durable::{self, Durability};
use crate::error::if_present;
use crate::{Digest, Error, OrCannot, Result, SharedCache, team};

const FORMAT: u32 = 1;
const RESTORE_FORMAT: &str = "if no newer engine wrote there, put the line `1` in that file";

/// A folder of the workspace whose entries are named by a digest.
///
/// Clean-up goes in this order, so that being killed leaves no key without its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Area {
    /// The outcome of each key.
    Keys,
    /// Results, by the digest of their manifest.
    Results,
    /// What the step of each key turned out to depend on, which leads to further keys.
    Depfiles,
    /// One lock for each key.
    Locks,
    /// What each key's step said when it last ran.
    Logs,
    /// What it said in the attempts before that.
    EarlierLogs,
    /// What unfinished steps saved, by key.
    Checkpoints,
    /// What steps saved for other steps to continue from.
    States,
    /// Which of those each key's step saved or continued from.
    StateLists,
    /// Remote inputs.
    Downloads,
    /// The remembered digests of input files, by their path.
    Digests,
}

impl Area {
    pub(crate) const ALL: [Area; 11] = {
        use Area::*;
        [
            Keys,
            Results,
            Depfiles,
            Locks,
            Logs,
            EarlierLogs,
            Checkpoints,
            States,
            StateLists,
            Downloads,
            Digests,
        ]
    };

    pub(crate) fn name(self) -> &'static str {
        match self {
            Area::Results => "results",
            Area::Keys => "keys",
            Area::Depfiles => "depfiles",
            Area::Locks => "locks",
            Area::Logs => "logs",
            Area::EarlierLogs => "earlier-logs",
            Area::Checkpoints => "checkpoints",
            Area::States => "states",
            Area::StateLists => "state-lists",
            Area::Downloads => "downloads",
            Area::Digests => "digests",
        }
    }

    /// The area under which a run declares its use of an entry here. A key stands for all that it names.
    pub(crate) fn used_as(self) -> Area {
        match self {
            Area::Depfiles
            | Area::Locks
            | Area::Logs
            | Area::EarlierLogs
            | Area::Checkpoints
            | Area::StateLists => Area::Keys,
            _ => self,
        }
    }
}

pub(crate) type Item = (Area, Digest);

/// A folder of results and run records, which any number of processes may share. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Workspace {
    root: Arc<Path>,
    /// What was used while no run had begun. The next run declares it.
    pub(crate) claimed: Arc<Mutex<BTreeSet<Item>>>,
    shared: Option<Arc<dyn SharedCache>>,
}

impl Workspace {
    /// The workspace in `root`, which is created when something is first stored.
    ///
    /// A folder that holds anything else, or a workspace of a newer format, is refused untouched.
    pub fn open(root: &Path) -> Result<Self> {
        if root.to_string_lossy().contains("://") {
            let cure = "a workspace is a folder; give a bucket with --remote";
            return Err(Error::Refused(format!("`{}` is an address, and {cure}", root.display())));
        }
        let root = std::path::absolute(root).or_cannot("open", root)?;
        // Listed first: `format` is the first file of a workspace that another process is creating.
        let names = durable::list(&root)?;
        let occupied = names.iter().any(|name| name != "lost+found");
        let marker = root.join("format");
        let refuse = |why: String| Err(Error::Refused(format!("`{}` {why}", root.display())));
        match if_present(fs::read(&marker).or_cannot("read", &marker))? {
            None if ["keys", "results", "runs", "objects"]
                .iter()
                .all(|own| names.iter().any(|name| name == own)) =>
            {
                return refuse(format!("has lost its file `format`; {RESTORE_FORMAT}"));
            }
            None if occupied => {
                return refuse("holds other files and is not a workspace; name an empty folder".into());
            }
            None => {}
            Some(text) => match String::from_utf8_lossy(&text).trim().parse::<u32>() {
                Ok(FORMAT) => {}
                Ok(other) if other > FORMAT => {
                    return refuse(format!(
                        "has format {other} and this engine reads format {FORMAT}; upgrade it"
                    ));
                }
                _ => return refuse(format!("has a damaged file `format`; {RESTORE_FORMAT}")),
            },
        }
        Ok(Workspace { root: root.into(), claimed: Arc::default(), shared: None })
    }

    /// The same workspace, which looks up in `cache` what it lacks, and offers it what it computes.
    pub fn sharing(self, cache: Arc<dyn SharedCache>) -> Self {
        Workspace { shared: Some(cache), ..self }
    }

    /// The cache that it shares with others, if any.
    pub fn shared(&self) -> Option<&Arc<dyn SharedCache>> {
        self.shared.as_ref()
    }

    /// The workspace's folder, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether anything was ever stored.
    pub fn exists(&self) -> bool {
        self.root.join("format").exists()
    }

    /// The folder of an area.
    pub fn area(&self, area: Area) -> PathBuf {
        self.root.join(area.name())
    }

    /// The place of an entry.
    pub fn path(&self, area: Area, name: Digest) -> PathBuf {
        self.root.join(format!("{}{}{name}", area.name(), std::path::MAIN_SEPARATOR))
    }

    /// The place of an entry that the next run will use, which clean-up then keeps with that run.
    pub fn claim(&self, area: Area, name: Digest) -> PathBuf {
        self.claimed.lock().unwrap().insert((area, name));
        self.path(area, name)
    }

    /// The names in an area.
    pub fn entries(&self, area: Area) -> Result<Vec<Digest>> {
        Ok(durable::list(&self.area(area))?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// A temporary folder on the workspace's file system, for work outside any run.
    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        self.temporary_folder("scratch-")
    }

    /// What was [kept](Self::keep_note) under this name, unless it is gone or damaged.
    pub fn note(&self, name: Digest) -> Option<Vec<u8>> {
        durable::read_checked(&self.note_path(name)).ok()?
    }

    /// Keeps something that only saves time. Clean-up takes it after a day.
    pub fn keep_note(&self, name: Digest, bytes: &[u8]) {
        // A folder with notes alone would not count as a workspace.
        if self.exists() {
            let _ = durable::write_checked(&self.note_path(name), bytes, durable::Durability::Lazy);
        }
    }

    /// A folder for files that a front end makes for a run. Clean-up takes it a day after the last call.
    pub fn inbox(&self, name: &str) -> Result<PathBuf> {
        self.create()?;
        let folder = self.root.join("tmp").join(format!("inbox-{:.32}", Digest::of(name.as_bytes())));
        let touch = || fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(&folder));
        touch().or_cannot("create", &folder)?;
        Ok(folder)
    }

    fn note_path(&self, name: Digest) -> PathBuf {
        self.root.join("tmp").join(format!("note-{name}"))
    }

    pub(crate) fn temporary_folder(&self, prefix: &str) -> Result<tempfile::TempDir> {
        self.create()?;
        let parent = self.root.join("tmp");
        tempfile::Builder::new().prefix(prefix).tempdir_in(&parent).or_cannot("create a folder in", &parent)
    }

    /// Makes the workspace's folders, unless they are there.
    pub fn create(&self) -> Result<()> {
        team::admit_group(&self.root);
        if !self.exists() {
            durable::replace(
                &self.root.join("format"),
                &[format!("{FORMAT}\n").as_bytes()],
                Durability::Synced,
            )?;
            let ignore = self.root.join(".gitignore");
            if !ignore.exists() {
                fs::write(&ignore, "*\n").or_cannot("write", &ignore)?;
            }
        }
        Area::ALL.map(Area::name).into_iter().chain(["names", "objects", "runs", "tmp"]).try_for_each(
            |name| {
                let folder = self.root.join(name);
                fs::create_dir_all(&folder).or_cannot("create", &folder)
            },
        )
    }
}
