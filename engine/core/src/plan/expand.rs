//! Fanning out: a step becomes one node for each way of choosing a point in the sweeps above it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use serde_json::Value;

use super::budget::{Budget, MOST_STEPS, too_many_steps, values_in};
use super::grid::{self, Setting, Variant};
use super::options::Instance;
use super::template::{Templates, needed};
use super::{Binding, Node};
use crate::config::{Link, Use};
use crate::{Error, Registry, Result};

/// For each swept step above a node, which of its points the node belongs to.
type Choices = BTreeMap<usize, usize>;

/// A way of choosing, with the node that it picks from each swept step that is referred to.
#[derive(Clone, Default)]
struct Combination {
    choices: Choices,
    picked: BTreeMap<usize, usize>,
}

#[derive(Default)]
struct Expansion {
    nodes: Vec<Node>,
    choices: Vec<Choices>,
    /// The nodes of each template.
    ranges: HashMap<usize, Range<usize>>,
    /// The nodes of a template that belong to one point of a swept step.
    by_choice: HashMap<(usize, (usize, usize)), Vec<usize>>,
    /// How many nodes of a template have a choice for a swept step.
    with_choice: HashMap<(usize, usize), usize>,
    /// Each swept step's name, and the settings of its points.
    sweeps: HashMap<usize, (String, Vec<Vec<Setting>>)>,
}

/// All nodes, each after those that it needs.
pub(super) fn expand(mut templates: Templates, registry: &Registry) -> Result<Vec<Node>> {
    let (mut expansion, mut budget) = (Expansion::default(), Budget::default());
    for index in templates.order()? {
        let (first, variants) = (expansion.nodes.len(), std::mem::take(&mut templates.all[index].variants));
        let template = &templates.all[index];
        let need_of = |link: &Link| Some(templates.index[&*needed(template, link)?]);
        if variants.iter().any(|(variant, _)| !variant.settings.is_empty()) {
            let points = variants.iter().map(|(variant, _)| variant.settings.clone()).collect();
            expansion.sweeps.insert(index, (template.name.clone(), points));
        }
        for (point, (variant, instance)) in variants.into_iter().enumerate() {
            let own = (!variant.settings.is_empty()).then_some((index, point));
            let single = instance.links.iter().filter(|link| link.usage != Use::AllPoints);
            let needs = single.filter_map(|link| need_of(link)).collect();
            let combinations = expansion.join(own.into_iter().collect(), &needs);
            let here = |error: Error| error.under(["steps", &template.name]);
            let combinations = combinations.ok_or_else(too_many_steps).map_err(here)?;
            // A reference to all points of a sweep counts each of them in the ID.
            let whole = instance.links.iter().filter(|link| link.usage == Use::AllPoints);
            let points = whole.filter_map(|link| Some(expansion.ranges[&need_of(link)?].len()));
            budget
                .spend(combinations.len(), values_in(&variant.written) + points.sum::<usize>())
                .map_err(here)?;
            let mut parsed = Some(instance);
            for combination in combinations {
                // Each node needs links of its own to fill in.
                let instance =
                    parsed.take().map_or_else(|| Instance::parse(registry, &variant.written), Ok)?;
                expansion.add((index, &template.name), &variant, instance, combination, need_of);
            }
        }
        expansion.ranges.insert(index, first..expansion.nodes.len());
    }
    Ok(expansion.nodes)
}

impl Expansion {
    /// The ways of picking one node from each needed template that agree on the sweeps they share.
    fn join(&self, own: Choices, needs: &BTreeSet<usize>) -> Option<Vec<Combination>> {
        let mut combinations = vec![Combination { choices: own, picked: BTreeMap::new() }];
        for &need in needs.iter().filter(|need| !self.choices[self.ranges[need].start].is_empty()) {
            let mut joined = Vec::new();
            for combination in &combinations {
                let agrees = |node: &usize| {
                    self.choices[*node]
                        .iter()
                        .all(|(step, point)| combination.choices.get(step).is_none_or(|own| own == point))
                };
                for node in self.candidates(need, &combination.choices).into_iter().filter(agrees) {
                    let mut next = combination.clone();
                    next.choices.extend(&self.choices[node]);
                    next.picked.insert(need, node);
                    joined.push(next);
                }
                if self.nodes.len() + joined.len() > MOST_STEPS {
                    return None;
                }
            }
            combinations = joined;
        }
        Some(combinations)
    }

    /// The nodes of `template` that may agree with `choices`, found without trying them all.
    fn candidates(&self, template: usize, choices: &Choices) -> Vec<usize> {
        let all = self.ranges[&template].clone();
        let shared =
            choices.iter().filter(|(step, _)| self.with_choice.get(&(template, **step)) == Some(&all.len()));
        let lists = shared.map(|(step, point)| {
            self.by_choice.get(&(template, (*step, *point))).map_or(&[][..], Vec::as_slice)
        });
        lists.min_by_key(|list| list.len()).map_or_else(|| all.clone().collect(), <[usize]>::to_vec)
    }

    fn add(
        &mut self,
        (template, step): (usize, &str),
        variant: &Variant,
        instance: Instance,
        combination: Combination,
        need_of: impl Fn(&Link) -> Option<usize>,
    ) {
        let bindings = instance.links.iter().map(|link| match need_of(link) {
            None => Binding::Unresolved,
            Some(need) if link.usage == Use::AllPoints => Binding::Points(self.ranges[&need].clone()),
            Some(need) => {
                Binding::Node(combination.picked.get(&need).copied().unwrap_or(self.ranges[&need].start))
            }
        });
        let node =
            Node::new(step, self.point(&combination.choices), variant.clone(), bindings.collect(), instance);
        for (&swept, &point) in &combination.choices {
            self.by_choice.entry((template, (swept, point))).or_default().push(self.nodes.len());
            *self.with_choice.entry((template, swept)).or_default() += 1;
        }
        self.nodes.push(node);
        self.choices.push(combination.choices);
    }

    /// The settings of a node by axis. Where two steps sweep the same field, the axis takes the step's name.
    fn point(&self, choices: &Choices) -> BTreeMap<String, Value> {
        let settings = || {
            choices.iter().flat_map(|(step, point)| {
                let (name, points) = &self.sweeps[step];
                points[*point].iter().map(move |setting| (name, setting))
            })
        };
        let entry = |(step, setting): (&String, &Setting)| {
            let is_unique = settings().filter(|(_, other)| other.axis == setting.axis).count() == 1;
            (
                if is_unique { setting.axis.clone() } else { format!("{step}.{}", setting.axis) },
                setting.value.clone(),
            )
        };
        settings().map(entry).collect()
    }
}

/// `model[learning_rate=0.1,seed=2]`, or the step's own name if it has no point.
pub(super) fn node_name(step: &str, point: &BTreeMap<String, Value>) -> String {
    let settings: Vec<_> =
        point.iter().map(|(axis, value)| format!("{axis}={}", grid::label(value))).collect();
    if settings.is_empty() { step.to_owned() } else { format!("{step}[{}]", settings.join(",")) }
}
