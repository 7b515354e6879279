//! A schedule as a list of dispatches.

mod compile;
mod host;
mod pointwise;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use engine_backend::{Executed, Result};
use engine_ir::Shard;
use engine_passes::Schedule;

use self::host::Operands;
use crate::kernel::{Kernel, Operand, Place};
use crate::kernels::for_each;
use crate::memory::{Allocation, Span};
use crate::queue::{Dispatch, Queue};
use crate::store::Kept;

/// The regions of a program's kernels.
pub const WEIGHTS: usize = 0;
pub const GRADIENT: usize = 1;
pub const ARENA: usize = 2;
pub const INPUTS: usize = 3;
pub const STATES: usize = 4;
pub const TABLES: usize = 5;

/// The arrays that a device's programs share. They grow to fit the largest.
pub struct Workspace {
    arena: Allocation,
    inputs: Allocation,
    states: Allocation,
}

impl Workspace {
    pub fn new(queue: &mut Queue) -> Result<Self> {
        Ok(Self { arena: queue.allocate(0)?, inputs: queue.allocate(0)?, states: queue.allocate(0)? })
    }
}

/// The operands of one run of a program.
pub struct Launch<'a> {
    pub weights: Allocation,
    pub gradient: Option<Allocation>,
    pub shard: Shard,
    /// All inputs. What the host prepares is appended to them.
    pub inputs: &'a mut Vec<f32>,
    /// The inputs that stay on the GPU.
    pub kept: Option<Kept>,
    /// Is told of each kernel, which is then waited for.
    pub watch: Option<&'a dyn Fn(Executed)>,
}

pub struct Program {
    stages: Vec<Stage>,
    operands: Operands,
    outputs: Vec<Operand>,
    tables: Allocation,
    /// The kernels that move kept examples, by their table and whether they read it.
    moves: BTreeMap<(Allocation, bool), Dispatch>,
}

/// The kernels of one group, which goes by the name of its first operation.
struct Stage {
    operation: &'static str,
    layer: Arc<str>,
    backward: bool,
    /// The first array of `f32` that it stores.
    output: Option<Operand>,
    dispatches: Vec<Dispatch>,
}

impl Program {
    pub fn new(
        queue: &mut Queue,
        workspace: &mut Workspace,
        schedule: &Schedule,
        inputs_len: usize,
    ) -> Result<Self> {
        let mut operands = Operands::new(schedule, inputs_len);
        let (stages, arena_len) = compile::stages(queue, schedule, &mut operands)?;
        queue.fit(&mut workspace.arena, arena_len)?;
        queue.fit(&mut workspace.states, operands.states_len)?;
        Ok(Self {
            stages,
            outputs: schedule.outputs.iter().map(|&buffer| operands.buffers[buffer]).collect(),
            tables: queue.upload(&std::mem::take(&mut operands.tables))?,
            operands,
            moves: BTreeMap::new(),
        })
    }

    pub fn run(&mut self, queue: &mut Queue, workspace: &mut Workspace, launch: Launch) -> Result<()> {
        let Launch { weights, gradient, shard, inputs, kept, watch } = launch;
        self.operands.prepare(inputs, shard);
        inputs.extend(kept.iter().flat_map(|kept| &kept.positions).map(|&position| f32::from_bits(position)));
        queue.fit(&mut workspace.inputs, inputs.len())?;
        let stored = kept.iter().filter(|kept| kept.are_stored).flat_map(|kept| &kept.inputs);
        let mut start = 0;
        for gap in stored.map(|(_, range)| range.clone()).chain(std::iter::once(inputs.len()..0)) {
            queue.write(workspace.inputs, start, &inputs[start..gap.start])?;
            start = gap.end;
        }
        kept.map_or(Ok(()), |kept| self.move_examples(queue, workspace.inputs, &kept))?;

        let Workspace { arena, inputs, states } = *workspace;
        let arrays = [weights, gradient.unwrap_or(arena), arena, inputs, states, self.tables];
        for stage in &self.stages {
            match watch {
                Some(watch) => stage.run_watched(queue, &arrays, watch)?,
                None => stage.dispatches.iter().for_each(|dispatch| queue.launch(dispatch, &arrays)),
            }
        }
        Ok(())
    }

    /// Copies the shard's examples out of their tables, or into them.
    fn move_examples(&mut self, queue: &mut Queue, inputs: Allocation, kept: &Kept) -> Result<()> {
        let rows = kept.positions.len();
        for (table, range) in &kept.inputs {
            let dispatch = match self.moves.entry((*table, kept.are_stored)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let (batch, all) =
                        (Operand::at(0, range.clone()), Operand::at(1, 0..queue.memory.len(*table)));
                    let mut kernel = Kernel::new(queue.abilities.page);
                    kernel
                        .integers("positions", Operand::at(0, self.operands.sent..self.operands.sent + rows));
                    kernel.constants([("WIDTH", range.len() / rows)]);
                    let in_table = "positions(index / WIDTH) * WIDTH + index % WIDTH";
                    let ([from, to], body) = match kept.are_stored {
                        true => ([all, batch], format!("put(index, take({in_table}));")),
                        false => ([batch, all], format!("put({in_table}, take(index));")),
                    };
                    let workgroups = for_each(kernel.read("take", from).write("put", to), range.len(), &body);
                    place.insert(queue.compile(kernel, workgroups)?)
                }
            };
            queue.launch(dispatch, &[inputs, *table]);
        }
        Ok(())
    }

    /// Where its outputs lie until the next program is compiled or run.
    pub fn outputs(&self, workspace: &Workspace) -> Vec<Span> {
        let span = |operand: &Operand| match operand.place {
            Place::At { region: ARENA, start } => (workspace.arena, start..start + operand.len),
            _ => unreachable!("outputs are computed into the arena"),
        };
        self.outputs.iter().map(span).collect()
    }
}

impl Stage {
    fn run_watched(&self, queue: &mut Queue, arrays: &[Allocation], watch: &dyn Fn(Executed)) -> Result<()> {
        queue.wait()?;
        let start = Instant::now();
        self.dispatches.iter().for_each(|dispatch| queue.launch(dispatch, arrays));
        queue.wait()?;
        let (duration, mut output) = (start.elapsed(), Vec::new());
        if let Some(Operand { len, place: Place::At { region, start } }) = self.output {
            output.resize(len, 0.0);
            queue.read(arrays[region], start, &mut output)?;
        }
        let Self { operation, ref layer, backward, .. } = *self;
        watch(Executed { operation, layer, backward, start, duration, output: &output });
        Ok(())
    }
}
