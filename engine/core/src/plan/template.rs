//! The steps as they are written, before sweeps fan them out, and the order in which they depend.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::budget::Budget;
use super::grid::Variant;
use super::options::Instance;
use crate::config::{Link, Target};
use crate::{Error, Registry, Result};

pub(super) struct Template {
    pub name: String,
    pub variants: Vec<(Variant, Instance)>,
}

/// Every step, parsed at each point of its own sweep.
pub(super) struct Templates {
    pub all: Vec<Template>,
    pub index: HashMap<String, usize>,
}

/// Turns an error about a variant's config into one about the pipeline.
pub(crate) fn blame(step: &str, variant: &Variant, mut error: Error) -> Error {
    error.0.field = variant.origin(&error.0.field, error.0.in_name);
    error.under(["steps", step])
}

/// The name of the step in this pipeline that a link needs.
pub(super) fn needed(link: &Link) -> Option<&str> {
    match &link.target {
        Target::Step(reference) if reference.run.is_none() => Some(&reference.step),
        _ => None,
    }
}

impl Templates {
    pub fn parse(steps: Map<String, Value>, registry: &Registry) -> Result<Self> {
        let (mut all, mut budget) = (Vec::new(), Budget::default());
        for (name, written) in steps {
            if name.is_empty() || name.contains(['[', ']']) || name.contains(char::is_control) {
                let error = Error::new("a step needs a name without square brackets or control characters");
                return Err(error.in_name().under(["steps", &name]));
            }
            let variants =
                Variant::all(written, &mut budget).map_err(|error| error.under(["steps", &name]))?;
            let parse = |variant: Variant| match Instance::parse(registry, &variant.written) {
                Ok(instance) => Ok((variant, instance)),
                Err(error) => Err(blame(&name, &variant, error)),
            };
            all.push(Template { variants: variants.into_iter().map(parse).collect::<Result<_>>()?, name });
        }
        let index = all.iter().enumerate().map(|(index, template)| (template.name.clone(), index)).collect();
        Ok(Templates { all, index })
    }

    /// The order of the file, except that each step comes after those that it needs.
    pub fn order(&self) -> Result<Vec<usize>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            OnPath,
            Placed,
        }
        let mut marks = vec![Mark::New; self.all.len()];
        let mut order = Vec::with_capacity(self.all.len());
        for root in 0..self.all.len() {
            if marks[root] != Mark::New {
                continue;
            }
            // An explicit stack, because a chain can be longer than the call stack is deep.
            let mut path = vec![(root, self.references(root))];
            while let Some((step, references)) = path.last_mut() {
                let step = *step;
                marks[step] = Mark::OnPath;
                let Some((variant, link, name)) = references.next() else {
                    marks[step] = Mark::Placed;
                    order.push(step);
                    path.pop();
                    continue;
                };
                let wrong =
                    |error: Error| blame(&self.all[step].name, variant, error.at("ref").under(&link.field));
                let Some(&next) = self.index.get(name) else {
                    let others = self
                        .all
                        .iter()
                        .map(|other| &other.name)
                        .filter(|other| **other != self.all[step].name);
                    return Err(wrong(Error::unknown("step", name, others)));
                };
                match marks[next] {
                    Mark::New => path.push((next, self.references(next))),
                    Mark::OnPath => return Err(wrong(self.cycle(path.iter().map(|(step, _)| *step), next))),
                    Mark::Placed => {}
                }
            }
        }
        Ok(order)
    }

    fn references(&self, step: usize) -> impl Iterator<Item = (&Variant, &Link, &str)> {
        self.all[step].variants.iter().flat_map(|(variant, instance)| {
            instance.links.iter().filter_map(move |link| Some((variant, &**link, needed(link)?)))
        })
    }

    fn cycle(&self, path: impl Iterator<Item = usize>, start: usize) -> Error {
        let steps = path.skip_while(|step| *step != start).chain([start]);
        let mut names: Vec<&str> = steps.map(|step| self.all[step].name.as_str()).collect();
        if names.len() > 20 {
            names.splice(10..names.len() - 10, ["..."]);
        }
        Error::new(format!("the steps form a cycle: {}", names.join(" -> "))).hint("this reference closes it")
    }
}
