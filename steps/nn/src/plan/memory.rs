//! Giving each value a place in the arena, reusing the places of values that are no longer needed.

use std::collections::BTreeMap;
use std::ops::Range;

use engine_kernels::LANES;

use super::fuse::Fused;
use crate::graph::Source;
use crate::{Graph, Value};

/// Where a value lies.
#[derive(Clone, Debug)]
pub(super) enum Place {
    Weights(Range<usize>),
    Gradient(Range<usize>),
    Arena(Range<usize>),
}

/// Hands out places in one array, and reuses those that come back.
#[derive(Default)]
pub struct Allocator {
    /// The start and end of each gap below `top`.
    gaps: BTreeMap<usize, usize>,
    top: usize,
}

impl Allocator {
    /// The length that the array needs.
    pub fn top(&self) -> usize {
        self.top
    }

    /// A place for `len` numbers.
    pub fn take(&mut self, len: usize) -> Range<usize> {
        let room = len.next_multiple_of(LANES);
        let fitting = self
            .gaps
            .iter()
            .filter(|(start, end)| *end - *start >= room)
            .min_by_key(|(start, end)| *end - *start);
        let at_top = self.gaps.last_key_value().filter(|(_, end)| **end == self.top);
        let start = fitting.or(at_top).map_or(self.top, |(start, _)| *start);
        if let Some(end) = self.gaps.remove(&start).filter(|end| start + room < *end) {
            self.gaps.insert(start + room, end);
        }
        self.top = self.top.max(start + room);
        start..start + len
    }

    /// Frees a place that was taken.
    pub fn give_back(&mut self, range: &Range<usize>) {
        let end = range.end.next_multiple_of(LANES);
        let end = self.gaps.remove(&end).unwrap_or(end);
        let before = self.gaps.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        self.gaps.insert(before.map_or(range.start, |(start, _)| *start), end);
    }
}

/// Fills in the places that are still missing, and returns the length of the arena.
pub(super) fn assign(
    graph: &Graph,
    schedule: &[Fused],
    kept: &[Value],
    places: &mut [Option<Place>],
) -> usize {
    let mut last_use = vec![0; graph.slots.len()];
    for (time, fused) in schedule.iter().enumerate() {
        fused.reads().chain(fused.node.outputs.iter().copied()).for_each(|value| last_use[value.slot] = time);
    }
    kept.iter().for_each(|value| last_use[value.slot] = usize::MAX);

    // States come first, so that plans agree on their places. Inputs stay too, so that a run can be repeated.
    let mut allocator = Allocator::default();
    for source in [Source::State, Source::Input] {
        for (index, slot) in graph.slots.iter().enumerate().filter(|(_, slot)| slot.source == source) {
            places[index] = Some(Place::Arena(allocator.take(slot.len)));
            last_use[index] = usize::MAX;
        }
    }
    for (time, fused) in schedule.iter().enumerate() {
        for &output in &fused.node.outputs {
            places[output.slot].get_or_insert_with(|| Place::Arena(allocator.take(graph.len(output))));
        }
        for value in fused.reads().chain(fused.node.outputs.iter().copied()) {
            if let (Some(Place::Arena(range)), true) = (&places[value.slot], last_use[value.slot] == time) {
                allocator.give_back(range);
                last_use[value.slot] = usize::MAX;
            }
        }
    }
    allocator.top
}
