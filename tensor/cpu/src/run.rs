//! Running a plan.

use std::time::Instant;

use engine_backend::{Executed, Position, Work};
use engine_ir::composites::packing::real_rows;
use engine_ir::{Call, Shard};
use engine_kernels::{Buffer, Lender, Team};
use smallvec::SmallVec;

use crate::epilogue::Epilogue;
use crate::plan::{Operand, Plan, Region, Step};
use crate::stem::{Memo, Part};

/// What a shard is computed with. Its memory grows to fit the largest plan.
pub(crate) struct Worker {
    /// The threads among which its kernels are split.
    pub team: Team,
    arena: Buffer,
    states: Buffer,
}

/// The flat arrays of a run. For inference the gradient may be empty.
pub(crate) struct Flat<'a> {
    pub weights: &'a [f32],
    pub gradient: &'a mut [f32],
}

impl Worker {
    pub fn new(team: Team) -> Self {
        Self { team, arena: Buffer::default(), states: Buffer::default() }
    }

    pub fn holds(&self, plan: &Plan) -> bool {
        self.arena.len() >= plan.arena_len && self.states.len() >= plan.states_len
    }

    /// Has `work` fill the inputs, runs the plan, and hands `work` the outputs.
    pub fn run(
        &mut self,
        (plan, shard): (&Plan, Shard),
        flat: Flat,
        (work, at): (&dyn Work, Position),
        memo: Option<&Memo>,
    ) {
        let Self { team, arena, states } = self;
        arena.make_room(plan.arena_len);
        states.make_room(plan.states_len);
        work.fill(at, &mut arena[..plan.inputs_len], &Team::solo(team.instruction_set()), false);
        let (mut memory, watcher) =
            (Memory { flat, constants: &plan.constants, arena, states }, work.watcher());
        let compute = |step: &Step, memory: &mut Memory| {
            let Some(watcher) = watcher else { return step.call(team, memory, shard) };
            let start = Instant::now();
            step.call(team, memory, shard);
            let duration = start.elapsed();
            let output = if step.gives_floats { memory.lend().read(&step.outputs[0]) } else { &[] };
            let (operation, layer, backward) = (step.name, &*step.layer, step.is_backward);
            watcher.see(at.shard, Executed { operation, layer, backward, start, duration, output });
        };
        if let Some((stem, memo)) = plan.stem.as_ref().zip(memo) {
            let mut visit = stem.visit(memo, &memory.arena[stem.input.clone()]);
            for (step, &part) in plan.steps.iter().zip(&stem.parts) {
                if part == Part::Outside || !visit.all_found {
                    compute(step, &mut memory);
                }
                if let Part::Edge(offset) = part {
                    visit.exchange(offset, memory.lend().write(&step.outputs[0]));
                }
            }
            visit.finish();
        } else {
            plan.steps.iter().for_each(|step| compute(step, &mut memory));
        }
        work.take(
            at,
            &SmallVec::<[_; 8]>::from_iter(plan.outputs.iter().map(|output| &arena[output.range.clone()])),
        );
    }
}

impl Step {
    fn call(&self, team: &Team, memory: &mut Memory, shard: Shard) {
        let mut loans = memory.lend();
        let inputs: SmallVec<[_; 8]> = self.inputs.iter().map(|input| loans.read(input)).collect();
        let Epilogue { bias, addend, relu, gate } = &self.epilogue;
        let [bias, addend, gate] =
            [bias, addend, gate].map(|operand| operand.as_ref().map(|it| loans.read(it)));
        let mut outputs: SmallVec<[_; 4]> = self.outputs.iter().map(|output| loans.write(output)).collect();
        let epilogue = engine_kernels::Epilogue { bias, addend, relu: *relu, gate };
        (self.kernel)(Call { team, inputs: &inputs, outputs: &mut outputs, shard }, epilogue);
    }
}

struct Memory<'a> {
    flat: Flat<'a>,
    constants: &'a [f32],
    arena: &'a mut [f32],
    states: &'a mut [f32],
}

impl Memory<'_> {
    fn lend(&mut self) -> Loans<'_> {
        let Self { flat: Flat { weights, gradient }, constants, arena, states } = self;
        Loans {
            weights,
            constants,
            gradient: Lender::new(gradient),
            arena: Lender::new(arena),
            states: Lender::new(states),
        }
    }
}

/// The operands of one call.
struct Loans<'a> {
    weights: &'a [f32],
    constants: &'a [f32],
    gradient: Lender<'a>,
    arena: Lender<'a>,
    states: Lender<'a>,
}

impl<'a> Loans<'a> {
    /// The part of an operand that is in use.
    fn range(&mut self, Operand { range, packing, .. }: &Operand) -> std::ops::Range<usize> {
        let Some((lengths, tokens)) = packing else { return range.clone() };
        let rows: usize =
            self.arena.read(lengths.clone()).iter().map(|&length| real_rows(length, *tokens)).sum();
        range.start..range.start + range.len() / (lengths.len() * tokens) * rows
    }

    fn read(&mut self, operand: &Operand) -> &'a [f32] {
        let range = self.range(operand);
        match operand.region {
            Region::Weights => &self.weights[range],
            Region::Constants => &self.constants[range],
            Region::Gradient => self.gradient.read(range),
            Region::States => self.states.read(range),
            Region::Arena => self.arena.read(range),
        }
    }

    fn write(&mut self, operand: &Operand) -> &'a mut [f32] {
        let range = self.range(operand);
        match operand.region {
            Region::Weights | Region::Constants => {
                unreachable!("no kernel computes a parameter or a constant")
            }
            Region::Gradient => self.gradient.write(range),
            Region::States => self.states.write(range),
            Region::Arena => self.arena.write(range),
        }
    }
}
