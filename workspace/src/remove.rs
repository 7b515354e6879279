//! Removing what the user names.

use std::collections::BTreeSet;
use std::path::PathBuf;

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
            let (mut own, mut others) = (self.uses(&run.id)?, BTreeSet::new());
            for id in self.run_ids()?.iter().filter(|id| **id != run.id) {
                let is_live = self.is_live(id);
                for item in self.uses(id)? {
                    own.remove(&item);
                    others.insert((item, is_live));
                }
            }
            self.spare_what_other_keys_made(&mut own)?;
            let mut paths = Vec::from_iter(run.name.as_ref().map(|name| self.name_path(name)));
            paths.push(self.pin_path(&run.id));
            let states = self.states_only_of(&own, others)?;
            own.retain(|(area, _)| *area != Area::States);
            paths.extend(own.into_iter().flat_map(|item| self.places(item)).chain(states));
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
            users.extend(if force { BTreeSet::new() } else { self.named_run_ids()? });
            for id in users {
                let uses = self.uses(&id)?;
                if results.iter().any(|(key, _)| uses.contains(&(Area::Keys, *key))) {
                    let cure =
                        if self.is_live(&id) { "wait until it ends" } else { "add --force to remove it" };
                    let user = self.run(&id).ok().flatten().and_then(|run| run.name).unwrap_or(id);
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

    /// The states that go with `own` and with no other key, nor with the `others`, which may be of live runs.
    fn states_only_of(
        &self,
        own: &BTreeSet<Item>,
        mut others: BTreeSet<(Item, bool)>,
    ) -> Result<Vec<PathBuf>> {
        let (mut shelves, mut kept) = (BTreeSet::new(), BTreeSet::new());
        for item in own {
            shelves.extend(self.states_of(*item, true)?);
        }
        if shelves.is_empty() {
            return Ok(Vec::new());
        }
        let keys = self.entries(Area::Keys)?.into_iter().map(|key| (Area::Keys, key));
        others.extend(keys.filter(|key| !own.contains(key)).map(|key| (key, false)));
        for (item, is_live) in others {
            kept.extend(self.states_of(item, is_live)?);
        }
        let mut unused = self.states_except(&kept)?;
        unused.retain(|path| path.ancestors().any(|place| shelves.contains(place)));
        Ok(unused)
    }

    /// Takes out of `doomed` what a key outside it leads to.
    fn spare_what_other_keys_made(&self, doomed: &mut BTreeSet<Item>) -> Result<()> {
        for key in self.entries(Area::Keys)? {
            if !doomed.contains(&(Area::Keys, key)) {
                self.made_by(key).inspect(|item| _ = doomed.remove(item));
            }
        }
        Ok(())
    }
}
