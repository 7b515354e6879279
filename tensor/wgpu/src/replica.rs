//! One logical device, with what has been compiled for it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use engine_backend::{Error, Executed, Position, Result, Scaling, Work};
use engine_ir::Expression;
use engine_kernels::{InstructionSet, Team};

use crate::Gpus;
use crate::backend::Lowered;
use crate::memory::{Allocation, Span};
use crate::program::{Launch, Program, Workspace};
use crate::queue::{Queue, Receipt};
use crate::store::Stores;
use crate::sweep::{Chunks, Dial, Sweep};

pub(crate) struct Replica {
    pub queue: Queue,
    pub programs: BTreeMap<usize, Program>,
    /// Gradients that are not in use.
    pub spare: Vec<Allocation>,
    workspace: Workspace,
    dial: Dial,
    /// By the ranges that they cover.
    chunks: BTreeMap<Vec<[usize; 2]>, Chunks>,
    stores: Stores,
    /// The inputs of a run before they are sent, and the threads that fill them.
    inputs: Vec<f32>,
    team: Team,
}

/// A run whose outputs a GPU is to send.
pub(crate) struct Started {
    pub at: Position,
    pub replica: usize,
    pub receipt: Receipt,
    /// The numbers in each output.
    pub lens: Vec<usize>,
}

impl Replica {
    pub fn new(mut queue: Queue, cores: usize) -> Result<Self> {
        let (workspace, dial) = (Workspace::new(&mut queue)?, Dial::new(&mut queue)?);
        let team = Team::new(InstructionSet::from_environment().map_err(Error::new)?, cores);
        let (programs, spare, chunks, stores, inputs) = Default::default();
        Ok(Self { queue, programs, spare, workspace, dial, chunks, stores, inputs, team })
    }

    /// Compiles a program, unless it has.
    pub fn compile(&mut self, lowered: &Lowered) -> Result<()> {
        if let Entry::Vacant(place) = self.programs.entry(lowered.number) {
            place.insert(Program::new(
                &mut self.queue,
                &mut self.workspace,
                &lowered.schedule,
                lowered.inputs_len,
            )?);
        }
        Ok(())
    }

    /// Finds the sum of the squares in each range. They last until these ranges are measured again.
    pub fn measure(
        &mut self,
        ranges: &[Range<usize>],
        array: Allocation,
        scaling: Option<Scaling>,
    ) -> Result<Span> {
        chunks(&mut self.chunks, &mut self.queue, ranges)?.measure(
            &mut self.queue,
            &mut self.dial,
            array,
            scaling,
        )
    }

    pub fn sweep(&mut self, ranges: &[Range<usize>], sweep: &Sweep) -> Result<()> {
        chunks(&mut self.chunks, &mut self.queue, ranges)?.sweep(&mut self.queue, &self.dial, sweep)
    }

    /// Applies one rule to two arrays.
    pub fn combine(
        &mut self,
        ranges: &[Range<usize>],
        arrays: [Allocation; 2],
        rule: Expression,
    ) -> Result<()> {
        self.sweep(
            ranges,
            &Sweep { arrays: &arrays, rules: &[rule], chosen: &vec![0; ranges.len()], is_scaled: false },
        )
    }
}

fn chunks<'a>(
    known: &'a mut BTreeMap<Vec<[usize; 2]>, Chunks>,
    queue: &mut Queue,
    ranges: &[Range<usize>],
) -> Result<&'a mut Chunks> {
    Ok(match known.entry(ranges.iter().map(|range| [range.start, range.end]).collect()) {
        Entry::Occupied(chunks) => chunks.into_mut(),
        Entry::Vacant(place) => place.insert(Chunks::new(queue, ranges)?),
    })
}

impl Gpus {
    /// Asks a replica for one run, if there is one at that position. It is given the weights, and perhaps a gradient.
    pub(crate) fn start(
        &mut self,
        replica: usize,
        (work, at): (&dyn Work, Position),
        (weights, gradient): (Allocation, Option<Allocation>),
    ) -> Result<Option<Started>> {
        let Some(run) = work.run(at) else { return Ok(None) };
        let lowered = self.program(run.executable);
        self.replicas[replica].compile(&lowered)?;
        let Replica { queue, programs, workspace, stores, inputs, team, .. } = &mut self.replicas[replica];
        let program = programs.get_mut(&lowered.number).expect("it was compiled");
        let kept = work.examples(at).and_then(|examples| stores.visit(queue, examples));
        inputs.resize(lowered.inputs_len, 0.0);
        work.fill(at, inputs, team, kept.as_ref().is_some_and(|kept| kept.are_stored));
        let see = work.watcher().map(|watcher| move |executed: Executed| watcher.see(at.shard, executed));
        let watch = see.as_ref().map(|see| see as &dyn Fn(Executed));
        program.run(queue, workspace, Launch { weights, gradient, shard: run.shard, inputs, kept, watch })?;
        let spans = program.outputs(workspace);
        let lens = spans.iter().map(|(_, range)| range.len()).collect();
        Ok(Some(Started { at, replica, receipt: queue.fetch(&spans)?, lens }))
    }
}
