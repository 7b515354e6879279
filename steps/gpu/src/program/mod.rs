//! A plan as a list of dispatches.

mod compile;
mod fuse;
mod host;
mod pointwise;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::time::Instant;

use engine_core::Result;
use engine_nn::{Executed, Home, Plan, Precision, Value};
use engine_train::gpu::{Array, Kept, Run, Span};

use self::fuse::Schedule;
use self::host::Preparation;
use crate::kernel::{Kernel, Operand, Place};
use crate::kernels::for_each;
use crate::queue::{Dispatch, Queue};

/// The regions of a program's kernels.
pub const WEIGHTS: usize = 0;
pub const GRADIENT: usize = 1;
pub const ARENA: usize = 2;
pub const INPUTS: usize = 3;
pub const STATES: usize = 4;
pub const TABLES: usize = 5;

/// The arrays that a device's programs share. They grow to fit the largest.
pub struct Workspace {
    arena: Array,
    inputs: Array,
    states: Array,
}

impl Workspace {
    pub fn new(queue: &mut Queue) -> Result<Self> {
        Ok(Self { arena: queue.allocate(0)?, inputs: queue.allocate(0)?, states: queue.allocate(0)? })
    }
}

pub struct Program {
    stages: Vec<Stage>,
    zeroing: Vec<Dispatch>,
    arrays: Vec<Operand>,
    tables: Array,
    preparations: Vec<(Preparation, Range<usize>)>,
    /// The inputs and the preparations. The positions of kept examples follow them.
    sent: usize,
    /// The kernels that move kept examples, by their table and whether they read it.
    moves: BTreeMap<(Array, bool), Dispatch>,
}

/// The kernels of one group, which goes by the name of its first operation.
struct Stage {
    operation: &'static str,
    layer: String,
    backward: bool,
    /// The first array that it stores.
    output: Option<Operand>,
    dispatches: Vec<Dispatch>,
}

impl Program {
    pub fn new(
        queue: &mut Queue,
        workspace: &mut Workspace,
        plan: &Plan,
        precision: Precision,
    ) -> Result<Self> {
        let listing = plan.listing();
        let mut schedule = Schedule::new(&listing, plan.inputs_len())?;
        let (stages, arena_len) = compile::stages(queue, &listing, &mut schedule, precision)?;
        let states = listing
            .arrays
            .iter()
            .map(|&(len, home)| if let Home::States(start) = home { start + len } else { 0 });
        queue.fit(&mut workspace.arena, arena_len)?;
        queue.fit(&mut workspace.states, states.max().unwrap_or(0))?;
        Ok(Self {
            stages,
            zeroing: compile::zeroing(queue, &listing)?,
            arrays: schedule.arrays,
            tables: queue.upload(&schedule.tables)?,
            preparations: schedule.preparations,
            sent: schedule.sent,
            moves: BTreeMap::new(),
        })
    }

    pub fn run(&mut self, queue: &mut Queue, workspace: &mut Workspace, run: Run) -> Result<()> {
        let Run { weights, gradient, shard, inputs, kept, mut watch } = run;
        inputs.resize(self.sent, 0.0);
        for (preparation, range) in &self.preparations {
            let (before, output) = inputs[..range.end].split_at_mut(range.start);
            preparation.fill(before, shard, output);
        }
        inputs.extend(kept.iter().flat_map(|kept| kept.positions).map(|&position| f32::from_bits(position)));
        queue.fit(&mut workspace.inputs, inputs.len())?;
        let stored = kept.iter().filter(|kept| kept.are_stored).flat_map(|kept| kept.inputs);
        let mut start = 0;
        for gap in stored.map(|(_, range)| range.clone()).chain(std::iter::once(inputs.len()..0)) {
            queue.write(workspace.inputs, start, &inputs[start..gap.start])?;
            start = gap.end;
        }
        kept.map_or(Ok(()), |kept| self.move_examples(queue, workspace.inputs, &kept))?;

        let Workspace { arena, inputs, states } = *workspace;
        let arrays = [weights, gradient.unwrap_or(arena), arena, inputs, states, self.tables];
        self.zeroing.iter().for_each(|dispatch| queue.launch(dispatch, &arrays));
        for stage in &self.stages {
            match &mut watch {
                Some(watch) => stage.run_watched(queue, &arrays, &mut **watch)?,
                None => stage.dispatches.iter().for_each(|dispatch| queue.launch(dispatch, &arrays)),
            }
        }
        Ok(())
    }

    /// Copies the shard's examples out of their tables, or into them.
    fn move_examples(&mut self, queue: &mut Queue, inputs: Array, kept: &Kept) -> Result<()> {
        let rows = kept.positions.len();
        for (table, range) in kept.inputs {
            let dispatch = match self.moves.entry((*table, kept.are_stored)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let (batch, all) =
                        (Operand::at(0, range.clone()), Operand::at(1, 0..queue.memory.len(*table)));
                    let mut kernel = Kernel::new(queue.abilities.page);
                    kernel.integers("positions", Operand::at(0, self.sent..self.sent + rows));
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

    pub fn output(&self, workspace: &Workspace, value: Value) -> Span {
        match self.arrays[value.array()] {
            Operand { len, place: Place::At { region: ARENA, start } } => {
                (workspace.arena, start..start + len)
            }
            Operand { len, place: Place::At { region: INPUTS, start } } => {
                (workspace.inputs, start..start + len)
            }
            _ => panic!("the value is neither an input nor a computed output of this plan"),
        }
    }
}

impl Stage {
    fn run_watched(
        &self,
        queue: &mut Queue,
        arrays: &[Array],
        watch: &mut dyn FnMut(Executed),
    ) -> Result<()> {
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
