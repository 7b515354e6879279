//! Files that a part needs, and that are stored with a trained model.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use engine_core::{Error, Result, ResultExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A folder that is copied into a trained model. It is written as its name alone.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Attachment {
    name: String,
    #[serde(skip)]
    path: OnceLock<PathBuf>,
}

impl Attachment {
    /// The folder of a model that has them all.
    const FOLDER: &str = "attachments";

    /// The name of the one with the Python function that made the training table of raw rows.
    pub const PREPARATION: &str = "preparation";

    /// The folder at `path`, which is to be stored as `name`.
    pub fn new(name: String, path: PathBuf) -> Self {
        Self { name, path: path.into() }
    }

    /// Where its files are.
    pub fn path(&self) -> Result<&Path> {
        let path = self.path.get().map(PathBuf::as_path);
        path.ok_or_else(|| Error::new(format!("`{}` is only there in a trained model", self.name)))
    }

    /// Finds it in the trained model that its part was read from.
    pub(crate) fn locate(&self, model: &Path) -> Result<()> {
        let found = Self::all_in(model)?
            .into_iter()
            .find(|it| it.name == self.name)
            .and_then(|it| it.path.into_inner());
        let path =
            found.ok_or_else(|| Error::new(format!("the model lacks `{}/{}`", Self::FOLDER, self.name)))?;
        self.path.get_or_init(|| path);
        Ok(())
    }

    /// Those of a trained model.
    pub fn all_in(model: &Path) -> Result<Vec<Self>> {
        let entries = fs::read_dir(model.join(Self::FOLDER)).into_iter().flatten();
        entries
            .map(|entry| Ok(entry.map(|it| Self::new(it.file_name().to_string_lossy().into(), it.path()))?))
            .collect()
    }

    /// Copies its files into `folder`, but for those that are there.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        copy(self.path()?, folder).context(format!("cannot copy `{}`", self.name))
    }

    /// Copies it into the folder of a model.
    pub fn store_in(&self, model: &Path) -> Result<()> {
        self.copy_to(&model.join(Self::FOLDER).join(&self.name))
    }
}

/// Not with `fs::copy`, which would keep a result's files read-only.
fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    if to.is_file() {
        return Ok(());
    } else if !from.is_dir() {
        return std::io::copy(&mut fs::File::open(from)?, &mut fs::File::create(to)?).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| entry.and_then(|it| copy(&it.path(), &to.join(it.file_name()))))
}
