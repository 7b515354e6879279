//! Removing what the user names.

use std::collections::BTreeSet;

use crate::layout::Item;
use crate::{Area, Cleaned, Digest, Error, Result, RunSummary, Workspace};

impl Workspace {
    /// Removes a run, and whatever only it used.
    pub fn remove_run(&self, run: &RunSummary) -> Result<Cleaned> {
        self.exclusively(false, |doomed| {
            if self.is_live(&run.id) {
                return Err(Error::Refused(format!("the run `{}` is still going", run.label())));
            }
            let mut own = self.uses(&run.id)?;
            for id in self.run_ids()?.iter().filter(|id| **id != run.id) {
                for item in self.uses(id)? {
                    own.remove(&item);
                }
            }
            self.spare_what_other_keys_made(&mut own)?;
            doomed.extend(run.name.as_ref().map(|name| self.name_path(name)));
            doomed.extend(own.into_iter().flat_map(|item| self.places(item)));
            Ok(self.account(Cleaned { runs: vec![run.id.clone()], ..Cleaned::default() }, doomed))
        })
    }

    /// Forgets keys, so that their steps run again. Their files go too, unless another key led to the same.
    ///
    /// It is refused if a live run uses one, or without `force` if a named run does.
    pub fn remove_results(&self, keys: &BTreeSet<Digest>, force: bool) -> Result<Cleaned> {
        self.exclusively(false, |doomed| {
            let results = keys.iter().filter_map(|key| self.made_by(*key).next());
            let mut items: BTreeSet<Item> =
                keys.iter().map(|key| (Area::Keys, *key)).chain(results).collect();
            let mut users = self.run_ids()?;
            users.retain(|id| self.is_live(id));
            users.extend(if force { Vec::new() } else { self.run_names()? });
            for user in users {
                let uses = self.uses(&self.named(&user)?.unwrap_or_else(|| user.clone()))?;
                if keys.iter().any(|key| uses.contains(&(Area::Keys, *key))) {
                    let cure =
                        if self.is_live(&user) { "wait until it ends" } else { "add --force to remove it" };
                    return Err(Error::Refused(format!("the run `{user}` uses this result; {cure}")));
                }
                items.retain(|item| !uses.contains(item));
            }
            self.spare_what_other_keys_made(&mut items)?;
            doomed.extend(items.into_iter().flat_map(|item| self.places(item)));
            Ok(self.account(Cleaned::default(), doomed))
        })
    }

    /// Takes out of `doomed` what a key outside it leads to.
    fn spare_what_other_keys_made(&self, doomed: &mut BTreeSet<Item>) -> Result<()> {
        for key in self.entries(Area::Keys)? {
            if !doomed.contains(&(Area::Keys, key)) {
                self.made_by(key).for_each(|item| _ = doomed.remove(&item));
            }
        }
        Ok(())
    }
}
