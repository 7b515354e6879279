use crate::wording::list;
use engine_core::{Error, Result, extension};
use engine_formats::table::NameIndex;
use engine_formats::{Array, numpy, safetensors};
use std::path::{Path, PathBuf};

/// A file of named arrays: `.npz`, or else safetensors.
pub(crate) struct ArrayFile {
    path: PathBuf,
    safetensors: Option<safetensors::Reader>,
}

impl ArrayFile {
    pub fn open(path: &Path) -> Result<Self> {
        if extension(path) == "npy" {
            return Err(Error::new(format!(
                "{} holds one array, and `x` and `y` are needed",
                path.display()
            ))
            .hint("save them together with `numpy.savez(path, x=x, y=y)`"));
        }
        let safetensors = (extension(path) != "npz").then(|| safetensors::Reader::open(path)).transpose()?;
        Ok(Self { path: path.into(), safetensors })
    }

    /// An array by its name in either letter case, as `X` is usual for inputs.
    pub fn array(&self, name: &str, scratch: &Path) -> Result<Array<'static>> {
        let spelled = |names: Vec<String>| {
            let missing = || format!("{} has no array `{name}`, only {}", self.path.display(), list(&names));
            NameIndex::new(&names).find(name).map(|at| names[at].clone()).ok_or_else(|| Error::new(missing()))
        };
        if let Some(reader) = &self.safetensors {
            return Ok(reader.array(&spelled(reader.names())?, scratch)?);
        }
        let mut archive = numpy::Archive::open(&self.path)?;
        Ok(archive.array(&spelled(archive.names())?, scratch)?)
    }
}
