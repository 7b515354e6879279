//! Remembering what frozen layers made of each example, so that later epochs skip them.
//!
//! The stem is the part of a plan that depends only on one input and on weights that never change, and
//! that treats each example apart. Its kernels give an example the same bits in any batch, so whether it
//! was remembered changes nothing but the time.

use std::collections::HashMap;
use std::sync::RwLock;

use super::fuse::Fused;
use crate::graph::{Slot, Source};
use crate::{Graph, Value};

/// Hashing a number takes about as long as 60 multiply-adds, and should not show when nothing is found.
const LEAST_WORK_PER_INPUT: usize = 2000;

/// An example's digest, and the stem's operations and width, in case plans of two shapes disagree on it.
type Name = (blake3::Hash, [usize; 2]);

/// The stems' results for examples seen so far. It serves plans of one model and mode, while its frozen
/// weights stay as they are.
pub struct Memo {
    results: RwLock<HashMap<Name, Box<[f32]>>>,
    most_bytes: usize,
}

impl Memo {
    /// A memo that stops growing at about `most_bytes`.
    pub fn new(most_bytes: usize) -> Self {
        Self { results: RwLock::default(), most_bytes }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Outside,
    Inside,
    /// Inside, with an output that the rest reads. It is this far into an example's remembered numbers.
    Edge(usize),
}

pub(super) struct Stem {
    pub input: Value,
    examples: usize,
    /// For each entry of the schedule.
    pub parts: Vec<Part>,
    /// The numbers remembered per example.
    pub width: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Dependence {
    Fixed,
    OnItsExample,
    Other,
}

impl Stem {
    /// The stem that grows from the graph's first input, if it is worth remembering.
    pub fn find(graph: &Graph, schedule: &[Fused], kept: &[Value]) -> Option<Self> {
        let first = graph.slots.iter().position(|slot| slot.source == Source::Input)?;
        let input = schedule.iter().flat_map(Fused::reads).find(|value| value.slot == first)?;
        let examples = *graph.shape(input).first()?;
        let start = |(index, slot): (usize, &Slot)| match slot.source {
            _ if index == first => Dependence::OnItsExample,
            Source::Parameter(_)
                if !slot.trained && graph.observations.iter().all(|(seen, _)| seen.slot != index) =>
            {
                Dependence::Fixed
            }
            _ => Dependence::Other,
        };
        let mut dependence: Vec<_> = graph.slots.iter().enumerate().map(start).collect();
        let (mut parts, mut work) = (vec![Part::Outside; schedule.len()], 0usize);
        for (fused, part) in schedule.iter().zip(&mut parts) {
            let (operation, output) = (&fused.node.operation, fused.node.outputs[0]);
            let shape = graph.shape(output);
            let lines_up = |value: Value| match dependence[value.slot] {
                Dependence::Fixed => true,
                Dependence::OnItsExample => {
                    shape.len() > 1
                        && shape[0] == examples
                        && graph.shape(value).len() == shape.len()
                        && graph.shape(value)[0] == examples
                }
                Dependence::Other => false,
            };
            if !operation.treats_examples_apart() || !fused.reads().all(lines_up) {
                continue;
            } else if fused.reads().all(|value| dependence[value.slot] == Dependence::Fixed) {
                dependence[output.slot] = Dependence::Fixed;
            } else {
                (dependence[output.slot], *part) = (Dependence::OnItsExample, Part::Inside);
                work = work.saturating_add(operation.work());
            }
        }

        let mut needed = vec![false; graph.slots.len()];
        let outside = schedule.iter().zip(&parts).filter(|(_, part)| **part == Part::Outside);
        outside
            .flat_map(|(fused, _)| fused.reads())
            .chain(kept.iter().copied())
            .for_each(|value| needed[value.slot] = true);
        let mut width = 0;
        for (fused, part) in schedule.iter().zip(&mut parts).filter(|(_, part)| **part == Part::Inside) {
            let (output, others) = fused.node.outputs.split_first()?;
            if others.iter().any(|other| needed[other.slot]) {
                return None;
            } else if needed[output.slot] {
                *part = Part::Edge(width);
                width += graph.len(*output) / examples;
            }
        }
        (work / graph.len(input) >= LEAST_WORK_PER_INPUT).then_some(Self { input, examples, parts, width })
    }

    /// Looks the examples of `input` up.
    pub fn visit<'a>(&self, memo: &'a Memo, input: &[f32]) -> Visit<'a> {
        let extent = [self.parts.iter().filter(|part| **part != Part::Outside).count(), self.width];
        let keys: Vec<_> = input
            .chunks(input.len() / self.examples)
            .map(|example| (blake3::hash(bytemuck::cast_slice(example)), extent))
            .collect();
        let known = memo.results.read().expect("nothing panics under this lock");
        let found: Option<Vec<_>> = keys.iter().map(|key| known.get(key).cloned()).collect();
        let has_room = (known.len() + keys.len()) * self.width * size_of::<f32>() <= memo.most_bytes;
        let blank = || vec![vec![0.0; self.width].into(); if has_room { keys.len() } else { 0 }];
        Visit { memo, all_found: found.is_some(), results: found.unwrap_or_else(blank), keys }
    }
}

/// One run's dealings with a memo.
pub(super) struct Visit<'a> {
    memo: &'a Memo,
    keys: Vec<Name>,
    /// What was found, or what is being gathered; nothing if the memo is full.
    results: Vec<Box<[f32]>>,
    pub all_found: bool,
}

impl Visit<'_> {
    /// Fills an edge's output from what was found, or else copies it out to be remembered.
    pub fn exchange(&mut self, offset: usize, output: &mut [f32]) {
        let width = output.len() / self.keys.len();
        for (example, result) in output.chunks_mut(width).zip(&mut self.results) {
            let result = &mut result[offset..offset + width];
            if self.all_found { example.copy_from_slice(result) } else { result.copy_from_slice(example) }
        }
    }

    pub fn finish(self) {
        if !self.all_found {
            self.memo
                .results
                .write()
                .expect("nothing panics under this lock")
                .extend(self.keys.into_iter().zip(self.results));
        }
    }
}
