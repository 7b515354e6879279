//! Remembering what frozen layers made of each example, so that later epochs skip them.
//!
//! The stem is the part of a plan that depends only on one input and on weights that never change, and
//! that treats each example apart. Its kernels give an example the same bits in any batch, so whether it
//! was remembered changes nothing but the time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::RwLock;

use engine_ir::{Node, Precision, Role, Value};
use engine_passes::{Group, Home, Program, Schedule};

/// Hashing a number takes about as long as 60 multiply-adds, and should not show when nothing is found.
const LEAST_WORK_PER_INPUT: usize = 2000;

/// An example's digest, and the stem's operations, width and batch, in case plans of two shapes disagree on it.
type Name = (blake3::Hash, [usize; 3]);

/// The stems' results for examples seen so far. It serves plans of one model and mode, while its frozen
/// weights stay as they are.
pub(crate) struct Memo {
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
pub(crate) enum Part {
    Outside,
    Inside,
    /// Inside, with an output that the rest reads. It is this far into an example's remembered numbers.
    Edge(usize),
}

pub(crate) struct Stem {
    /// Where its input lies in the arena.
    pub input: Range<usize>,
    examples: usize,
    /// The same, if the bits depend on it, and else zero. In `int16`, a small batch has more products in `f32`.
    batch: usize,
    /// For each step of the plan.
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
    pub fn find(program: &Program, schedule: &Schedule, groups: &[Group]) -> Option<Self> {
        let (graph, input) = (&schedule.graph, program.inputs.first()?);
        let examples = *graph.shape(input.value).first()?;
        let is_fixed = |home: Home| matches!(home, Home::Constants(_));
        let start = schedule
            .buffers
            .iter()
            .map(|it| if is_fixed(it.home) { Dependence::Fixed } else { Dependence::Other });
        let mut dependence = Vec::from_iter(start);
        dependence[schedule.buffer_of(input.value)] = Dependence::OnItsExample;
        for (declaration, value) in program.graph.declarations().filter(|(it, _)| it.role != Role::Learned) {
            if !schedule.updated.iter().any(|&at| program.parameters[at].name == declaration.name) {
                dependence[schedule.buffer_of(value)] = Dependence::Fixed;
            }
        }

        let (mut parts, mut work) = (vec![Part::Outside; groups.len()], 0usize);
        for (group, part) in groups.iter().zip(&mut parts) {
            for node in &group.0 {
                let (shape, of) =
                    (graph.shape(node.outputs[0]), |value: Value| dependence[schedule.buffer_of(value)]);
                let lines_up = |&value: &Value| match (of(value), &graph.type_of(value).shape) {
                    (Dependence::OnItsExample, own) => {
                        shape.len() > 1 && own.len() == shape.len() && [shape[0], own[0]] == [examples; 2]
                    }
                    (dependence, _) => dependence == Dependence::Fixed,
                };
                if node.op.treats_examples_apart() && node.inputs.iter().all(lines_up) {
                    let is_fixed = node.inputs.iter().all(|&input| of(input) == Dependence::Fixed);
                    dependence[schedule.buffer_of(node.outputs[0])] =
                        if is_fixed { Dependence::Fixed } else { Dependence::OnItsExample };
                }
            }
            if dependence[schedule.buffer_of(group.result())] == Dependence::OnItsExample {
                (*part, work) = (Part::Inside, work.saturating_add(graph.work(group.head())));
            }
        }

        let mut needed = Vec::from_iter(schedule.buffers.iter().map(|buffer| buffer.home != Home::Temporary));
        let outside = groups.iter().zip(&parts).filter(|(_, part)| **part == Part::Outside);
        outside
            .flat_map(|(group, _)| group.values())
            .for_each(|value| needed[schedule.buffer_of(value)] = true);
        let mut width = 0;
        for (group, part) in groups.iter().zip(&mut parts).filter(|(_, part)| **part == Part::Inside) {
            if group.head().outputs[1..].iter().any(|&other| needed[schedule.buffer_of(other)]) {
                return None;
            } else if needed[schedule.buffer_of(group.result())] {
                *part = Part::Edge(width);
                width += graph.len(group.result()) / examples;
            }
        }
        let is_int16 = |node: &Node| node.op.precision() == Some(Precision::Int16);
        let (input, batch) =
            (input.range.clone(), if graph.nodes().iter().any(is_int16) { examples } else { 0 });
        (work / input.len() >= LEAST_WORK_PER_INPUT).then_some(Self { input, examples, batch, parts, width })
    }

    /// Looks the examples of `input` up.
    pub fn visit<'a>(&self, memo: &'a Memo, input: &[f32]) -> Visit<'a> {
        let extent =
            [self.parts.iter().filter(|part| **part != Part::Outside).count(), self.width, self.batch];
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
pub(crate) struct Visit<'a> {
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
