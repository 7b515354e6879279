//! The Python code of one pipeline: what its modules hold, and the workers that have imported them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use engine_core::dependencies::{Recorder, Startup};
use engine_core::process::{GPU_LISTS, Python};
use engine_core::{Context, Engine, Error, Registry, Result, ResultExt, Source, machine};
use serde_json::json;
use tempfile::TempDir;

use crate::function::{Function, Module, Origin};
use crate::step::PythonStep;
use crate::worker::{DIGEST, Worker};

pub(crate) struct Project {
    engine: Engine,
    pub folder: PathBuf,
    pub python: Python,
    modules: Mutex<BTreeMap<String, Arc<Module>>>,
    /// The one that was used last comes last.
    idle: Mutex<Vec<Loaded>>,
}

/// A worker that has imported a module.
pub(crate) struct Loaded {
    pub worker: Worker,
    pub startup: Startup,
    /// The user's modules among those that it imported, with their files.
    pub modules: Vec<(String, PathBuf)>,
    /// The module's place, and the worker's threads.
    key: (String, usize),
    _folder: TempDir,
}

/// Gives a pipeline the step `python`, and one for each step in the packages that it includes.
pub(crate) fn extend(registry: &mut Registry, engine: &Engine, source: &Source) -> Result<()> {
    let (folder, modules, idle) = (source.folder(), Mutex::default(), Mutex::default());
    let python = Python::new(vec![folder.clone()]);
    let project = Arc::new(Project { engine: engine.clone(), folder, python, modules, idle });
    let mut steps = BTreeMap::new();
    for package in &source.invocation().packages {
        let found = project.steps_in(package, &source.invocation().folder);
        for (name, function, origin) in found.context(format!("cannot include `{package}`"))? {
            // A module also holds the steps that it imports. Each is taken from its own module, if that is included.
            let known = steps.entry(name.clone()).or_insert_with(|| (function.clone(), origin.clone()));
            if engine.registry.has_step(&name) || known.1.0 != origin.0 {
                let other =
                    if known.1.0 != origin.0 { format!("`{}`", known.0) } else { "a built-in step".into() };
                let error = Error::new(format!("`{function}` and {other} are both called `{name}`"));
                return Err(error.hint("give it another `name` in `engine.step`"));
            } else if origin.1 {
                *known = (function, origin);
            }
        }
    }
    for (name, (function, _)) in steps {
        let project = project.clone();
        registry.step_read_by(&name, move |fields| PythonStep::named(&project, &function, fields));
    }
    registry.step_read_by("python", move |fields| PythonStep::read(&project, fields));
    Ok(())
}

impl Project {
    /// The name, the `PLACE:NAME` and the origin of each step in a module and its submodules, or of the one that is named.
    fn steps_in(&self, written: &str, current: &std::path::Path) -> Result<Vec<(String, String, Origin)>> {
        let (place, only) =
            Python::split(written).map_or((written, None), |(place, name)| (place, Some(name)));
        // Tango also takes a package's folder, and looks in the current one.
        let path = current.join(place);
        let files = [path.clone(), path.join("__init__.py"), current.join(place.replace('.', "/") + ".py")];
        let file = files.into_iter().find(|file| file.is_file() && engine_core::extension(file) == "py");
        let place = file.as_ref().map_or(place.into(), |file| file.to_string_lossy());
        let module = self.module(&place)?;
        let wanted = module.functions.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
        let step = |(name, it): (&String, &Function)| {
            Some((it.options.name.clone()?, format!("{place}:{name}"), it.origin.clone()))
        };
        let mut steps = Vec::from_iter(wanted.filter_map(step));
        for inner in module.submodules.iter().filter(|_| only.is_none()) {
            let beside = |file: &PathBuf| {
                let inner = file.with_file_name(inner);
                (if inner.is_dir() { inner } else { inner.with_extension("py") }).display().to_string()
            };
            steps.extend(self.steps_in(&file.as_ref().map_or(format!("{place}.{inner}"), beside), current)?);
        }
        Ok(steps)
    }

    /// The function of a `PLACE:NAME`, and the place that it counts as.
    pub fn function(&self, written: &str) -> Result<(Function, String)> {
        let (place, name) = Python::split(written)?;
        if place.ends_with(".py") && !self.folder.join(place).is_file() {
            return Err(engine_core::missing_file(place, &self.folder.join(place)));
        }
        let module = self.module(place)?;
        let unknown =
            || Error::unknown("function", name, module.functions.keys()).context(format!("in `{place}`"));
        Ok((module.functions.get(name).ok_or_else(unknown)?.clone(), module.place.clone()))
    }

    /// It starts Python only if something has changed that importing the module uses.
    fn module(&self, place: &str) -> Result<Arc<Module>> {
        let place = &self.canonical(place);
        if let Some(known) = self.modules.lock().unwrap().get(place) {
            return Ok(known.clone());
        }
        let question = (place, &self.folder, self.python.program(), *DIGEST);
        let label = std::path::Path::new(place).file_name().unwrap_or_default().to_string_lossy();
        let module = self.engine.inquire(
            (&label, &question),
            (&self.folder, self.python.surroundings()),
            |context| {
                let mut recorder = Recorder::new(context, &self.python.launch())?;
                let mut loaded = self.take(place, 1, context)?;
                let module: Module =
                    loaded.worker.ask(json!({"kind": "describe"}), &[], context, &mut Recorder::default())?;
                recorder.inherit(&mut loaded.startup, &[])?;
                recorder.finish(|program| Python::command(program, None, &self.folder))?;
                self.give_back(loaded);
                Ok(module)
            },
        )?;
        Ok(self.modules.lock().unwrap().entry(place.clone()).or_insert(module.into()).clone())
    }

    fn canonical(&self, place: &str) -> String {
        let file = || PathBuf::from_iter(self.folder.join(place).components()).display().to_string();
        if place.ends_with(".py") { file() } else { place.to_owned() }
    }

    /// A worker that has imported the module at `place`.
    pub fn take(&self, place: &str, threads: usize, context: &Context) -> Result<Loaded> {
        let key = (self.canonical(place), threads);
        let mut idle = self.idle.lock().unwrap();
        let known = idle.iter().rposition(|loaded| loaded.key == key).map(|position| idle.remove(position));
        drop(idle);
        if let Some(mut loaded) = known
            && loaded.worker.process.catch_up(context)
        {
            return Ok(loaded);
        }
        let folder = self.engine.workspace.scratch()?;
        let [scratch, temporary] = ["scratch", "tmp"].map(|name| folder.path().join(name));
        [&scratch, &temporary].into_iter().try_for_each(fs::create_dir)?;
        let startup = Startup::new(&scratch)?;
        let search_path = startup.python_path(self.python.search_path());
        let mut command = Python::command(self.python.program().as_os_str(), Some(search_path), &temporary);
        command
            .current_dir(&self.folder)
            .envs(GPU_LISTS.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(["ENGINE_CORES", "OMP_NUM_THREADS"].map(|name| (name, threads.to_string())))
            .envs([("ENGINE_WORKER", "1"), ("MPLBACKEND", "agg")]);
        let mut worker = Worker::start(command, &scratch, "steps")?;
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let variables = BTreeMap::from_iter(std::env::vars_os().filter_map(text));
        let request = json!({"kind": "load", "place": key.0, "variables": variables});
        let modules = worker.ask(request, &[], context, &mut Recorder::default())?;
        Ok(Loaded { worker, startup, modules, key, _folder: folder })
    }

    /// Keeps it for the next step of its module.
    pub fn give_back(&self, loaded: Loaded) {
        let mut idle = self.idle.lock().unwrap();
        idle.extend(loaded.worker.is_alive.then_some(loaded));
        if idle.len() > machine::cores().max(4) {
            idle.remove(0);
        }
    }
}
