//! Where each operand lies, and the small ones that the host computes for each run and sends along with the inputs.

use std::ops::Range;

use engine_backend::{Error, Result};
use engine_ir::primitives::random::{Seeding, Stream};
use engine_ir::{GradientKernel, GradientOp, Node, Op, Shard};
use engine_passes::{Allocator, Buffer, Home, Schedule};

use super::{GRADIENT, INPUTS, STATES, TABLES, WEIGHTS};
use crate::kernel::{Operand, Place};

pub struct Operands {
    /// One for each of the schedule's buffers. Those for the arena are nowhere at first.
    pub buffers: Vec<Operand>,
    /// What is the same in each run.
    pub tables: Vec<u32>,
    pub states_len: usize,
    /// The numbers that are sent for each run. The positions of kept examples follow them.
    pub sent: usize,
    /// With the range that each fills, after the inputs.
    prepared: Vec<(Prepared, Range<usize>)>,
}

#[derive(PartialEq)]
enum Prepared {
    /// The shard's share of the update.
    Share,
    /// Two numbers for each row of a tensor of this shape. The range is that of the lengths among the inputs.
    Seeds(Stream, Vec<usize>, Range<usize>),
}

impl Operands {
    pub fn new(schedule: &Schedule, inputs_len: usize) -> Self {
        let mut states = Allocator::default();
        let operand = |&Buffer { len, home, .. }: &Buffer| {
            let (region, start) = match home {
                Home::Weights(start) => (WEIGHTS, start),
                Home::Gradient(start) => (GRADIENT, start),
                Home::Inputs(start) => (INPUTS, start),
                Home::State => (STATES, states.take(len).start),
                Home::Constants(start) if len == 1 => {
                    return Operand { len, place: Place::Uniform(schedule.constants[start]) };
                }
                Home::Constants(start) => (TABLES, start),
                Home::Output | Home::Temporary => return Operand { len, place: Place::Nowhere },
            };
            Operand::at(region, start..start + len)
        };
        let (buffers, tables) =
            (schedule.buffers.iter().map(operand).collect(), bytemuck::cast_slice(&schedule.constants));
        let mut operands = Self {
            buffers,
            tables: tables.to_vec(),
            states_len: states.top(),
            sent: inputs_len,
            prepared: Vec::new(),
        };
        for node in schedule.graph.nodes() {
            let buffer = schedule.buffer_of(node.outputs[0]);
            if schedule.buffers[buffer].home == Home::Temporary {
                operands.buffers[buffer].place = operands.stand_in(schedule, node).unwrap_or(Place::Nowhere);
            }
        }
        operands
    }

    /// What kernels can read in place of a node's output, so that it needs no kernel of its own.
    fn stand_in(&mut self, schedule: &Schedule, node: &Node) -> Option<Place> {
        match &node.op {
            Op::Constant(constant) => {
                Some(Place::Uniform(constant.values[0].stored(schedule.graph.dtype(node.outputs[0]))))
            }
            Op::Share(_) => Some(self.place(Prepared::Share, 1).place),
            Op::Broadcast(_) => match self.buffers[schedule.buffer_of(node.inputs[0])] {
                Operand { len: 1, place: Place::At { region: region @ INPUTS, start } } => {
                    Some(Place::Repeated { region, start })
                }
                Operand { place: same @ Place::Uniform(_), .. } => Some(same),
                _ => None,
            },
            _ => None,
        }
    }

    /// What the host prepares for a node's kernel, if anything.
    pub fn extra(&mut self, schedule: &Schedule, node: &Node) -> Result<Option<Operand>> {
        let (graph, first) = (&schedule.graph, node.outputs[0]);
        let (stream, shape) = match &node.op {
            Op::Share(_) | Op::BatchStatistics(_) => return Ok(Some(self.place(Prepared::Share, 1))),
            Op::Random(random) => (random.stream, graph.shape(first)),
            Op::Dropout(dropout) => (dropout.stream, graph.shape(first)),
            Op::Attention(layer)
            | Op::Gradient(GradientOp { kernel: GradientKernel::Attention(layer), .. }) => {
                let (Some(dropout), shape) = (layer.dropout, graph.shape(first)) else { return Ok(None) };
                (dropout.stream, vec![shape[0], layer.heads, shape[1], shape[1]])
            }
            _ => return Ok(None),
        };
        let lengths = node.inputs.last().filter(|_| stream.per == Seeding::Token);
        let lengths = match lengths.map(|&lengths| self.buffers[schedule.buffer_of(lengths)]) {
            Some(Operand { len, place: Place::At { region: INPUTS, start } }) => start..start + len,
            Some(_) => return Err(Error::new("the lengths of the examples must be an input")),
            None => 0..0,
        };
        let len = 2 * stream.rows(&shape);
        Ok(Some(self.place(Prepared::Seeds(stream, shape, lengths), len)))
    }

    /// Passes that drop alike share their seeds.
    fn place(&mut self, wanted: Prepared, len: usize) -> Operand {
        let known = self.prepared.iter().find(|(other, _)| *other == wanted).map(|(_, range)| range.clone());
        let range = known.unwrap_or_else(|| {
            self.sent += len;
            self.prepared.push((wanted, self.sent - len..self.sent));
            self.sent - len..self.sent
        });
        Operand::at(INPUTS, range)
    }

    /// Appends what the host computes to a run's inputs.
    pub fn prepare(&self, inputs: &mut Vec<f32>, shard: Shard) {
        inputs.resize(self.sent, 0.0);
        for (prepared, range) in &self.prepared {
            let (before, output) = inputs[..range.end].split_at_mut(range.start);
            let Prepared::Seeds(stream, shape, lengths) = prepared else {
                output.fill(shard.share);
                continue;
            };
            let mut halves = output.as_chunks_mut().0.iter_mut();
            stream.seeds(shard, shape, &before[lengths.clone()], |seed| {
                *halves.next().expect("a place for each") =
                    [seed as u32, (seed >> 32) as u32].map(f32::from_bits);
            });
        }
    }
}
