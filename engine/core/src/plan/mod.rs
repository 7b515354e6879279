//! From a pipeline's text to a checked graph of nodes with IDs. Nothing runs here.

mod bind;
mod budget;
mod expand;
mod grid;
mod inquiry;
mod node;
mod options;
mod template;

use engine_workspace::Workspace;

use crate::{Console, Error, Registry, Result, Source};
pub(crate) use bind::{content, picked_name};
pub use bind::{extension, missing_file};
pub(crate) use node::{Binding, Node};
pub use options::Resources;
pub(crate) use options::{Instance, shared_fields};

/// What pipelines are planned and run with.
#[derive(Clone)]
pub struct Engine {
    /// The steps and parts that a pipeline may name.
    pub registry: Registry,
    /// Where results are.
    pub workspace: Workspace,
    /// Where progress goes.
    pub console: Console,
}

/// A pipeline that passed every check. Running it uses it up.
pub struct Plan {
    pub(crate) engine: Engine,
    pub(crate) invocation: engine_workspace::Invocation,
    /// Each after those that it needs.
    pub(crate) nodes: Vec<Node>,
    /// The nodes that are asked for, or needed by those, in ascending order.
    pub(crate) wanted: Vec<usize>,
    /// For each node, whether it was asked for by name.
    pub(crate) targets: Vec<bool>,
}

impl Engine {
    /// Parses and checks the whole pipeline, and identifies the `targets` and what they need.
    ///
    /// With no targets that is every step. Their inputs are hashed, and downloaded if they are remote.
    pub fn plan(&self, source: &mut Source, targets: &[String]) -> Result<Plan> {
        crate::machine::memory_cap()?;
        let engine = Engine { registry: Registry::for_pipeline(self, source)?, ..self.clone() };
        let templates = template::Templates::parse(source.steps(&engine.registry)?, &engine.registry)?;
        let mut nodes = expand::expand(templates, &engine.registry)?;
        let named = select(&nodes, targets)?;
        let is_asked = if targets.is_empty() {
            nodes.iter().map(|node| !node.is_implied()).collect()
        } else {
            named.clone()
        };
        let is_wanted = with_needs(&nodes, is_asked.clone());
        let mut binder = bind::Binder::new(self, source);
        for (index, is_wanted) in is_wanted.iter().enumerate() {
            let (earlier, rest) = nodes.split_at_mut(index);
            binder.check(&mut rest[0], earlier, *is_wanted).map_err(|error| rest[0].blame(error))?;
        }
        for index in (0..nodes.len()).filter(|&index| is_wanted[index]) {
            let (earlier, rest) = nodes.split_at_mut(index);
            rest[0].drop_idle_needs(earlier);
            binder.identify(&mut rest[0], earlier).map_err(|error| rest[0].blame(error))?;
        }
        let is_wanted = with_needs(&nodes, is_asked);
        let wanted = (0..nodes.len()).filter(|&index| is_wanted[index]).collect();
        Ok(Plan { engine, invocation: source.invocation().clone(), nodes, wanted, targets: named })
    }
}

impl Plan {
    /// Refuses a name that means no step.
    pub fn check_names(&self, names: &[String]) -> Result<()> {
        select(&self.nodes, names).map(drop)
    }

    /// The ID of the step with this name, if it is asked for.
    pub fn id(&self, name: &str) -> Option<&str> {
        self.wanted
            .iter()
            .map(|index| &self.nodes[*index])
            .find(|node| node.name == name)
            .map(|node| node.id.as_str())
    }
}

fn with_needs(nodes: &[Node], mut is_wanted: Vec<bool>) -> Vec<bool> {
    for (index, node) in nodes.iter().enumerate().rev() {
        if is_wanted[index] {
            node.needs.iter().for_each(|need| is_wanted[*need] = true);
        }
    }
    is_wanted
}

/// For each node, whether one of the user's `names` means it.
pub(crate) fn select(nodes: &[Node], names: &[String]) -> Result<Vec<bool>> {
    if let Some(name) = names.iter().find(|name| !nodes.iter().any(|node| node.answers_to(name))) {
        let mut known: Vec<_> =
            nodes.iter().map(|node| if name.contains('[') { &node.name } else { &node.step_name }).collect();
        known.dedup();
        return Err(Error::unknown("step", name, known));
    }
    Ok(nodes.iter().map(|node| names.iter().any(|name| node.answers_to(name))).collect())
}
