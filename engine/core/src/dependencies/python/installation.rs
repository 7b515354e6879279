//! What can be told about a Python interpreter from the files around it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::dependencies::Scene;

pub(super) struct Installation {
    /// Such as `3.12.1`, if its headers are there to tell.
    pub version: Option<String>,
    /// The folders in which it finds packages, but for its standard library.
    ///
    /// One that is missed here is seen when the interpreter runs, and is then known by its place.
    pub folders: Vec<PathBuf>,
}

impl Installation {
    pub fn of(scene: &Scene, executable: &Path) -> Self {
        let mut around = executable.ancestors().skip(1).take(2);
        let venv =
            around.find_map(|folder| Some((folder, fs::read_to_string(folder.join("pyvenv.cfg")).ok()?)));
        let setting = |name: &str| {
            let mut settings = venv.as_ref()?.1.lines().filter_map(|line| line.split_once('='));
            settings.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        let binary = executable.canonicalize().unwrap_or_default();
        // An environment holds a link to its interpreter, or a copy.
        let home =
            setting("home").map(Path::new).filter(|_| !executable.is_symlink() || is_in(&binary, &venv));
        let programs = home.or(binary.parent()).unwrap_or(&binary);
        let base = if programs.ends_with("bin") { programs.parent().unwrap_or(programs) } else { programs };

        let venv = venv.as_ref().map(|(folder, _)| *folder);
        let libraries = scene.observer.names(&venv.unwrap_or(base).join("lib"));
        let mut names = binary
            .file_name()
            .and_then(|name| name.to_str())
            .into_iter()
            .chain(libraries.iter().map(String::as_str));
        let tag = names.find(|name| is_tag(name)).unwrap_or("python");

        let mut prefixes = Vec::from_iter(venv.map(Path::to_owned));
        if venv.is_none() || setting("include-system-site-packages") == Some("true") {
            prefixes.extend(scene.surroundings.home.iter().map(|home| home.join(".local")));
            prefixes.extend([base.join("local"), base.to_owned()]);
        }
        let inner = [
            format!("lib/{tag}/site-packages"),
            format!("lib/{tag}/dist-packages"),
            "lib/python3/dist-packages".to_owned(),
            "Lib/site-packages".to_owned(),
        ];
        let sites = prefixes.iter().flat_map(|prefix| inner.iter().map(move |inner| prefix.join(inner)));
        let mut folders = Vec::from_iter(std::env::split_paths(&scene.surroundings.python_path));
        for site in sites.filter(|site| site.is_dir()) {
            folders.push(site.clone());
            folders.extend(startup_files(scene, &site).iter().flat_map(|file| added_by(file)));
        }
        folders.retain(|folder| folder.is_absolute() && folder.is_dir());
        Installation { version: version(base, tag), folders }
    }
}

fn is_in(binary: &Path, venv: &Option<(&Path, String)>) -> bool {
    venv.as_ref().and_then(|(folder, _)| folder.canonicalize().ok()).is_some_and(|it| binary.starts_with(it))
}

/// Whether it is such as `python3.12`, `python3.13t` or `pypy3.10`.
fn is_tag(name: &str) -> bool {
    let minor = name.strip_prefix("python3.").or(name.strip_prefix("pypy3.")).unwrap_or_default();
    minor.trim_end_matches('t').parse::<u8>().is_ok()
}

fn version(base: &Path, tag: &str) -> Option<String> {
    let headers = [base.join("include").join(tag), base.join("include")];
    let text = headers.iter().find_map(|folder| fs::read_to_string(folder.join("patchlevel.h")).ok())?;
    let line = text.lines().find(|line| line.split_whitespace().take(2).eq(["#define", "PY_VERSION"]))?;
    let version = line.split('"').nth(1)?;
    let is_ordinary = tag.strip_prefix("python").is_some_and(|series| version.starts_with(series));
    Some(if is_ordinary { version.to_owned() } else { format!("{version} ({tag})") })
}

/// The files in a folder of packages that tell Python where else to look, as an editable install leaves them.
pub(super) fn startup_files(scene: &Scene, site: &Path) -> Vec<PathBuf> {
    let is_one =
        |name: &&String| name.ends_with(".pth") || name.contains("editable") && name.ends_with(".py");
    scene.observer.names(site).iter().filter(is_one).map(|name| site.join(name)).collect()
}

/// The folders that a `.pth` file lists, or those around the packages that a finder of setuptools maps.
fn added_by(file: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(file).unwrap_or_default();
    if file.extension().is_some_and(|extension| extension == "pth") {
        let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#'));
        return lines.map(|line| file.with_file_name("").join(line)).collect();
    }
    let mapping = text.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
    let targets = mapping.split('\'').skip(3).step_by(4);
    targets.filter_map(|target| Some(Path::new(&target.replace(r"\\", r"\")).parent()?.to_owned())).collect()
}
