//! Where a dependency is, told so that it can be found from another folder or by another user.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Scene;
use crate::Result;

/// The routes by which a program may have come to a file.
///
/// Which one it took is often unknown: the path of a module may stand in a script, or follow from the home
/// folder. So all routes that lead anywhere must give the same answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place(pub Vec<Route>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Route {
    /// From the pipeline's folder.
    Project(PathBuf),
    /// From the user's home folder.
    Home(PathBuf),
    Absolute(PathBuf),
    /// The program that the config names by its path.
    Program,
    /// What a name finds on `PATH`.
    OnPath(String),
    /// From the folder above that of a program on `PATH`, such as the one that has its `bin` and its `lib`.
    Beside(String, PathBuf),
    /// The nearest file of this name above the folders in which programs run.
    Above(String),
}

impl Route {
    pub fn follow(&self, scene: &Scene) -> Option<PathBuf> {
        match self {
            Route::Project(inner) => Some(scene.observer.project.join(inner)),
            Route::Home(inner) => Some(scene.surroundings.home.as_ref()?.join(inner)),
            Route::Absolute(path) => Some(path.clone()),
            Route::Program => scene.surroundings.program.clone(),
            Route::OnPath(name) => scene.which(name),
            Route::Beside(name, inner) => Some(prefix_of(scene, name)?.join(inner)),
            Route::Above(name) => {
                scene.observer.workspace.root().ancestors().map(|it| it.join(name)).find(|it| it.exists())
            }
        }
    }
}

fn prefix_of(scene: &Scene, program: &str) -> Option<PathBuf> {
    Some(scene.which(program)?.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

impl Place {
    /// The place of a path that a program was seen to use. `programs` are the user's own ones that it ran.
    pub fn seen<'p>(scene: &Scene, path: &Path, programs: impl IntoIterator<Item = &'p String>) -> Self {
        let beside =
            |name: &String| Some(Route::Beside(name.clone(), inside(path, &prefix_of(scene, name)?)?));
        let project = inside(path, &scene.observer.project).map(Route::Project);
        let home = scene.surroundings.home.as_ref().and_then(|home| inside(path, home)).map(Route::Home);
        let routes = project.into_iter().chain(home).chain([Route::Absolute(path.to_owned())]);
        Place(routes.chain(programs.into_iter().filter_map(beside)).collect())
    }

    /// Where its routes lead now.
    pub fn locate(&self, scene: &Scene) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = Vec::new();
        for path in self.0.iter().filter_map(|route| route.follow(scene)).filter(|path| path.exists()) {
            if !paths.iter().any(|known| is_same_entry(known, &path)) {
                paths.push(path);
            }
        }
        paths
    }

    /// What `ask` says of it. Routes that disagree give an answer that no run has had.
    pub fn answer(
        &self,
        scene: &Scene,
        ask: impl Fn(&Path) -> Result<Option<String>>,
    ) -> Result<Option<String>> {
        agreed(self.locate(scene).iter().map(|path| ask(path)))
    }
}

/// The answers that there are, with a run of equal ones taken as one.
pub(super) fn agreed(answers: impl Iterator<Item = Result<Option<String>>>) -> Result<Option<String>> {
    let mut answers = answers.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
    answers.dedup();
    Ok((!answers.is_empty()).then(|| answers.join(", ")))
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.first() {
            Some(Route::Project(path) | Route::Absolute(path) | Route::Beside(_, path)) => {
                Path::new(if *path == Path::new("") { "." } else { "" }).join(path).display().fmt(f)
            }
            Some(Route::Home(path)) => write!(f, "~/{}", path.display()),
            Some(Route::OnPath(name) | Route::Above(name)) => f.write_str(name),
            Some(Route::Program) | None => f.write_str("its program"),
        }
    }
}

/// The rest of `path` after `folder`, which may be written with its links resolved there.
pub(super) fn inside(path: &Path, folder: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix(folder).ok().or_else(|| path.strip_prefix(folder.canonicalize().ok()?).ok());
    rest.map(Path::to_owned)
}

/// Whether two paths are one name in one folder. Two links to one Python are two environments.
pub(super) fn is_same_entry(a: &Path, b: &Path) -> bool {
    let folder = |path: &Path| path.parent()?.canonicalize().ok();
    a == b || a.file_name() == b.file_name() && folder(a).is_some_and(|a| Some(a) == folder(b))
}
