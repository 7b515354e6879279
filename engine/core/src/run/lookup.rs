//! Finding the outcome of a step, here or in the shared cache.
//!
//! Its key is that of its config, unless it [reports dependencies](crate::dependencies). Then each depfile that
//! it has left gives a key to try.

use engine_workspace::{
    Area, Depth, Digest, Error as WorkspaceError, Health, Manifest, Outcome, Run, Status,
};

use super::ending::Ending;
use super::resolve::Resolved;
use crate::dependencies::{Observer, differences};
use crate::plan::Node;
use crate::{Plan, Result};

/// What the workspace has for a step.
pub(super) enum Lookup {
    Hit(Box<Ending>),
    Miss,
    Damaged(String),
}

/// Looks steps up as things are now. It must not outlive a step's run, or a wait for one.
pub(super) struct Finder<'a> {
    plan: &'a Plan,
    /// The run that declares what is found.
    run: Option<&'a Run>,
    observer: Observer,
}

impl<'a> Finder<'a> {
    pub fn new(plan: &'a Plan, run: Option<&'a Run>) -> Self {
        Finder { plan, run, observer: Observer::new(&plan.engine.workspace, &plan.folder()) }
    }

    /// The keys under which the workspace may have the step's outcome.
    pub fn keys<'k>(
        &'k self,
        resolved: &'k Resolved,
    ) -> Result<impl Iterator<Item = Digest> + 'k, WorkspaceError> {
        let (key, surroundings) = (resolved.key, resolved.surroundings.as_ref());
        let depfiles = surroundings.map_or(Ok(Vec::new()), |_| self.plan.engine.workspace.depfiles(key))?;
        let keys =
            depfiles.into_iter().filter_map(move |depfile| self.observer.key(key, surroundings?, depfile));
        Ok(keys.chain(surroundings.is_none().then_some(key)))
    }

    pub fn here(&self, resolved: &Resolved, depth: Depth) -> Result<Lookup> {
        let keys = match self.keys(resolved) {
            Err(WorkspaceError::Damaged(_)) => return Ok(unreadable()),
            keys => keys?,
        };
        let mut found = Lookup::Miss;
        for key in keys {
            if key != resolved.key {
                self.declare(Area::Keys, key)?;
            }
            match self.look_up(key, depth)? {
                hit @ Lookup::Hit(_) => return Ok(hit),
                damaged @ Lookup::Damaged(_) => found = damaged,
                Lookup::Miss => {}
            }
        }
        Ok(found)
    }

    /// The key under which the shared cache has an outcome for the step, the outcome and its content.
    pub fn shared(&self, node: &Node, resolved: &Resolved) -> Option<(Digest, Outcome, Manifest)> {
        let cache = self.plan.engine.workspace.shared()?;
        let find = |key| cache.find(&node.name, key).map(|(outcome, manifest)| (key, outcome, manifest));
        let Some(surroundings) = &resolved.surroundings else { return find(resolved.key) };
        let mut depfiles = cache.depfiles(&node.name, resolved.key).into_iter();
        depfiles.find_map(|depfile| find(self.observer.key(resolved.key, surroundings, depfile)?))
    }

    /// How the dependencies of the outcome of `key` have changed, as `node` would find them.
    pub fn changes(&self, node: &Node, resolved: Option<&Resolved>, key: Digest) -> Vec<String> {
        let surroundings = resolved.map_or(&node.instance, |resolved| resolved.instance(node)).surroundings();
        let Some((then, surroundings)) = self.plan.engine.workspace.dependencies(key).zip(surroundings)
        else {
            return Vec::new();
        };
        match self.observer.answers(&surroundings, &then.depfile) {
            Ok(now) => differences(&then.answers, &now),
            Err(error) => vec![error.to_string()],
        }
    }

    fn look_up(&self, key: Digest, depth: Depth) -> Result<Lookup> {
        let workspace = &self.plan.engine.workspace;
        let outcome = match workspace.outcome(key) {
            Err(WorkspaceError::Damaged(_)) => return Ok(unreadable()),
            outcome => outcome?,
        };
        let Some(outcome) = outcome else { return Ok(Lookup::Miss) };
        self.declare(Area::Results, outcome.result)?;
        Ok(match workspace.check(outcome.result, depth)? {
            Health::Sound(stored) => {
                Lookup::Hit(Box::new(Ending::stored(Status::Cached, key, outcome, stored)))
            }
            Health::Damaged(why) => Lookup::Damaged(why),
        })
    }

    fn declare(&self, area: Area, name: Digest) -> Result<()> {
        Ok(self.run.map_or(Ok(()), |run| run.uses().declare(area, name))?)
    }
}

fn unreadable() -> Lookup {
    Lookup::Damaged("its entry is unreadable".to_owned())
}

impl Plan {
    /// How the things that the step `name` turned out to depend on, when it gave the outcome of `key`, have changed.
    pub fn changed_dependencies(&self, name: &str, key: Digest) -> Vec<String> {
        let node = self.nodes.iter().find(|node| node.name == name);
        node.map(|node| Finder::new(self, None).changes(node, None, key)).unwrap_or_default()
    }

    /// The folder of the pipeline's file.
    pub(super) fn folder(&self) -> std::path::PathBuf {
        self.invocation.project()
    }
}
