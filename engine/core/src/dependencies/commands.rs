//! The programs and paths that a step's commands name, followed through the shell scripts that they run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::mentions::{self, Mention, Role};
use super::place::{Place, Route, inside};
use super::programs::{has_python_name, is_script, is_shell, is_system, launcher_body, shebang, text_of};
use super::{Dependency, Scene};

/// Variables that name places to search. What is found there counts by itself.
const SEARCHED: [&str; 3] = ["PATH", "PYTHONPATH", "HOME"];
/// Variables that move caches and temporary files, which count no more there than in their usual places.
const CACHES: [&str; 9] = [
    "TMPDIR",
    "TEMP",
    "TMP",
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TORCH_HOME",
    "TRITON_CACHE_DIR",
];
/// What changes in a repository without a change to its files or its commits.
const GIT_BOOKKEEPING: [&str; 5] =
    [".git/index", ".git/FETCH_HEAD", ".git/logs", ".git/objects", ".git/refs/remotes"];

/// Where a text comes from.
#[derive(Clone, Copy, PartialEq)]
enum Author<'a> {
    /// The step's config or inputs.
    User,
    /// The script at this path, which an installer may have written.
    Other(&'a Path),
}

#[derive(Default)]
pub(super) struct Commands {
    variables: BTreeMap<String, String>,
    /// Those of the engine's own environment that were read.
    pub read_variables: BTreeSet<String>,
    /// Those of them that cannot change the result.
    pub untracked_variables: BTreeSet<String>,
    /// Places in which nothing counts.
    pub untracked: Vec<PathBuf>,
    /// Names that are looked for on `PATH`.
    pub programs: BTreeSet<String>,
    /// Those of them that find a program of the user's.
    pub own_programs: BTreeSet<String>,
    pub paths: BTreeMap<PathBuf, Place>,
    /// Where output is sent.
    outputs: BTreeSet<PathBuf>,
    /// Those of them whose earlier content is lost, so that reading them later tells nothing.
    replaced: BTreeSet<PathBuf>,
    /// The interpreters that are named, by a word or by a path.
    pub pythons: BTreeSet<PathBuf>,
    /// Whether one of them may start out of the hook's reach.
    pub isolates_python: bool,
}

impl Commands {
    pub fn new(scene: &Scene, variables: &BTreeMap<String, String>, untracked: &[String]) -> Self {
        let mut commands = Commands { variables: variables.clone(), ..Commands::default() };
        let home = scene.surroundings.home.as_ref().map(|home| home.to_string_lossy().into_owned());
        commands.variables.extend(home.map(|home| ("HOME".to_owned(), home)));
        let caches = CACHES.iter().filter_map(|name| variables.get(*name));
        commands.untracked = untracked
            .iter()
            .chain(caches)
            .map(|path| scene.observer.project.join(commands.expand(path)))
            .collect();
        if let Some(program) = &scene.surroundings.program {
            commands.add_path(scene, program, Place(vec![Route::Program]));
        }
        commands
    }

    fn expand(&self, text: &str) -> String {
        mentions::expand(text, |name| self.variables.get(name).cloned())
    }

    pub fn is_untracked(&self, path: &Path) -> bool {
        self.untracked.iter().any(|untracked| inside(path, untracked).is_some())
    }

    /// Adds a word of the step's command, which may be a whole line for a shell.
    pub fn add_argument(&mut self, scene: &Scene, text: &str) {
        self.add_text(scene, text, Author::User);
    }

    /// Adds a file that the step was given, if it is a script. A `shell` runs it whatever it is called.
    pub fn add_script(&mut self, scene: &Scene, path: &Path, has_shell: bool) {
        self.add_file(scene, path, has_shell, Author::User);
    }

    /// Adds the variables. It comes after the commands, which may show that one names an output.
    pub fn add_variables(&mut self, scene: &Scene) {
        for (_, value) in self.variables.clone().iter().filter(|(name, _)| !SEARCHED.contains(&name.as_str()))
        {
            if !self.outputs.contains(Path::new(value)) {
                self.add_paths(scene, value, Author::User);
                self.add_words(scene, value, false);
            }
        }
    }

    /// Adds text that only a program of the step will read.
    pub fn add_value(&mut self, scene: &Scene, text: &str) {
        self.add_paths(scene, text, Author::User);
    }

    /// Adds a line that a program has started. The paths in it may be ones that the program has just made.
    pub fn add_started(&mut self, scene: &Scene, line: &str) {
        let paths = mentions::paths(line).into_iter().map(|mention| mention.path);
        let (pythons, files): (Vec<_>, Vec<_>) =
            paths.filter(|path| path.is_file()).partition(|path| has_python_name(path));
        for file in files.iter().filter(|file| may_be_input(scene, file)) {
            self.add_file(scene, file, false, Author::Other(file));
        }
        let names_python =
            !pythons.is_empty() || mentions::words(line).any(|it| has_python_name(it.text.as_ref()));
        self.isolates_python |= names_python && mentions::isolates_python(line);
        self.pythons.extend(pythons);
        self.add_words(scene, line, false);
    }

    pub fn add_program(&mut self, scene: &Scene, name: &str) {
        let found = scene.which(name);
        if found.as_ref().is_some_and(|path| self.is_untracked(path))
            || !self.programs.insert(name.to_owned())
        {
            return;
        }
        let Some(path) = found else { return };
        self.pythons.extend(has_python_name(&path).then(|| name.into()));
        if !is_system(&path) && !super::is_python(&path) {
            self.own_programs.insert(name.to_owned());
            self.add_file(scene, &path, false, Author::Other(&path));
        }
    }

    fn add_file(&mut self, scene: &Scene, path: &Path, has_shell: bool, author: Author) {
        let has_shell = has_shell || path.extension().is_some_and(|it| is_shell(&it.to_string_lossy()));
        let Some(text) = (has_shell || is_script(path)).then(|| text_of(path)).flatten() else { return };
        if author != Author::User && launcher_body(path, &text).is_some() {
            return;
        }
        self.add_text(scene, &Vec::from_iter(shebang(&text)).join(" "), author);
        if shebang(&text).any(is_shell) || has_shell && shebang(&text).next().is_none() {
            let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
            self.add_text(scene, &Vec::from_iter(code).join("\n"), author);
        }
    }

    fn add_text(&mut self, scene: &Scene, text: &str, author: Author) {
        self.isolates_python |= mentions::isolates_python(text);
        self.add_paths(scene, text, author);
        self.add_words(scene, text, true);
    }

    fn add_words(&mut self, scene: &Scene, text: &str, with_absent: bool) {
        for word in mentions::words(text) {
            // A depfile is shared and a config is not, so a word that may be a secret must stay out of it.
            if with_absent && word.is_sought || scene.which(word.text).is_some() {
                self.add_program(scene, word.text);
            }
        }
    }

    fn add_paths(&mut self, scene: &Scene, text: &str, author: Author) {
        // A path in the home folder that the text does not spell out is another for each user.
        let home = scene.surroundings.home.as_ref().filter(|_| scene.without_home(text) == text);
        let script = if let Author::Other(script) = author { Some(script) } else { None };
        let mut mentions = mentions::paths(&mentions::expand_script(text, &self.variables, script));
        // What becomes of a value shows in the rest of the text.
        mentions.sort_by_key(|mention| mention.role == Role::Assigned);
        for Mention { path, role } in mentions {
            match (role, script) {
                (Role::Replaced, _) if !self.paths.contains_key(&path) => {
                    self.replaced.insert(path.clone());
                    self.outputs.insert(path);
                }
                (Role::Replaced | Role::Extended, _) => _ = self.outputs.insert(path),
                (Role::Read, _) if self.replaced.contains(&path) => {}
                (Role::Assigned, _) if self.outputs.contains(&path) => {}
                (_, Some(script)) if is_installation(scene, &path, script) => {}
                (_, Some(_)) => self.add_path(scene, &path, Place::seen(scene, &path, &self.own_programs)),
                (_, None) => {
                    let from_home = home.and_then(|home| inside(&path, home)).map(Route::Home);
                    self.add_path(
                        scene,
                        &path,
                        Place(vec![from_home.unwrap_or(Route::Absolute(path.clone()))]),
                    );
                }
            }
        }
    }

    pub fn add_path(&mut self, scene: &Scene, path: &Path, place: Place) {
        let is_python = has_python_name(path) && path.is_file();
        self.pythons.extend(is_python.then(|| path.to_owned()));
        if self.is_untracked(path) || !is_python && !may_be_input(scene, path) {
            return;
        }
        match self.paths.get_mut(path) {
            Some(known) => {
                known.0.extend(Vec::from_iter(place.0.into_iter().filter(|it| !known.0.contains(it))))
            }
            None => {
                self.paths.insert(path.to_owned(), place);
                self.add_file(scene, path, false, Author::Other(path));
            }
        }
    }

    /// The dependency on all that is at `path`, but for untracked places and outputs.
    pub fn content(&self, path: &Path, place: Place) -> Dependency {
        let except = self.untracked.iter().chain(&self.outputs).filter_map(|other| inside(other, path));
        let mut except = Vec::from_iter(except.filter(|inner| *inner != Path::new("")));
        if path.is_dir() {
            let history =
                if self.programs.contains("git") { &GIT_BOOKKEEPING[..] } else { &[".git", ".hg", ".svn"] };
            except.extend(history.iter().map(PathBuf::from));
        }
        Dependency::Content(place, except)
    }
}

/// Whether `script` names this folder as the place of programs, such as its own, and not as one of data.
fn is_installation(scene: &Scene, folder: &Path, script: &Path) -> bool {
    let Some(real) = folder.canonicalize().ok().filter(|real| real.is_dir()) else { return false };
    let in_home = scene.surroundings.home.as_ref().and_then(|home| inside(folder, home));
    script.canonicalize().is_ok_and(|script| script.starts_with(&real))
        || ["bin", "libexec"].iter().any(|name| folder.ends_with(name) || folder.join(name).is_dir())
        || in_home.is_some_and(|inner| inner.as_os_str().as_encoded_bytes().starts_with(b"."))
}

/// Whether it is neither the system's, nor a folder such as `/tmp` or the home folder that holds all manner of things.
pub(super) fn may_be_input(scene: &Scene, path: &Path) -> bool {
    let is_under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let is_virtual = is_under(&["/dev", "/proc", "/sys", "/run"]) && !is_under(&["/dev/shm", "/run/media"]);
    let common = ["/tmp", "/var/tmp", "/dev/shm", "/usr/local"].map(PathBuf::from);
    let mut common = common.into_iter().chain([std::env::temp_dir()]).chain(scene.surroundings.home.clone());
    let is_scratch = ["tmp", "checkpoints"]
        .iter()
        .any(|own| inside(path, &scene.observer.workspace.root().join(own)).is_some());
    !is_virtual && !is_scratch && !is_system(path) && !common.any(|folder| folder.starts_with(path))
}
