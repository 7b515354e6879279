//! A program made ready to run on the CPU.

use std::ops::Range;
use std::sync::Arc;

use engine_ir::{DType, Result, Value};
use engine_passes::{Allocator, Group, Home, Program, Schedule, join_output_loss, round_around_matmuls};

use crate::epilogue::Epilogue;
use crate::kernels::{self, Kernel};
use crate::replicas::Chunks;
use crate::stem::Stem;

/// A fixed list of kernel calls on fixed places. Any number of replicas can run one plan at once.
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<Operand>,
    pub(crate) constants: Vec<f32>,
    /// The inputs lie at the start of the arena.
    pub(crate) inputs_len: usize,
    pub(crate) arena_len: usize,
    pub(crate) states_len: usize,
    pub(crate) flat_len: usize,
    pub(crate) chunks: Chunks,
    pub(crate) stem: Option<Stem>,
    updated: Vec<usize>,
    table_bytes: usize,
    largest: Option<(Arc<str>, Vec<usize>)>,
}

/// One kernel call.
pub(crate) struct Step {
    pub kernel: Kernel,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    pub epilogue: Epilogue<Operand>,
    pub name: &'static str,
    pub layer: Arc<str>,
    pub is_backward: bool,
    pub gives_floats: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Region {
    Weights,
    Gradient,
    Constants,
    States,
    Arena,
}

/// Where a value lies.
#[derive(Clone)]
pub(crate) struct Operand {
    pub region: Region,
    pub range: Range<usize>,
    /// If it has no padding: the place of the examples' lengths in the arena, and the tokens of each with padding.
    pub packing: Option<(Range<usize>, usize)>,
}

impl Plan {
    /// Compiles a program. That takes no memory to speak of, so the plan can tell what running it would.
    pub fn new(program: &Program) -> Result<Self> {
        let joined = join_output_loss(program)?;
        let program = joined.as_ref().unwrap_or(program);
        let mut schedule = Schedule::new(program, kernels::has_kernel, round_around_matmuls)?;
        for (state, len) in Vec::from_iter(kernels::cache_lens(&schedule)) {
            schedule.buffers[state].len = len;
        }
        let groups = schedule.fuse(|_| true, |group, node| kernels::can_join(&schedule, group, node));
        let mut places = Places::new(&schedule, program.inputs_len());
        let (last_uses, mut steps) = (schedule.last_uses(&groups), Vec::new());
        for (time, group) in groups.iter().enumerate() {
            steps.push(places.step(group)?);
            let spent = group
                .values()
                .map(|value| schedule.buffer_of(value))
                .filter(|&buffer| last_uses[buffer] == time);
            spent.for_each(|buffer| places.free(buffer));
        }

        let (graph, parameters) = (&schedule.graph, program.parameters);
        let in_arena = groups.iter().zip(&steps).filter(|(_, step)| step.outputs[0].region == Region::Arena);
        // Of equals, the first is where the size comes from.
        let largest = in_arena.rev().max_by_key(|(_, step)| step.outputs[0].range.len());
        let tables = groups.iter().map(|group| kernels::table_bytes(graph, group.head()));
        let is_training = !program.objectives.is_empty();
        Ok(Self {
            outputs: schedule.outputs.iter().map(|&buffer| places.of_buffer(buffer)).collect(),
            inputs_len: program.inputs_len(),
            arena_len: places.arena.top(),
            states_len: places.states.top(),
            flat_len: parameters.flat_len(),
            chunks: Chunks::new(schedule.updated.iter().map(|&at| (at, parameters[at].range.clone()))),
            stem: is_training.then(|| Stem::find(program, &schedule, &groups)).flatten(),
            table_bytes: tables.fold(0, usize::saturating_add),
            largest: largest.map(|(group, step)| (step.layer.clone(), graph.shape(group.head().outputs[0]))),
            updated: schedule.updated.clone(),
            constants: schedule.constants.clone(),
            steps,
        })
    }

    /// The bytes of working memory that a replica needs for it.
    pub fn memory(&self) -> usize {
        (self.arena_len + self.states_len) * size_of::<f32>()
    }

    /// The bytes of the tables that its kernels build in its first run. Replicas share them.
    pub fn table_bytes(&self) -> usize {
        self.table_bytes
    }

    /// The layer that computes its largest value, and the shape of that. At the top level the name is empty.
    pub fn largest_value(&self) -> Option<(&str, &[usize])> {
        self.largest.as_ref().map(|(layer, shape)| (&**layer, &shape[..]))
    }

    /// The positions of the parameters that get a gradient or a batch statistic.
    pub fn updated(&self) -> &[usize] {
        &self.updated
    }
}

/// The places of the buffers that are alive at some point of a plan.
struct Places<'a> {
    schedule: &'a Schedule,
    starts: Vec<Option<(Region, usize)>>,
    arena: Allocator,
    states: Allocator,
}

impl<'a> Places<'a> {
    fn new(schedule: &'a Schedule, inputs_len: usize) -> Self {
        let (mut arena, mut states) = (Allocator::default(), Allocator::default());
        arena.take(inputs_len);
        let starts = schedule.buffers.iter().map(|buffer| match buffer.home {
            Home::Weights(start) => Some((Region::Weights, start)),
            Home::Gradient(start) => Some((Region::Gradient, start)),
            Home::Constants(start) => Some((Region::Constants, start)),
            Home::Inputs(start) => Some((Region::Arena, start)),
            Home::State => Some((Region::States, states.take(buffer.len).start)),
            Home::Output | Home::Temporary => None,
        });
        Self { schedule, starts: starts.collect(), arena, states }
    }

    fn step(&mut self, group: &Group) -> Result<Step> {
        let (schedule, head) = (self.schedule, group.head());
        let (kernel, inputs, epilogue) = kernels::of(schedule, group);
        let outputs = Vec::from_iter([group.result()].into_iter().chain(head.outputs[1..].iter().copied()));
        for buffer in outputs.iter().map(|&output| schedule.buffer_of(output)) {
            let len = schedule.buffers[buffer].len;
            self.starts[buffer].get_or_insert_with(|| (Region::Arena, self.arena.take(len).start));
        }
        let of = |value: Value| {
            self.of(value).ok_or_else(|| head.error("the lengths of the examples must be an input"))
        };
        Ok(Step {
            kernel,
            inputs: inputs.into_iter().map(of).collect::<Result<_>>()?,
            outputs: outputs.into_iter().map(of).collect::<Result<_>>()?,
            epilogue: epilogue.try_map(of)?,
            name: head.op.name(),
            layer: head.layer.clone(),
            is_backward: head.is_backward,
            gives_floats: schedule.graph.dtype(group.result()) == DType::F32,
        })
    }

    fn of(&self, value: Value) -> Option<Operand> {
        let (schedule, operand) = (self.schedule, self.of_buffer(self.schedule.buffer_of(value)));
        let Some(lengths) = schedule.graph.lengths(value).map(|it| schedule.buffer_of(it)) else {
            return Some(operand);
        };
        let is_input = matches!(schedule.buffers[lengths].home, Home::Inputs(_));
        is_input.then(|| Operand {
            packing: Some((self.of_buffer(lengths).range, schedule.graph.shape(value)[1])),
            ..operand
        })
    }

    fn of_buffer(&self, buffer: usize) -> Operand {
        let (region, start) = self.starts[buffer].expect("a buffer is written before it is read");
        Operand { region, range: start..start + self.schedule.buffers[buffer].len, packing: None }
    }

    /// What only passes within a kernel has no place to free.
    fn free(&mut self, buffer: usize) {
        if let Some((_, start)) = self.starts[buffer].take() {
            self.arena.give_back(&(start..start + self.schedule.buffers[buffer].len));
        }
    }
}
