use std::path::PathBuf;

use crate::{Area, Depth, Error, Health, Result, Shelf, Workspace};

/// What reading the whole workspace found.
#[derive(Debug, Default)]
pub struct Audit {
    /// How many results there are.
    pub results: usize,
    /// Each damaged thing, and what is wrong with it.
    pub damage: Vec<(PathBuf, String)>,
}

impl Workspace {
    /// Reads every result, key, depfile, checkpoint, saved state and record, and checks it against its digest.
    pub fn audit(&self) -> Result<Audit> {
        let mut audit = Audit::default();
        for digest in self.entries(Area::Results)? {
            audit.results += 1;
            let path = self.path(Area::Results, digest);
            // Clean-up may have removed it meanwhile.
            if let Health::Damaged(why) = self.check(digest, Depth::Content)?
                && path.exists()
            {
                audit.damage.push((path, why));
            }
        }
        for key in self.entries(Area::Keys)? {
            let result = audit
                .note(self.outcome(key))?
                .flatten()
                .map(|outcome| self.path(Area::Results, outcome.result));
            let is_lost = |result: &PathBuf| !result.exists() && self.path(Area::Keys, key).exists();
            audit.damage.extend(result.filter(is_lost).map(|result| (result, "it was deleted".to_owned())));
        }
        self.entries(Area::Depfiles)?
            .into_iter()
            .try_for_each(|key| audit.note(self.depfiles(key)).map(drop))?;
        for area in [Area::Checkpoints, Area::States] {
            for shelf in self.entries(area)?.into_iter().map(|name| Shelf::new(self.path(area, name))) {
                shelf.names()?.iter().try_for_each(|name| audit.note(shelf.get(name)).map(drop))?;
            }
        }
        for id in self.run_ids()? {
            audit.note(self.run(&id).and_then(|run| run.map(|run| self.steps(&run)).transpose()))?;
        }
        self.run_names()?.iter().try_for_each(|name| audit.note(self.named(name)).map(drop))?;
        Ok(audit)
    }
}

impl Audit {
    /// Notes damage, and passes on any other error.
    fn note<T>(&mut self, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(Error::Damaged(path)) => {
                self.damage.push((path, "it does not match its digest".to_owned()));
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}
