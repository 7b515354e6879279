//! A plan before anything in it is fused or placed for the CPU, for other devices to run.

use std::ops::Range;
use std::sync::Arc;

use super::memory::Place;
use super::{Arena, Plan, fuse};
use crate::graph::Source;
use crate::{Operation, Value};

/// The operations that a plan needs, in order. Arrays are named by their position in `arrays`.
pub struct Listing<'a> {
    /// The operations.
    pub entries: Vec<Entry<'a>>,
    /// The length and the home of each array.
    pub arrays: Vec<(usize, Home)>,
    /// The parts of the flat gradient that a run must zero.
    pub zero_gradients: &'a [Range<usize>],
}

/// One operation of a listing.
pub struct Entry<'a> {
    /// The operation.
    pub operation: &'a Arc<dyn Operation>,
    /// The dotted name of its layer.
    pub layer: &'a str,
    /// Whether it belongs to the backward pass.
    pub backward: bool,
    /// The arrays that it reads.
    pub inputs: Vec<usize>,
    /// The arrays that it writes.
    pub outputs: Vec<usize>,
    /// The examples' lengths, if on the CPU its output has [no padding](crate::Graph::without_padding).
    pub packed_by: Option<usize>,
}

/// Where an array has to be. A number says where it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// In the flat weights.
    Weights(usize),
    /// In the flat gradient.
    Gradient(usize),
    /// Among the [inputs](Plan::input_range).
    Inputs(usize),
    /// Among the [states](crate::Graph::state).
    States(usize),
    /// Anywhere, until the run is over.
    Output,
    /// Anywhere, or nowhere.
    Passing,
}

impl Value {
    /// Its position in a listing's arrays.
    pub fn array(self) -> usize {
        self.slot
    }
}

impl Plan {
    /// What it computes, for another device.
    pub fn listing(&self) -> Listing<'_> {
        let graph = &self.graph;
        let arrays = graph.slots.iter().zip(&self.places).enumerate().map(|(index, (slot, place))| {
            let home = match (place, slot.source) {
                (Some(Place::Weights(range)), _) => Home::Weights(range.start),
                (Some(Place::Gradient(range)), _) => Home::Gradient(range.start),
                (Some(Place::Arena(range)), Source::State) => Home::States(range.start),
                (Some(Place::Arena(range)), Source::Input) => Home::Inputs(range.start - self.inputs.start),
                _ if self.kept.iter().any(|value| value.slot == index) => Home::Output,
                _ => Home::Passing,
            };
            (slot.len, home)
        });
        let slots = |values: &[Value]| values.iter().map(|value| value.slot).collect();
        let entries = fuse::needed(graph, &self.kept).0.into_iter().rev().map(|node| Entry {
            operation: &node.operation,
            layer: &node.layer,
            backward: node.outputs[0].slot >= self.forward_slots,
            inputs: slots(&node.inputs),
            outputs: slots(&node.outputs),
            packed_by: self.packings[node.outputs[0].slot].map(|packing| packing.lengths.slot),
        });
        Listing { entries: entries.collect(), arrays: arrays.collect(), zero_gradients: &self.zero_gradients }
    }

    /// The numbers in all inputs, which lie one after another.
    pub fn inputs_len(&self) -> usize {
        self.inputs.len()
    }

    /// Where an input lies among them all.
    pub fn input_range(&self, value: Value) -> Range<usize> {
        let range = self.arena_range(value);
        range.start - self.inputs.start..range.end - self.inputs.start
    }

    /// All inputs, to be filled before a run.
    pub fn all_inputs<'a>(&self, arena: &'a mut Arena) -> &'a mut [f32] {
        arena.fit(self);
        &mut arena.0[self.inputs.clone()]
    }
}

/// The part of the arena that holds the inputs.
pub(super) fn inputs(graph: &crate::Graph, places: &[Option<Place>]) -> Range<usize> {
    let ranges = graph.slots.iter().zip(places).filter_map(|(slot, place)| match place {
        Some(Place::Arena(range)) if slot.source == Source::Input => Some(range.clone()),
        _ => None,
    });
    ranges.reduce(|first, next| first.start..next.end).unwrap_or_default()
}
