//! Running a plan.

use std::time::{Duration, Instant};

use engine_kernels::{Epilogue, Lender, Team};
use smallvec::SmallVec;

use super::fuse::Fused;
use super::memory::Place;
use super::stem::Part;
use super::{Arena, Plan};
use crate::{Call, Shard, Value};

/// One kernel call that has just returned.
pub struct Executed<'a> {
    /// The operation's name.
    pub operation: &'static str,
    /// The dotted name of its layer.
    pub layer: &'a str,
    /// Whether it belongs to the backward pass.
    pub backward: bool,
    /// When it started.
    pub start: Instant,
    /// How long it took.
    pub duration: Duration,
    /// Its first output.
    pub output: &'a [f32],
}

impl Plan {
    /// Computes the outputs from the inputs in `arena`. A training plan writes `gradient`, which is laid
    /// out like `weights`; for an inference plan it may be empty.
    pub fn run(&self, team: &Team, arena: &mut Arena, weights: &[f32], gradient: &mut [f32], shard: Shard) {
        let mut memory = self.memory_for(arena, weights, gradient);
        self.walk(&mut memory, |_, fused, memory| self.call(fused, team, memory, shard));
    }

    /// Like [`run`](Self::run), and tells `watch` of each kernel call: for profiles, or to find a NaN.
    pub fn run_watched(
        &self,
        team: &Team,
        arena: &mut Arena,
        (weights, gradient): (&[f32], &mut [f32]),
        shard: Shard,
        mut watch: impl FnMut(Executed),
    ) {
        let mut memory = self.memory_for(arena, weights, gradient);
        self.walk(&mut memory, |position, fused, memory| {
            let (node, start) = (&fused.node, Instant::now());
            self.call(fused, team, memory, shard);
            watch(Executed {
                operation: node.operation.name(),
                layer: &node.layer,
                backward: position >= self.forward_len,
                start,
                duration: start.elapsed(),
                output: self.lend(memory).read(node.outputs[0]),
            });
        });
    }

    /// Calls `compute(position, entry, memory)` for each entry of the schedule that is not remembered.
    fn walk(&self, memory: &mut Memory, mut compute: impl FnMut(usize, &Fused, &mut Memory)) {
        let entries = self.schedule.iter().enumerate();
        let Some((stem, memo)) = self.stem.as_ref().zip(self.memo.as_ref()) else {
            return entries.for_each(|(position, fused)| compute(position, fused, memory));
        };
        let mut visit = stem.visit(memo, self.lend(memory).read(stem.input));
        for ((position, fused), &part) in entries.zip(&stem.parts) {
            if part == Part::Outside || !visit.all_found {
                compute(position, fused, memory);
            }
            if let Part::Edge(offset) = part {
                visit.exchange(offset, self.lend(memory).write(fused.node.outputs[0]));
            }
        }
        visit.finish();
    }

    fn memory_for<'a>(
        &self,
        arena: &'a mut Arena,
        weights: &'a [f32],
        gradient: &'a mut [f32],
    ) -> Memory<'a> {
        arena.fit(self);
        self.zero_gradients.iter().for_each(|range| gradient[range.clone()].fill(0.0));
        Memory { weights, gradient, arena: &mut arena.0 }
    }

    fn call(&self, fused: &Fused, team: &Team, memory: &mut Memory, shard: Shard) {
        let mut loans = self.lend(memory);
        let mut read = |value: Value| loans.read(value);
        let inputs: SmallVec<[_; 8]> = fused.node.inputs.iter().copied().map(&mut read).collect();
        let [bias, addend, gate] = [fused.bias, fused.addend, fused.gate].map(|value| value.map(&mut read));
        let mut outputs: SmallVec<[_; 4]> =
            fused.node.outputs.iter().map(|&value| loans.write(value)).collect();
        let epilogue = Epilogue { bias, addend, relu: fused.relu, gate };
        fused.node.operation.run(Call { team, inputs: &inputs, outputs: &mut outputs, epilogue, shard });
    }

    fn lend<'a>(&'a self, memory: &'a mut Memory) -> Loans<'a> {
        let (gradient, arena) = (Lender::new(memory.gradient), Lender::new(memory.arena));
        Loans { plan: self, weights: memory.weights, gradient, arena }
    }
}

struct Memory<'a> {
    weights: &'a [f32],
    gradient: &'a mut [f32],
    arena: &'a mut [f32],
}

/// The operands of one call.
struct Loans<'a> {
    plan: &'a Plan,
    weights: &'a [f32],
    gradient: Lender<'a>,
    arena: Lender<'a>,
}

impl<'a> Loans<'a> {
    fn place(&mut self, value: Value) -> Place {
        let mut place = self.plan.places[value.slot].clone().expect("every scheduled value has a place");
        if let (Some(packing), Place::Arena(range)) = (self.plan.packings[value.slot], &mut place) {
            range.end = range.start + packing.in_use(self.read(packing.lengths), range.len());
        }
        place
    }

    fn read(&mut self, value: Value) -> &'a [f32] {
        match self.place(value) {
            Place::Weights(range) => &self.weights[range],
            Place::Gradient(range) => self.gradient.read(range),
            Place::Arena(range) => self.arena.read(range),
        }
    }

    fn write(&mut self, value: Value) -> &'a mut [f32] {
        match self.place(value) {
            Place::Weights(_) => panic!("an operation cannot write a parameter"),
            Place::Gradient(range) => self.gradient.write(range),
            Place::Arena(range) => self.arena.write(range),
        }
    }
}
