//! Where a class or a function is: `FILE.py:NAME` or `package.module:NAME`.

use std::path::{Path, PathBuf};

use engine_core::Input;
use engine_core::config::{by_shape, parse};
use engine_core::process::Python;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

#[derive(Serialize)]
pub(super) struct Source {
    /// As it is written. Like files in two folders may import other neighbours, so it counts.
    place: String,
    name: String,
    /// The file, or for a dotted name those that it would be beside the pipeline.
    files: Vec<Input>,
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            let written: String = parse(value)?;
            let (place, name) = Python::split(&written)?;
            let files = match place.ends_with(".py") {
                true => vec![parse(&json!(place))?],
                false => {
                    [".py", "/__init__.py"].map(|end| Input::if_file(&(place.replace('.', "/") + end))).into()
                }
            };
            Ok(Self { place: place.into(), name: name.into(), files })
        })
    }
}

impl Source {
    /// Its file, unless it is installed, and the folder that its path starts from.
    fn located(&self) -> Option<(&Path, Option<&Path>)> {
        let (input, path) = self.files.iter().find_map(|input| Some((input, input.path().ok()?)))?;
        let written = PathBuf::from(input.to_string());
        let depth = written.components().filter(|part| *part != std::path::Component::CurDir).count();
        Some((path, path.ancestors().nth(depth).filter(|_| written.is_relative())))
    }

    /// The folder from which a file is imported: its own, or the one above its package.
    fn root(file: &Path) -> &Path {
        file.ancestors().skip(1).find(|folder| !folder.join("__init__.py").is_file()).unwrap_or(file)
    }

    /// The folders in which Python is to look first.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let Some((file, base)) = self.located() else { return Vec::new() };
        let own = self.place.ends_with(".py").then(|| Self::root(file));
        let mut folders = Vec::from_iter(own.into_iter().chain(base).filter_map(|it| it.canonicalize().ok()));
        folders.dedup();
        folders
    }

    /// What the tracer needs to import it.
    pub fn request(&self) -> Value {
        let Some((file, _)) = self.located().filter(|_| self.place.ends_with(".py")) else {
            return json!({"module": self.place, "file": null, "name": self.name});
        };
        let inner = file.strip_prefix(Self::root(file)).unwrap_or(file).with_extension("");
        let names = inner
            .iter()
            .map(|name| name.to_string_lossy().replace('.', "_"))
            .filter(|name| name != "__init__");
        json!({"module": Vec::from_iter(names).join("."), "file": file, "name": self.name})
    }
}
