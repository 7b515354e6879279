//! A graph made ready to run on the CPU.

mod fuse;
mod listing;
mod memory;
mod packed;
mod run;
mod stem;

use std::ops::Range;
use std::sync::Arc;

use engine_kernels::Buffer;

use self::fuse::Fused;
pub use self::listing::{Entry, Home, Listing};
pub use self::memory::Allocator;
use self::memory::Place;
use self::packed::Packing;
pub use self::run::Executed;
pub use self::stem::Memo;
use self::stem::Stem;
use crate::graph::{MOST_NUMBERS, Source};
use crate::{Graph, Parameters, Result, Role, Value};

/// The working memory of one replica. It grows to fit the largest plan that uses it.
#[derive(Default)]
pub struct Arena(Buffer);

impl Arena {
    /// Whether it has room for `plan`.
    pub fn holds(&self, plan: &Plan) -> bool {
        self.0.len() >= plan.arena_len
    }

    /// Makes room for `plan`. Growing loses the contents, so where plans share
    /// [states](Graph::state), call this for each before running any.
    pub fn fit(&mut self, plan: &Plan) {
        self.0.make_room(plan.arena_len);
    }
}

/// A fixed list of kernel calls on fixed places. Any number of replicas can run one plan at once.
pub struct Plan {
    /// What it was made from and for, which its [listing](Self::listing) gives to other devices.
    graph: Graph,
    kept: Vec<Value>,
    /// The slots of the forward pass.
    forward_slots: usize,
    /// The part of the arena that holds the inputs.
    inputs: Range<usize>,
    schedule: Vec<Fused>,
    places: Vec<Option<Place>>,
    packings: Vec<Option<Packing>>,
    arena_len: usize,
    /// The gradients of trained parameters that this plan's objective does not depend on.
    zero_gradients: Vec<Range<usize>>,
    updated: Vec<usize>,
    /// The position in the schedule at which the backward pass starts.
    forward_len: usize,
    stem: Option<Stem>,
    memo: Option<Arc<Memo>>,
}

impl Plan {
    /// A plan that computes `outputs`.
    pub fn inference(graph: Graph, parameters: &Parameters, outputs: &[Value]) -> Result<Self> {
        let places = weight_places(&graph, parameters)?;
        Self::new(graph, places, outputs)
    }

    /// A plan that computes `outputs`, and the gradient of the sum of `objective`'s elements.
    pub fn training(
        mut graph: Graph,
        parameters: &Parameters,
        objective: Value,
        outputs: &[Value],
    ) -> Result<Self> {
        let forward_slots = graph.slots.len();
        let gradients = graph.differentiate(objective)?;
        let mut places = weight_places(&graph, parameters)?;
        let (mut kept, mut reached) = (outputs.to_vec(), std::collections::BTreeSet::new());
        for (parameter, value) in graph.parameters.clone() {
            let (Some(mut gradient), Some(Place::Weights(range))) =
                (gradients[value.slot], places[value.slot].clone())
            else {
                continue;
            };
            // Kernels write straight into the flat gradient, unless the value already has another home.
            if graph.slots[gradient.slot].source != Source::Computed || places[gradient.slot].is_some() {
                gradient = graph.scale(gradient, 1.0);
                places.push(None);
            }
            places[gradient.slot] = Some(Place::Gradient(range));
            kept.push(gradient);
            reached.insert(parameter.name);
        }

        let mut plan = Self::new(graph, places, &kept)?;
        plan.forward_slots = forward_slots;
        plan.forward_len =
            plan.schedule.iter().take_while(|fused| fused.node.outputs[0].slot < forward_slots).count();
        plan.stem = Stem::find(&plan.graph, &plan.schedule, &kept);
        for (index, parameter) in parameters.iter().enumerate() {
            let trained =
                parameter.role == Role::Learned && !plan.graph.mode.frozen.contains(&parameter.name);
            if reached.contains(&parameter.name) {
                plan.updated.push(index);
            } else if trained {
                plan.zero_gradients.push(parameter.range.clone());
            }
        }
        Ok(plan)
    }

    fn new(graph: Graph, mut places: Vec<Option<Place>>, kept: &[Value]) -> Result<Self> {
        for node in &graph.nodes {
            if let Some(&odd) = node
                .inputs
                .iter()
                .chain(&node.outputs)
                .find(|value| !(1..=MOST_NUMBERS).contains(&graph.len(**value)))
            {
                let problem = format!(
                    "a value of shape {:?} must have from 1 to {MOST_NUMBERS} numbers",
                    graph.shape(odd)
                );
                return Err(crate::GraphError { layer: node.layer.clone(), problem });
            }
        }
        let schedule = fuse::schedule(&graph, kept);
        let arena_len = memory::assign(&graph, &schedule, kept, &mut places);
        Ok(Self {
            kept: kept.to_vec(),
            forward_slots: graph.slots.len(),
            inputs: listing::inputs(&graph, &places),
            forward_len: schedule.len(),
            schedule,
            places,
            packings: packed::trace(&graph)?,
            arena_len,
            zero_gradients: Vec::new(),
            updated: Vec::new(),
            stem: None,
            memo: None,
            graph,
        })
    }

    /// Lets runs skip the frozen layers for batches whose examples are all in `memo`.
    pub fn remember_in(&mut self, memo: Arc<Memo>) {
        self.memo = Some(memo);
    }

    /// The bytes of arena that it needs.
    pub fn memory(&self) -> usize {
        self.arena_len * size_of::<f32>()
    }

    /// The bytes of the tables that its operations build in its first run. Replicas share them.
    pub fn table_bytes(&self) -> usize {
        self.schedule.iter().fold(0, |sum, fused| sum.saturating_add(fused.node.operation.table_bytes()))
    }

    /// The layer that computes its largest value, and the shape of that. At the top level the name is empty.
    pub fn largest_value(&self) -> Option<(&str, Vec<usize>)> {
        let values = self.schedule.iter().map(|fused| (&fused.node.layer, fused.node.outputs[0]));
        let in_arena = values.filter(|(_, value)| matches!(self.places[value.slot], Some(Place::Arena(_))));
        // Of equals, the first is where the size comes from.
        let (layer, value) = in_arena.rev().max_by_key(|(_, value)| self.graph.len(*value))?;
        Some((layer, self.graph.shape(value)))
    }

    /// The positions in [`Parameters`] of those that get a gradient or a batch statistic. Other learned
    /// parameters that are not frozen get zeros; the rest of the flat gradient is left alone.
    pub fn updated(&self) -> &[usize] {
        &self.updated
    }

    /// An input, to be filled before a run.
    pub fn input<'a>(&self, arena: &'a mut Arena, value: Value) -> &'a mut [f32] {
        let [input] = self.inputs(arena, [value]);
        input
    }

    /// An input of integers, to be filled before a run.
    pub fn integer_input<'a>(&self, arena: &'a mut Arena, value: Value) -> &'a mut [u32] {
        bytemuck::cast_slice_mut(self.input(arena, value))
    }

    /// Several different inputs at once.
    pub fn inputs<'a, const N: usize>(&self, arena: &'a mut Arena, values: [Value; N]) -> [&'a mut [f32]; N] {
        arena.fit(self);
        arena.0.get_disjoint_mut(values.map(|value| self.arena_range(value))).expect("different values")
    }

    /// An input, or one of the outputs that the plan was made for, after a run.
    pub fn output<'a>(&self, arena: &'a Arena, value: Value) -> &'a [f32] {
        &arena.0[self.arena_range(value)]
    }

    fn arena_range(&self, value: Value) -> Range<usize> {
        match &self.places[value.slot] {
            Some(Place::Arena(range)) => range.clone(),
            _ => panic!("the value is neither an input nor a computed output of this plan"),
        }
    }
}

fn weight_places(graph: &Graph, parameters: &Parameters) -> Result<Vec<Option<Place>>> {
    let mut places = vec![None; graph.slots.len()];
    for (parameter, value) in &graph.parameters {
        let missing = || graph.error(format!("the model has no `{}`", parameter.name));
        let laid_out = parameters.find(&parameter.name).ok_or_else(missing)?;
        laid_out.agrees_with(parameter)?;
        places[value.slot] = Some(Place::Weights(laid_out.range.clone()));
    }
    Ok(places)
}
