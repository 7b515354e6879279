//! Finding out what the programs of a step depend on, while they run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use super::checkpoints::Checkpoints;
use super::commands::Commands;
use super::processes::Processes;
use super::programs::is_shell;
use super::python::{Event, Trace};
use super::tracker::{Sighting, changed};
use super::{Dependency, Observer, Place, Scene, Startup, Tracker};
use crate::{Context, Result};

/// How far a file server's clock may be ahead. A time beyond that is not that of a write.
const SKEW: Duration = Duration::from_secs(60);

/// What a step's config tells about the programs that it runs.
pub struct Launch<'a> {
    /// The program and its arguments.
    pub command: Vec<Argument<'a>>,
    /// Other files that it was given, and may run.
    pub scripts: Vec<PathBuf>,
    /// The environment variables that the config sets.
    pub variables: &'a BTreeMap<String, String>,
    /// Other text that it gets, in which paths count.
    pub values: Vec<&'a str>,
    /// Files and folders that cannot change the result.
    pub untracked: Vec<String>,
}

/// A word of a command.
pub enum Argument<'a> {
    /// Text. The programs and the absolute paths that it names count.
    Text(&'a str),
    /// A file that is an input of the step already.
    File(&'a std::path::Path),
}

/// Reports what the programs of a step depend on: what their [`Launch`] names, and what each Python among them
/// imports, reads and starts.
///
/// Make it before they start, give them its [`python_path`](Self::python_path), call
/// [`catch_up`](Self::catch_up) while they run, and [`finish`](Self::finish) when they have ended.
#[derive(Default)]
pub struct Recorder<'a> {
    recording: Option<Recording<'a>>,
    checkpoints: Option<Checkpoints<'a>>,
}

struct Recording<'a> {
    tracker: &'a Tracker,
    observer: Observer,
    trace: Trace,
    commands: Commands,
    processes: Processes,
    started: Duration,
}

impl<'a> Recorder<'a> {
    /// It does nothing unless the step has [surroundings](crate::Step::surroundings) and its result is kept.
    pub fn new(context: &'a Context, launch: &Launch) -> Result<Self> {
        let Some(tracker) = &context.tracker else { return Ok(Self::default()) };
        let observer = tracker.observer();
        let scene = &Scene { observer: &observer, surroundings: &tracker.surroundings };
        let mut commands = Commands::new(scene, launch.variables, &launch.untracked);
        let (mut has_shell, mut line) = (false, String::new());
        for (position, argument) in launch.command.iter().enumerate() {
            match *argument {
                Argument::Text(text) => {
                    if position == 0 && !text.contains(std::path::is_separator) {
                        commands.add_program(scene, text);
                    }
                    commands.add_argument(scene, text);
                    has_shell = is_shell(text) || has_shell && text.starts_with('-') && !text.ends_with('c');
                    line += &format!("{text} ");
                }
                Argument::File(path) => {
                    commands.add_script(scene, path, has_shell);
                    has_shell = position == 0 && is_shell(&path.to_string_lossy());
                    line += &format!("{} ", path.display());
                }
            }
        }
        commands.isolates_python |= super::mentions::isolates_python(&line);
        launch.scripts.iter().for_each(|script| commands.add_script(scene, script, false));
        launch.values.iter().for_each(|value| commands.add_value(scene, value));
        commands.add_variables(scene);

        let (trace, processes) = (Trace::new(context.scratch()?)?, Processes::default());
        let recording = Recording { tracker, observer, trace, commands, processes, started: now() };
        recording.report_commands();
        Ok(Self { recording: Some(recording), checkpoints: None })
    }

    /// The counter that says whether an attempt has saved a checkpoint.
    pub const SAVED: &'static str = "checkpoints_saved";

    /// The value of `PYTHONPATH` for programs that would otherwise get `given`.
    pub fn python_path(&self, given: Option<OsString>) -> Option<OsString> {
        let Some(recording) = &self.recording else { return given };
        Some(recording.trace.python_path(given))
    }

    /// Where a copy of a Python with a [`Startup`] is to report, if anywhere.
    pub fn trace_folder(&self) -> Option<&Path> {
        self.recording.as_ref().map(|recording| recording.trace.folder())
    }

    /// Counts files and folders that the programs may read unseen. One that they only write does not count.
    pub fn add_paths(&mut self, paths: Vec<PathBuf>) {
        let Some(Recording { tracker, observer, commands, .. }) = &mut self.recording else { return };
        let scene = &Scene { observer, surroundings: &tracker.surroundings };
        paths.iter().for_each(|path| commands.add_path(scene, path, Place::seen(scene, path, [])));
        self.recording.iter().for_each(Recording::report_commands);
    }

    /// Counts what a Python has used so far, but for the source of some `modules`, which the step's key counts.
    pub fn inherit(&mut self, startup: &mut Startup, modules: &[(String, PathBuf)]) -> Result<()> {
        let Some(recording) = &mut self.recording else { return Ok(()) };
        recording.add(startup.events_without(modules)?);
        Ok(())
    }

    /// These do not count, even if Python reads them.
    pub fn ignore_variables(&mut self, names: &[String]) {
        self.recording
            .iter_mut()
            .for_each(|it| it.commands.untracked_variables.extend(names.iter().cloned()));
    }

    /// Lets the programs keep checkpoints and log metrics, and returns the variables that say where.
    ///
    /// Earlier checkpoints stay only if all that was used up to them is as it was. That then counts for the result.
    pub fn keep_checkpoints(&mut self, context: &'a Context) -> Result<[(&'static str, PathBuf); 2]> {
        let checkpoints = self.checkpoints.insert(Checkpoints::new(context));
        let restore = |recording: &Recording| recording.tracker.restore(&checkpoints.record);
        let goes_on = checkpoints.exist() && self.recording.as_ref().is_none_or(restore);
        if checkpoints.exist() && !goes_on {
            context.notice("starting afresh, as something that it used has changed since its checkpoints");
        }
        checkpoints.open(goes_on)
    }

    pub(crate) fn has_checkpoints(&self) -> bool {
        self.checkpoints.as_ref().is_some_and(Checkpoints::exist)
    }

    /// Looks at what was used since the last call. The sooner that is, the less an edit can blur.
    pub fn catch_up(&mut self) {
        let has_saved = self.checkpoints.as_mut().is_some_and(Checkpoints::have_changed);
        self.recording.iter_mut().for_each(|recording| _ = recording.catch_up());
        if let Some(Checkpoints { context, record, .. }) = self.checkpoints.as_ref().filter(|_| has_saved) {
            context.count(Self::SAVED, 1);
            self.recording.iter().for_each(|recording| recording.save(record));
        }
    }

    /// Reports the rest. `command` gives a program the environment that the step's own had.
    pub fn finish(mut self, command: impl Fn(&OsStr) -> Command) -> Result<()> {
        if let Some(mut recording) = self.recording.take() {
            recording.catch_up();
            if recording.commands.isolates_python || recording.processes.interpreters.is_empty() {
                recording.probe_pythons(command);
            }
            recording.report_processes();
        }
        self.checkpoints.take().map_or(Ok(()), |checkpoints| checkpoints.finish())
    }
}

/// A program that is interrupted may save as it ends.
impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        if self.checkpoints.is_some() {
            self.catch_up();
        }
    }
}

impl Recording<'_> {
    fn report_commands(&self) {
        let Commands { programs, paths, read_variables, untracked_variables, .. } = &self.commands;
        let programs = programs.iter().cloned().map(Dependency::Program);
        let paths = paths.iter().map(|(path, place)| self.commands.content(path, place.clone()));
        let variables = read_variables.difference(untracked_variables).cloned().map(Dependency::Variable);
        programs.chain(paths).chain(variables).for_each(|dependency| self.tracker.add(dependency, |_| ()));
    }

    /// Returns an interpreter that was heard of, if any was.
    fn catch_up(&mut self) -> Option<PathBuf> {
        let events = self.trace.news().map_err(|error| self.tracker.doubt(error)).ok()?;
        let interpreter = events.last()?.interpreter.clone();
        self.add(events);
        Some(interpreter)
    }

    fn add(&mut self, events: Vec<Event>) {
        let scene = Scene { observer: &self.observer, surroundings: &self.tracker.surroundings };
        events.into_iter().for_each(|event| self.processes.add(&scene, &mut self.commands, event));
        self.report_commands();
    }

    /// Writes what was used so far into `record`, for a later attempt.
    fn save(&self, record: &Path) {
        let observer = self.tracker.observer();
        let scene = &Scene { observer: &observer, surroundings: &self.tracker.surroundings };
        if let Some(file) = self.processes.changed_file(scene) {
            self.tracker.doubt(changed(&format!("`{file}`")));
        }
        self.tracker.save(record, self.processes.dependencies(scene, &self.commands));
    }

    /// Starts each Python that may have run unwatched, to learn which it is. All that it can import then counts.
    fn probe_pythons(&mut self, command: impl Fn(&OsStr) -> Command) {
        for python in self.commands.pythons.clone() {
            // What cannot start has not run either.
            let _ = command(python.as_os_str())
                .args(["-c", ""])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status();
            if let Some(usage) = self.catch_up().and_then(|it| self.processes.interpreters.get_mut(&it)) {
                usage.is_blind = true;
            }
        }
    }

    fn report_processes(mut self) {
        let (tracker, observer, processes) = (self.tracker, self.tracker.observer(), &self.processes);
        let scene = &Scene { observer: &observer, surroundings: &tracker.surroundings };
        for (path, place) in
            self.commands.paths.extract_if(.., |path, _| processes.is_output(path)).collect::<Vec<_>>()
        {
            tracker.remove(&self.commands.content(&path, place));
        }
        let inspect = |Sighting { evidence, .. }: &Sighting| {
            let (mut files, during) =
                (evidence.iter().flat_map(|(_, it)| &it.files), self.started..now() + SKEW);
            if let Some(file) =
                files.find(|file| during.contains(&file.modified) && !processes.knows(&file.path))
            {
                tracker.doubt(changed(&format!("`{}`", file.path.display())));
            }
        };
        processes.dependencies(scene, &self.commands).into_iter().for_each(|it| tracker.add(it, inspect));
        if let Some(file) = processes.changed_file(scene) {
            tracker.doubt(changed(&format!("`{file}`")));
        }
    }
}

fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
