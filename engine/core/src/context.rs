use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use engine_workspace::{Area, Digest, Guard, Listing, OrCannot, Shelf, Workspace};
use serde::Serialize;

use crate::dependencies::Tracker;
use crate::identity::{self, View};
use crate::plan::Instance;
use crate::spread::Crew;
use crate::{Engine, Error, Input, Progress, Registry, Result, machine};

/// What a running step is given. Its threads can share it.
pub struct Context {
    pub(crate) name: String,
    /// As in its record. Only the process that leads a step has it.
    pub(crate) config: Option<Box<serde_json::value::RawValue>>,
    pub(crate) extra_dependencies: Vec<Input>,
    pub(crate) project: PathBuf,
    pub(crate) output: PathBuf,
    pub(crate) scratch: PathBuf,
    pub(crate) profile: Option<PathBuf>,
    pub(crate) engine: Engine,
    pub(crate) interrupt: Arc<AtomicBool>,
    pub(crate) cores: Arc<AtomicUsize>,
    /// The threads that its programs must be given, if that may not vary.
    pub(crate) fixed_threads: Option<usize>,
    /// What it has turned out to depend on, if that is wanted.
    pub(crate) tracker: Option<Tracker>,
    pub(crate) crew: Crew,
    pub(crate) counters: Mutex<BTreeMap<&'static str, u64>>,
    pub(crate) log_path: PathBuf,
    pub(crate) log: Mutex<Option<File>>,
    /// It is asked before each checkpoint or state is saved.
    pub(crate) guard: Option<Arc<dyn Guard>>,
    pub(crate) checkpoints: Shelf,
    pub(crate) open_states: Box<dyn Fn(Digest) -> Shelf + Send + Sync>,
    pub(crate) states: Mutex<BTreeMap<Digest, Shelf>>,
}

impl Context {
    /// A context that leaves nothing in the workspace. All that the step writes goes into `folder`.
    pub(crate) fn apart(
        name: String,
        step: &Instance,
        engine: Engine,
        folder: &Path,
        interrupt: Arc<AtomicBool>,
    ) -> Self {
        Context {
            extra_dependencies: step.options.step_extra_dependencies.clone(),
            fixed_threads: step.fixed_threads(),
            ..Self::of_no_step(name, engine, folder, interrupt)
        }
    }

    pub(crate) fn of_no_step(
        name: String,
        engine: Engine,
        folder: &Path,
        interrupt: Arc<AtomicBool>,
    ) -> Self {
        let states = folder.join("states");
        Context {
            name,
            config: None,
            extra_dependencies: Vec::new(),
            project: PathBuf::from("."),
            output: folder.join("output"),
            scratch: folder.join("scratch"),
            profile: None,
            engine,
            interrupt,
            cores: Arc::new(1.into()),
            fixed_threads: Some(1),
            tracker: None,
            crew: Crew::default(),
            counters: Default::default(),
            log_path: folder.join("log"),
            log: Default::default(),
            guard: None,
            checkpoints: Shelf::new(folder.join("checkpoints")),
            open_states: Box::new(move |hash| Shelf::new(states.join(hash.to_string()))),
            states: Default::default(),
        }
    }

    /// The step's name, and its config as its record has it, for what only watches. Neither may reach the result.
    ///
    /// Of the ranks that share a step, only the first has them.
    pub fn description(&self) -> Option<(&str, serde_json::Value)> {
        Some((&self.name, serde_json::from_str(self.config.as_ref()?.get()).ok()?))
    }

    /// The empty folder that becomes the result.
    pub fn output(&self) -> &Path {
        &self.output
    }

    /// The folder of the pipeline's file. A step may read there only through a [`Recorder`](crate::dependencies::Recorder).
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// An empty folder on the same file system, which is removed when the step ends.
    pub fn scratch(&self) -> Result<&Path> {
        fs::create_dir_all(&self.scratch).or_cannot("create", &self.scratch)?;
        Ok(&self.scratch)
    }

    /// The files of an input, exactly as its digest counts them.
    pub fn list(&self, input: &Path) -> Result<Listing> {
        let workspace = &self.engine.workspace;
        // A result counts whole, with any clutter that its step left.
        let is_result = input.starts_with(workspace.area(Area::Results));
        Ok(if is_result { Listing::of(input, None) } else { Listing::of_input(input, workspace.root()) }?)
    }

    /// Writes a file of the result.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        let path = self.output.join(name);
        Ok(fs::write(&path, bytes).or_cannot("write", &path)?)
    }

    /// Writes a file of the result as indented JSON. The numbers in `metrics.json` are shown after a run.
    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, serde_json::to_string_pretty(value)? + "\n")
    }

    /// The registry, to [read parts back](Registry::parse) from a result.
    pub fn registry(&self) -> &Registry {
        &self.engine.registry
    }

    /// How many cores the step may use: from 1 to its [`max_cores`](crate::Step::max_cores).
    ///
    /// It never shrinks, and it grows when other steps end, so a long step may ask again.
    pub fn cores(&self) -> usize {
        let granted = self.cores.load(Relaxed);
        self.crew.share.get().map_or(granted, |share| granted.min(share.cores))
    }

    /// How many threads a program should use whose bytes may depend on that, as PyTorch's do.
    ///
    /// For a deterministic step it is its `cpu_count`, or 1, on any machine. Any other gets its [`cores`](Self::cores).
    pub fn threads(&self) -> usize {
        let threads = self.fixed_threads.unwrap_or_else(|| self.cores());
        self.tracker.iter().for_each(|tracker| tracker.add_threads(threads));
        threads
    }

    /// How many bytes of memory the step may plan with: its cores' share of what is free now.
    pub fn memory(&self) -> u64 {
        let all = self.crew.share.get().map_or_else(machine::cores, |share| share.cores);
        self.memory_limit() / all as u64 * self.cores() as u64
    }

    /// How many bytes are free in all, within `ENGINE_MEMORY`. A step that needs more cannot run.
    pub fn memory_limit(&self) -> u64 {
        machine::available_memory() / self.crew.share.get().map_or(1, |share| share.ranks_on_host)
    }

    /// Where to write a Chrome trace of the step, if `--profile` asks for one. It is outside the result.
    pub fn profile(&self) -> Option<PathBuf> {
        self.profile.clone()
    }

    /// Prints a line on standard output, or on standard error if that is kept for `--json`. It is logged.
    pub fn print(&self, text: impl Display) {
        self.engine.console.print(&text);
        self.append_to_log(text);
    }

    /// Tells the user something, and logs it.
    pub fn notice(&self, text: impl Display) {
        self.engine.console.line(format_args!("{}: {text}", self.name));
        self.append_to_log(text);
    }

    /// Adds a line to the step's log, which `engine logs` prints and `--verbose` shows.
    pub fn log(&self, text: impl Display) {
        self.engine.console.detail(&self.name, &text);
        self.append_to_log(text);
    }

    fn append_to_log(&self, text: impl Display) {
        let mut log = self.log.lock().unwrap();
        if log.is_none() {
            *log = File::options().create(true).append(true).open(&self.log_path).ok();
        }
        // A result is worth more than its log, so a failed write does not fail the step.
        let _ = log.as_mut().map(|log| log.write_all(format!("{text}\n").as_bytes()));
    }

    /// Starts showing progress towards `total` of a `unit` such as `updates`, `images` or `bytes`.
    pub fn progress(&self, total: u64, unit: &'static str) -> Progress {
        self.engine.console.progress(&self.name, total, unit)
    }

    /// Adds to one of the step's [counters](crate::Step::COUNTERS). It is reported on failure too.
    pub fn count(&self, counter: &'static str, amount: u64) {
        *self.counters.lock().unwrap().entry(counter).or_default() += amount;
    }

    /// Whether Ctrl-C or SIGTERM came. A long step should then save and return [`Error::interrupted`].
    pub fn interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    /// [`Error::interrupted`] if Ctrl-C or SIGTERM came, for a step with nothing to save.
    pub fn stop_if_interrupted(&self) -> Result<()> {
        if self.interrupted() { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Hashes a selection from the config, such as a tuple of fields, as the key does.
    ///
    /// Inputs and references count by content and parts with their versions. Fields outside the ID and
    /// parts that only watch do not count. `step_extra_dependencies` always do. Include the step's own name
    /// and version.
    pub fn hash(&self, selection: &impl Serialize) -> Result<Digest> {
        Ok(identity::digest(&match &self.extra_dependencies[..] {
            [] => identity::tree(selection, View::Key)?,
            extra => identity::tree(&(selection, extra), View::Key)?,
        }))
    }

    /// The workspace, for its [notes](Workspace::note). Nothing else in it is a step's to touch.
    pub fn workspace(&self) -> &Workspace {
        &self.engine.workspace
    }

    /// What earlier attempts at this very step saved. It is emptied when the step has a result.
    pub fn checkpoints(&self) -> Shelf {
        self.guarded(&self.checkpoints)
    }

    /// What any step saved under this [`hash`](Self::hash), for others to continue from.
    ///
    /// It stays as long as a run that opened it, or that has the step's result. To a forced step it looks
    /// empty, and a step that is never cached gets one that ends with its checkpoints.
    pub fn states(&self, hash: Digest) -> Shelf {
        self.guarded(self.states.lock().unwrap().entry(hash).or_insert_with(|| (self.open_states)(hash)))
    }

    fn guarded(&self, shelf: &Shelf) -> Shelf {
        shelf.clone().guarded(self.guard.clone())
    }
}
