//! The imports of one interpreter, as questions that can be answered without it.
//!
//! Each question is put to every folder that Python searches, and not just to the first that has the module. So
//! a new module that hides an old one, or that a failed import would now find, changes an answer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use engine_workspace::Answers;
use serde::{Deserialize, Serialize};

use super::installation::{Installation, startup_files};
use super::packages::{is_site, normalized, packages_in};
use super::{CODE_EXTENSIONS, top_level};
use crate::Result;
use crate::dependencies::observer::Selection;
use crate::dependencies::place::{Place, agreed, inside};
use crate::dependencies::{Scene, add};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::dependencies) struct Imports {
    interpreter: Place,
    /// What it searched beside the folders of its installation.
    folders: Vec<Place>,
    /// The names that it looked for, found or not.
    modules: BTreeSet<String>,
    /// The installed packages that it read from.
    packages: BTreeSet<String>,
    /// The other files that it read, and the folders that it listed, by their paths from a searched folder.
    files: BTreeSet<String>,
    /// Whether it found code by some means of an editable install that is not understood here.
    has_finders: bool,
    /// Whether it could not be watched, so that all that it can import counts.
    is_blind: bool,
}

/// What a Python process was seen to use, outside its standard library.
#[derive(Clone, Default)]
pub(in crate::dependencies) struct Usage {
    pub folders: Vec<PathBuf>,
    pub modules: BTreeSet<String>,
    pub paths: BTreeSet<PathBuf>,
    pub is_blind: bool,
}

impl Imports {
    /// The questions for what the Python at `executable` used. It takes the paths that they cover out of `usage`.
    pub fn of(
        scene: &Scene,
        (executable, interpreter): (&Path, Place),
        usage: &mut Usage,
        place_of: &dyn Fn(&Path) -> Place,
    ) -> Self {
        let mut searched = Installation::of(scene, executable).folders;
        let is_known = |folder: &PathBuf| {
            searched.iter().any(|known| {
                // What a package adds from its own folder goes with its version.
                folder.canonicalize().is_ok_and(|it| known.canonicalize().is_ok_and(|known| it == known))
                    || is_site(known) && folder.starts_with(known)
            })
        };
        let further = Vec::from_iter(usage.folders.iter().filter(|folder| !is_known(folder)).cloned());
        let folders = further.iter().map(|folder| place_of(folder)).collect();
        searched.extend(further);

        let tops: BTreeSet<&str> = usage.modules.iter().map(|name| top_level(name)).collect();
        let (mut packages, mut files) = (BTreeSet::new(), BTreeSet::new());
        // The deepest first, since a project may hold its environment.
        searched.sort_by_key(|folder| std::cmp::Reverse(folder.components().count()));
        for folder in &searched {
            let mut used = BTreeSet::new();
            usage.paths.retain(|path| {
                let Some(name) = inside(path, folder).map(|it| it.to_string_lossy().replace('\\', "/"))
                else {
                    return true;
                };
                // The path of any other file did not come from the search.
                let is_in_module = tops.contains(top_level(&name)) || is_site(folder);
                used.extend(is_in_module.then_some(name));
                !is_in_module
            });
            let mut loose = used.clone();
            for package in packages_in(scene, folder).into_iter().filter(|_| !used.is_empty()) {
                let owned = package.owned(&used);
                if !owned.is_empty() || used.iter().any(|name| normalized(top_level(name)) == package.name) {
                    packages.insert(package.name.clone());
                }
                owned.into_iter().for_each(|name| _ = loose.remove(name));
            }
            files.extend(loose.into_iter().filter(|name| !is_site(folder) || folder.join(name).is_file()));
        }
        // Which modules an installed package has goes with its version.
        let own: BTreeSet<&str> = files.iter().map(|name| top_level(name)).collect();
        let is_open = |name: &&String| {
            let parent = name.rsplit_once('.').map(|(parent, _)| parent.replace('.', "/"));
            let is_regular =
                |parent: &String| searched.iter().any(|it| it.join(parent).join("__init__.py").exists());
            own.contains(top_level(name)) || !parent.as_ref().is_some_and(is_regular)
        };
        let modules = usage.modules.iter().filter(is_open).cloned().collect();
        let has_finders = usage.paths.iter().any(|path| super::may_hold_code(path) && path.is_file());
        Imports { interpreter, folders, modules, packages, files, has_finders, is_blind: usage.is_blind }
    }

    pub fn answer(&self, scene: &Scene, answers: &mut Answers) -> Result<()> {
        let mut all = Vec::new();
        for executable in self.interpreter.locate(scene) {
            all.push(self.answers_of(scene, &executable)?);
        }
        all.dedup();
        all.into_iter().flatten().for_each(|(label, answer)| add(answers, label, &answer));
        Ok(())
    }

    fn answers_of(&self, scene: &Scene, executable: &Path) -> Result<Answers> {
        let (observer, whole) = (scene.observer, || Selection::AllBut(Vec::new()));
        let mut folders = Vec::from_iter(self.folders.iter().flat_map(|place| place.locate(scene)));
        folders.extend(Installation::of(scene, executable).folders);
        let mut answers = Answers::new();
        let mut note = |label: String, answer: Option<String>| answers.extend(answer.map(|it| (label, it)));
        note("the version of Python".to_owned(), super::version(scene, executable)?);

        let mut versions: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for package in folders.iter().flat_map(|folder| packages_in(scene, folder)) {
            if self.is_blind || self.packages.contains(&package.name) {
                versions.entry(package.name.clone()).or_default().push(package.identity(scene));
            }
        }
        for (name, versions) in versions {
            note(format!("the package `{name}`"), agreed(versions.into_iter().map(|it| Ok(Some(it))))?);
        }
        for name in &self.modules {
            note(
                format!("the module `{name}`"),
                agreed(folders.iter().map(|it| Ok(form_of(scene, it, name))))?,
            );
        }
        for name in &self.files {
            let content = |path: PathBuf| {
                if path.is_dir() {
                    Ok(observer.names_digest(&path, &[]))
                } else {
                    observer.content(&path, whole())
                }
            };
            note(format!("`{name}`"), agreed(folders.iter().map(|folder| content(folder.join(name))))?);
        }
        let (sites, own): (Vec<_>, Vec<_>) = folders.iter().partition(|folder| is_site(folder));
        if self.has_finders || self.is_blind {
            let files = sites.iter().flat_map(|site| startup_files(scene, site));
            note(
                "the editable installs".to_owned(),
                agreed(files.map(|file| observer.content(&file, whole())))?,
            );
        }
        if self.is_blind {
            let code = own.iter().map(|folder| observer.content(folder, Selection::PythonCode));
            let loose = sites.iter().flat_map(|site| {
                Vec::from_iter(
                    observer.names(site).iter().filter(|it| it.ends_with(".py")).map(|it| site.join(it)),
                )
            });
            let loose = loose.map(|file| observer.content(&file, whole()));
            note("the code that Python can import".to_owned(), agreed(code.chain(loose))?);
        }
        Ok(answers)
    }
}

/// What `folder` has for the module `name`, in words.
fn form_of(scene: &Scene, folder: &Path, name: &str) -> Option<String> {
    let (parent, last) = name.rsplit_once('.').unwrap_or(("", name));
    let parent = if parent.is_empty() { folder.to_owned() } else { folder.join(parent.replace('.', "/")) };
    let names = scene.observer.names(&parent);
    let mut forms = Vec::new();
    for entry in names.range(last.to_owned()..).take_while(|entry| entry.starts_with(last)) {
        let (file, form) = match entry[last.len()..].rsplit_once('.') {
            None if entry == last && parent.join(entry).is_dir() => {
                (parent.join(entry).join("__init__.py"), "package")
            }
            Some((_, extension)) if top_level(entry) == last && CODE_EXTENSIONS.contains(&extension) => (
                parent.join(entry),
                if extension.starts_with("py") && extension != "pyd" { "module" } else { "extension" },
            ),
            _ => continue,
        };
        scene.observer.note(&file);
        forms.push(if file.exists() { form } else { "namespace" });
    }
    let origin = if is_site(folder) { "installed" } else { "own" };
    (!forms.is_empty()).then(|| format!("{origin} {}", forms.join(" and ")))
}
