//! Removing what the user names.

use std::collections::BTreeSet;

use crate::deletion::Doomed;
use crate::layout::Item;
use crate::{Area, Cleaned, Digest, Error, Result, RunSummary, Workspace};

impl Workspace {
    /// Removes a run, and whatever only it used.
    pub fn remove_run(&self, run: &RunSummary) -> Result<Cleaned> {
        self.delete(false, || {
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
            let name = run.name.as_ref().map(|name| self.name_path(name));
            let paths = name.into_iter().chain(own.into_iter().flat_map(|item| self.places(item))).collect();
            Ok(Doomed { runs: vec![run.id.clone()], paths })
        })
    }

    /// Removes results, each given after its key, unless another key led to the same.
    ///
    /// The keys go too, so that their steps run again, except one that has led to another result since. It is
    /// refused if a live run uses one, or without `force` if a named run does.
    pub fn remove_results(&self, results: &[(Digest, Option<Digest>)], force: bool) -> Result<Cleaned> {
        self.delete(false, || {
            let mut items = BTreeSet::new();
            for &(key, result) in results {
                let is_replaced =
                    self.outcome(key).ok().flatten().is_some_and(|now| Some(now.result) != result);
                items.extend((!is_replaced).then_some((Area::Keys, key)));
                items.extend(result.map(|result| (Area::Results, result)));
            }
            let mut users = self.run_ids()?;
            users.retain(|id| self.is_live(id));
            users.extend(if force { Vec::new() } else { self.run_names()? });
            for user in users {
                let uses = self.uses(&self.named(&user)?.unwrap_or_else(|| user.clone()))?;
                if results.iter().any(|(key, _)| uses.contains(&(Area::Keys, *key))) {
                    let cure =
                        if self.is_live(&user) { "wait until it ends" } else { "add --force to remove it" };
                    return Err(Error::Refused(format!("the run `{user}` uses this result; {cure}")));
                }
                items.retain(|item| !uses.contains(item));
            }
            self.spare_what_other_keys_made(&mut items)?;
            Ok(Doomed {
                runs: Vec::new(),
                paths: items.into_iter().flat_map(|item| self.places(item)).collect(),
            })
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
