//! From what the Python processes of a step did to what the step depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine_workspace::Digest;

use super::commands::{Commands, may_be_input};
use super::place::{Place, Route, inside, is_same_entry};
use super::python::{Event, Imports, Kind, Usage};
use super::{Dependency, Observer, Scene, is_python};

/// What pyenv, asdf, mise, uv and pixi choose an interpreter and its packages by.
const LAUNCHER_FILES: [&str; 5] = [".python-version", ".tool-versions", "mise.toml", "uv.lock", "pixi.lock"];
/// The parts of an installation that go with its version.
const INSTALLED: [&str; 8] = ["lib", "lib64", "DLLs", "include", "share", "etc", "ssl", "conda-meta"];
const SYSTEM_DATA: [&str; 5] = ["/etc", "/usr/share", "/var/lib/dpkg", "/var/cache", "/private/etc"];
/// A file up to this size is hashed as soon as it is read, so that saving it unchanged later costs nothing.
const SMALL: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Processes {
    pub interpreters: BTreeMap<PathBuf, Usage>,
    /// The folders of their standard libraries and the like.
    installed: BTreeSet<PathBuf>,
    /// What was read before the step wrote it, with a glance from that time.
    reads: Vec<(Event, Option<Glance>)>,
    /// Those of them that the code only spells out.
    named: BTreeSet<PathBuf>,
    pub written: BTreeSet<PathBuf>,
}

impl Processes {
    pub fn add(&mut self, scene: &Scene, commands: &mut Commands, event: Event) {
        let (path, usage) =
            (PathBuf::from(&event.subject), self.interpreters.entry(event.interpreter.clone()).or_default());
        match event.kind {
            Kind::Library => _ = self.installed.insert(path),
            Kind::Prefix => self.installed.extend(INSTALLED.map(|name| path.join(name))),
            Kind::Search if usage.folders.contains(&path) => {}
            Kind::Search => usage.folders.push(path),
            Kind::Module => _ = usage.modules.insert(event.subject),
            Kind::Variable => _ = commands.read_variables.insert(event.subject),
            Kind::Blind => usage.is_blind = true,
            Kind::Write => {
                // So the code named it as an output. Had it been read as well, that has an event of its own.
                if self.named.remove(&path) {
                    self.reads.retain(|(read, _)| read.kind != Kind::Named || read.subject != event.subject);
                }
                self.written.insert(path);
            }
            Kind::Command => commands.add_started(scene, &event.subject),
            Kind::Program if path.components().count() == 1 => commands.add_program(scene, &event.subject),
            Kind::Program => {}
            Kind::Code | Kind::Read | Kind::Named | Kind::Tree | Kind::List => {
                if !self.written.contains(&path) && self.counts(scene, commands, event.kind, &path) {
                    self.named.extend((event.kind == Kind::Named).then(|| path.clone()));
                    let glance = glance(scene, &path);
                    // A folder has often had the step's own output added by now, which its time cannot tell.
                    let glance = glance.filter(|_| event.is_current() || event.kind == Kind::List);
                    self.reads.push((event, glance));
                }
            }
        }
    }

    fn counts(&self, scene: &Scene, commands: &Commands, kind: Kind, path: &Path) -> bool {
        if is_metadata(path) {
            return false;
        } else if is_in_site(path) {
            return matches!(kind, Kind::Code | Kind::Read) && !commands.is_untracked(path);
        }
        // Settings, credentials and caches.
        let is_private = || {
            let inner =
                scene.surroundings.home.as_ref().and_then(|home| inside(path, home)).unwrap_or_default();
            let is_hidden = inner.as_os_str().as_encoded_bytes().starts_with(b".")
                || inner.starts_with("Library/Caches")
                || inner.starts_with("AppData");
            let is_in_project = inside(path, &scene.observer.project).is_some_and(|rest| rest != inner);
            is_hidden && !is_in_project || SYSTEM_DATA.iter().any(|folder| path.starts_with(folder))
        };
        !self.is_installed(path)
            && may_be_input(scene, path)
            && !commands.is_untracked(path)
            && !is_python(path)
            && (kind == Kind::Code || !is_private())
    }

    fn is_installed(&self, path: &Path) -> bool {
        !is_in_site(path) && self.installed.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether the step itself made what is at `path`, and read nothing that was there before.
    pub fn is_output(&self, path: &Path) -> bool {
        let was_read = |(event, _): &(Event, _)| Path::new(&event.subject) == path && !event.was_absent();
        self.written.contains(path) && !self.reads.iter().any(was_read)
    }

    /// The names of what the step wrote in `folder`.
    fn outputs_in(&self, folder: &Path) -> Vec<String> {
        let inside = self.written.iter().filter(|file| file.parent() == Some(folder));
        inside.filter_map(|file| Some(file.file_name()?.to_str()?.to_owned())).collect()
    }

    /// A file that is no longer as it was when it was read.
    pub fn changed_file(&self, scene: &Scene) -> Option<&str> {
        let is_changed = |(event, then): &&(Event, Option<Glance>)| {
            let path = Path::new(&event.subject);
            let is_own_doing = event.was_absent() && self.written.contains(path);
            let was_temporary = matches!(event.kind, Kind::Read | Kind::Named) && !path.exists();
            let is_alike = || match (then, glance(scene, path)) {
                (Some(Glance::Names(then)), Some(Glance::Names(now))) => {
                    then.symmetric_difference(&now).all(|name| self.written.contains(&path.join(name)))
                }
                (Some(then), now) => Some(then) == now.as_ref(),
                (None, _) => false,
            };
            event.kind != Kind::Tree && !event.is_current() && !is_own_doing && !was_temporary && !is_alike()
        };
        self.reads.iter().find(is_changed).map(|(event, _)| event.subject.as_str())
    }

    /// Whether the state of `file` is accounted for: it was read as it is, or the step wrote it.
    pub fn knows(&self, file: &Path) -> bool {
        let (real, read) =
            (file.canonicalize().ok(), self.reads.iter().map(|(event, _)| Path::new(&event.subject)));
        read.chain(self.written.iter().map(PathBuf::as_path))
            .any(|known| known.file_name() == file.file_name() && known.canonicalize().ok() == real)
    }

    pub fn dependencies(&self, scene: &Scene, commands: &Commands) -> Vec<Dependency> {
        let place_of = |path: &Path| Place::seen(scene, path, &commands.own_programs);
        let trees = self.reads.iter().filter(|(event, _)| event.kind == Kind::Tree);
        let trees: BTreeSet<&Path> = trees.map(|(event, _)| Path::new(&event.subject)).collect();
        let mut dependencies =
            Vec::from_iter(trees.iter().map(|tree| commands.content(tree, place_of(tree))));
        let programs = Vec::from_iter(commands.own_programs.iter().filter_map(|name| scene.which(name)));
        let is_covered = |path: &Path| {
            path.ancestors().any(|folder| trees.contains(folder) || commands.paths.contains_key(folder))
                || programs.iter().any(|program| is_same_entry(program, path))
        };
        for (executable, usage) in &self.interpreters {
            let reads = self.reads.iter().filter(|(event, _)| event.interpreter == *executable);
            let paths =
                reads.map(|(event, _)| PathBuf::from(&event.subject)).filter(|path| !is_covered(path));
            let is_searched =
                |folder: &&PathBuf| !self.is_installed(folder) && !commands.is_untracked(folder);
            let folders = usage.folders.iter().filter(is_searched).cloned().collect();
            let mut usage = Usage { folders, paths: paths.collect(), ..usage.clone() };
            let place = known_routes(scene, commands, executable).unwrap_or_else(|| {
                dependencies.extend(launcher_files(executable, &place_of));
                place_of(executable)
            });
            dependencies.push(Dependency::Imports(Imports::of(
                scene,
                (executable, place),
                &mut usage,
                &place_of,
            )));
            dependencies.extend(usage.paths.iter().map(|path| {
                if path.is_dir() {
                    Dependency::Names(place_of(path), self.outputs_in(path))
                } else {
                    commands.content(path, place_of(path))
                }
            }));
        }
        dependencies
    }
}

fn is_in_site(path: &Path) -> bool {
    path.ancestors().any(super::python::is_site)
}

/// Libraries read that of every package, used or not.
fn is_metadata(path: &Path) -> bool {
    path.ancestors()
        .filter_map(Path::extension)
        .any(|extension| extension == "dist-info" || extension == "egg-info")
}

/// The content of a small file of the user's, or the names in a folder.
#[derive(PartialEq)]
enum Glance {
    Content(Digest),
    Names(Arc<BTreeSet<String>>),
}

fn glance(scene: &Scene, path: &Path) -> Option<Glance> {
    let found = path.metadata().ok().filter(|_| !is_in_site(path))?;
    if found.is_dir() {
        return Some(Glance::Names(
            Observer::new(&scene.observer.workspace, &scene.observer.project).names(path),
        ));
    }
    (found.is_file() && found.len() <= SMALL).then(|| Digest::of_file(path).ok().map(Glance::Content))?
}

/// How the step's commands lead to the interpreter at `executable`, unless a launcher chose it.
fn known_routes(scene: &Scene, commands: &Commands, executable: &Path) -> Option<Place> {
    let leads_there =
        |route: &Route| route.follow(scene).is_some_and(|path| is_same_entry(&path, executable));
    let name = executable.file_name()?.to_string_lossy().into_owned();
    let named = commands.paths.values().flat_map(|place| place.0.iter().cloned());
    let on_path = commands.programs.iter().cloned().map(Route::OnPath);
    let in_bin = Path::new(executable.parent()?.file_name()?).join(&name);
    let beside = commands.own_programs.iter().map(|program| Route::Beside(program.clone(), in_bin.clone()));
    let mut routes = Vec::from_iter(named.chain(on_path).chain(beside).filter(leads_there));
    if routes.is_empty() {
        routes.extend(Some(Route::OnPath(name)).filter(leads_there));
    }
    // A command may have put it on `PATH` itself, as by a virtual environment's `activate`.
    let is_near = |path: &PathBuf| {
        !is_python(path) && (executable.starts_with(path) || path.parent() == executable.parent())
    };
    if !routes.is_empty() && commands.paths.keys().any(is_near) {
        routes.push(Route::Absolute(executable.to_owned()));
    }
    (!routes.is_empty()).then_some(Place(routes))
}

fn launcher_files(executable: &Path, place_of: &dyn Fn(&Path) -> Place) -> Vec<Dependency> {
    let versions = executable.ancestors().find(|folder| folder.ends_with("versions"));
    let global = versions.map(|versions| place_of(&versions.with_file_name("version")));
    let local = LAUNCHER_FILES.map(|name| Place(vec![Route::Above(name.to_owned())]));
    local.into_iter().chain(global).map(|place| Dependency::Content(place, Vec::new())).collect()
}
