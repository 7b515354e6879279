//! The steps as they are written, before sweeps fan them out, and the order in which they depend.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Map, Value};

use super::budget::{Budget, values_in};
use super::grid::{Owner, Variant};
use super::options::Instance;
use crate::config::{Link, Target};
use crate::{Error, Registry, Result};

pub(super) struct Template {
    pub name: String,
    /// The step that the user wrote: itself, unless it is implied.
    owner: String,
    pub variants: Vec<(Variant, Instance)>,
}

/// Every step, parsed at each point of its own sweep.
pub(super) struct Templates {
    pub all: Vec<Template>,
    pub index: HashMap<String, usize>,
}

/// Turns an error about a variant's config into one about the pipeline.
pub(crate) fn blame(step: &str, variant: &Variant, mut error: Error) -> Error {
    error.0.field = variant.place(step, &error.0.field, error.0.in_name);
    error
}

/// What the step that a link of `template` needs is known by in [`Templates::index`], if it is in this pipeline.
pub(super) fn needed<'a>(template: &Template, link: &'a Link) -> Option<Cow<'a, str>> {
    match (&link.target, link.implied()) {
        // The points of a sweep share what they imply alike. No name has a square bracket.
        (_, Some((_, implied))) => Some(format!("{}[{}", template.owner, implied.written).into()),
        (Target::Step(reference), _) if reference.run.is_none() => Some(reference.step.as_str().into()),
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
            all.push(Template {
                variants: variants.into_iter().map(parse).collect::<Result<_>>()?,
                owner: name.clone(),
                name,
            });
        }
        let index = all.iter().enumerate().map(|(index, template)| (template.name.clone(), index)).collect();
        let (mut templates, mut next) = (Templates { all, index }, 0);
        while next < templates.all.len() {
            templates.add_implied(next, registry, &mut budget)?;
            next += 1;
        }
        Ok(templates)
    }

    /// Adds the steps that the links of one imply.
    fn add_implied(&mut self, position: usize, registry: &Registry, budget: &mut Budget) -> Result<()> {
        let (template, mut new) = (&self.all[position], Vec::new());
        let owner = &template.owner;
        for (variant, link) in
            template.variants.iter().flat_map(|(it, parsed)| parsed.links.iter().map(move |link| (it, link)))
        {
            let (Some((label, implied)), Some(key)) = (link.implied(), needed(template, link)) else {
                continue;
            };
            if self.index.contains_key(&*key) {
                continue;
            }
            let written_in = variant.owner.as_ref().map_or(variant, |owner| &owner.variant).clone();
            let variant = Variant {
                written: implied.written.clone().into(),
                settings: Vec::new(),
                owner: Some(
                    Owner { step: owner.clone(), variant: written_in, field: implied.field.clone() }.into(),
                ),
            };
            let parsed = budget
                .spend(1, values_in(&variant.written))
                .and_then(|()| Instance::parse(registry, &variant.written));
            let instance = parsed.map_err(|error| blame(owner, &variant, error))?;
            let mut names = [format!("{owner}.{label}")]
                .into_iter()
                .chain((2..).map(|count| format!("{owner}.{label}-{count}")));
            let name = names.find(|name| !self.index.contains_key(name)).expect("there is no end to them");
            self.index.extend([name.clone(), key.into_owned()].map(|key| (key, self.all.len() + new.len())));
            new.push(Template { name, owner: owner.clone(), variants: vec![(variant, instance)] });
        }
        self.all.extend(new);
        Ok(())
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
                let Some(&next) = self.index.get(&*name) else {
                    let others = self
                        .all
                        .iter()
                        .map(|other| &other.name)
                        .filter(|other| **other != self.all[step].name);
                    return Err(wrong(Error::unknown("step", &name, others)));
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

    fn references(&self, step: usize) -> impl Iterator<Item = (&Variant, &Link, Cow<'_, str>)> {
        let template = &self.all[step];
        template.variants.iter().flat_map(move |(variant, instance)| {
            instance.links.iter().filter_map(move |link| Some((variant, &**link, needed(template, link)?)))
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
