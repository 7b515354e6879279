//! A shared cache in a folder, such as one on a network drive.

use std::fs;
use std::path::{Path, PathBuf};

use engine_core::{Error, Result};
use engine_workspace::durable::{self, Durability};
use engine_workspace::{OrCannot, if_present, is_for_group};

use crate::Access;
use crate::link::Objects;

pub(crate) struct Folder {
    root: PathBuf,
    is_for_group: bool,
}

impl Folder {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        // A drive that is not mounted must not become a cache on the local disk.
        let needed = path.parent().filter(|_| !access.read_only && !path.exists()).unwrap_or(path);
        if !needed.is_dir() {
            return Err(Error::new(format!("there is no folder `{}`", needed.display())));
        }
        Ok(Folder { root: path.to_owned(), is_for_group: is_for_group(needed) })
    }
}

impl Objects for Folder {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(name);
        Ok(if_present(fs::read(&path).or_cannot("read", &path))?)
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        let path = self.root.join(name);
        Ok(if_present(path.metadata().or_cannot("read", &path))?.map(|file| file.len()))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(durable::list(&self.root.join(folder))?)
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let replace = if self.is_for_group { durable::replace_for_group } else { durable::replace };
        Ok(replace(&self.root.join(name), &[&bytes], Durability::Synced)?)
    }
}
