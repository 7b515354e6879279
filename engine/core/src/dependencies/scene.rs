//! The files as the programs of one step see them.

use std::path::{Path, PathBuf};

use super::{Observer, Surroundings};

#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub observer: &'a Observer,
    pub surroundings: &'a Surroundings,
}

impl Scene<'_> {
    /// The program that `name` finds on `PATH`. A relative folder there lies in the scratch folder, and is left out.
    pub fn which(&self, name: &str) -> Option<PathBuf> {
        self.observer.programs.get((self.surroundings.path.clone(), name.to_owned()), |(path, name)| {
            let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute());
            which::which_in_global(name, std::env::join_paths(folders).ok()).ok()?.next()
        })
    }

    /// `text` with `~` for the home folder, which an installer writes into the scripts that it makes.
    pub fn without_home(&self, text: &str) -> String {
        let home = self.surroundings.home.as_deref().and_then(Path::to_str);
        home.map_or_else(
            || text.to_owned(),
            |home| text.replace(&format!("{}/", home.trim_end_matches('/')), "~/"),
        )
    }
}
