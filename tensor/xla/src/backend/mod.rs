//! A plugin's devices behind the trait.
//!
//! `differentiate` only notes its runs. If they are all alike, `apply` makes them and the step one program, and a
//! small model's updates wait in a queue to share a call. Any other update runs [in parts](parts).

mod arrays;
mod devices;
mod parts;
mod queue;
mod ranks;
mod results;
mod runs;
mod tables;

use std::sync::Arc;

use engine_backend::pool::Lease;
use engine_backend::{
    Array, ArrayRef, Backend, Executable, Gradient, Handle, Position, Result, State, Step, Ticket, Work,
};
use engine_kernels::Team;
use engine_passes::{Parameters, Program};
use engine_ranks::Ranks;

use self::arrays::Arrays;
use self::devices::Devices;
use self::queue::Queue;
use self::results::Results;
use self::runs::{Asked, Filler};
use self::tables::Tables;
use crate::hlo::Shape;
use crate::lower::Differentiated;
use crate::pjrt::Buffer;
use crate::programs::{Feed, Form, Purpose};
use crate::{ProgramCache, Runtime};

/// What a back end may use.
pub struct Settings {
    /// The host's threads, which prepare batches.
    pub team: Team,
    /// The most bytes that a program may take on each device, below the device's own limit.
    pub memory: Option<u64>,
    /// Where compiled programs are kept.
    pub cache: Box<dyn ProgramCache>,
    /// The processes that share each update, each with devices of its own.
    pub ranks: Ranks,
}

/// Replicas on the devices of one plugin. Each has all of the state.
pub struct Xla {
    programs: Vec<Option<Arc<Differentiated>>>,
    /// Those of the last program.
    parameters: Arc<Parameters>,
    arrays: Arrays,
    tables: Tables,
    filler: Filler,
    /// The runs of a gradient, until it is known whether a step follows.
    asked: Option<Asked>,
    queue: Queue,
    /// For each replica, the gradient that was last computed on its own, and whether updates have been halted.
    gradients: Vec<Vec<Buffer>>,
    halts: Vec<Buffer>,
    /// What lasts from one evaluation to the next.
    states: (Vec<Shape>, Vec<Buffer>),
    results: Results,
    ranks: Ranks,
    /// Last, so that the devices' memory is free when the next step gets them.
    devices: Devices,
}

impl Xla {
    /// With a replica on each device of a [claim](Runtime::claim). All of the ranks must call it.
    pub fn new(runtime: &'static Runtime, lease: Lease, settings: Settings) -> Result<Self> {
        let Settings { team, memory, cache, ranks } = settings;
        let devices = Devices::new(runtime, lease, (cache, memory), ranks.count());
        ranks::require_alike(&ranks, &devices.hardware)?;
        let halts = (0..devices.count())
            .map(|replica| devices.send_words(replica, &[0.0], &[]))
            .collect::<Result<_>>()?;
        let (programs, parameters, arrays, tables, queue, gradients, states, results) = Default::default();
        let (filler, asked) = (Filler::new(team), None);
        Ok(Self {
            programs,
            parameters,
            arrays,
            tables,
            filler,
            asked,
            queue,
            gradients,
            halts,
            states,
            results,
            ranks,
            devices,
        })
    }

    fn program(&self, executable: Executable) -> Arc<Differentiated> {
        self.programs[executable.0].clone().expect("a program that was discarded does not run")
    }

    /// Starts all that has been asked for.
    fn flush(&mut self) -> Result<()> {
        self.launch_queue()?;
        self.asked.take().map_or(Ok(()), |asked| self.accumulate(asked, Purpose::Accumulate))
    }
}

impl Backend for Xla {
    fn hardware(&self) -> Option<&str> {
        Some(&self.devices.hardware)
    }

    fn width(&self) -> usize {
        1
    }

    /// Ranks meet for each update's results, so none may be further behind than another.
    fn lookahead(&self) -> usize {
        if self.ranks.count() > 1 { 0 } else { self.queue.lookahead() }
    }

    fn compiles_slowly(&self) -> bool {
        true
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Devices { compiler, calls, fetched, .. } = &self.devices;
        vec![
            ("programs_compiled", compiler.compiled),
            ("device_calls", *calls),
            ("bytes_from_device", *fetched),
        ]
    }

    /// XLA compiles it when its first run shows what is wanted of it. What cannot be lowered is found now.
    fn compile(&mut self, program: &Program) -> Result<Executable> {
        if *self.parameters != *program.parameters {
            self.parameters = Arc::new(program.parameters.clone());
        }
        let program = Arc::new(Differentiated::new(program, self.parameters.clone(), self.devices.target)?);
        Form::Run(Feed { program: program.clone(), kept: None }, Purpose::Evaluate).text()?;
        self.programs.push(Some(program));
        Ok(Executable(self.programs.len() - 1))
    }

    fn discard(&mut self, executable: Executable) {
        let program = self.programs[executable.0].take();
        program.inspect(|program| self.devices.compiler.forget(|form| form.runs(program)));
    }

    /// Each parameter is sent from the host's copy when a program first needs it.
    fn upload(&mut self, _: &[f32], replacing: Option<Handle>) -> Result<Handle> {
        if replacing.is_some() {
            self.flush()?;
        }
        Ok(self.arrays.blank(replacing))
    }

    fn download(&mut self, array: &mut Array) -> Result<()> {
        if array.is_stale {
            self.launch_queue()?;
            self.arrays.fetch(&mut self.devices, array.handle, &mut array.host)?;
        }
        array.is_stale = false;
        Ok(())
    }

    fn read(&mut self, array: ArrayRef, copy: &mut [f32]) -> Result<()> {
        self.launch_queue()?;
        copy.copy_from_slice(array.host);
        self.arrays.fetch(&mut self.devices, array.handle, copy)
    }

    fn evaluate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<Ticket> {
        self.flush()?;
        let ticket = self.results.ticket();
        for shard in 0..work.shards() {
            let Some(run) = self.prepare(0, weights, (work, Position { shard, batch: 0 }))? else { continue };
            let shapes = run.feed.program.state_shapes();
            let has_states = !shapes.is_empty();
            if has_states && shapes != self.states.0 {
                self.states = (shapes.clone(), self.devices.run(&Form::Zeros(shapes), 0, Vec::new())?);
            }
            let mut states = if has_states { std::mem::take(&mut self.states.1) } else { Vec::new() };
            self.start(0, (&run, Purpose::Evaluate), weights.handle, &mut states, ticket)?;
            self.states.1.append(&mut states);
        }
        Ok(Ticket(ticket))
    }

    fn differentiate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<(Gradient, Ticket)> {
        if self.asked.is_some() {
            self.flush()?;
        }
        let of = work.run(Position { shard: 0, batch: 0 }).expect("a batch has a shard").executable;
        let asked = self.ask(self.program(of), weights, work)?;
        let ticket = Ticket(asked.ticket);
        if work.watcher().is_some_and(|watcher| watcher.reads_outputs()) {
            self.launch_queue()?;
            self.accumulate(asked, Purpose::Probe)?;
        } else {
            self.asked = Some(asked);
        }
        Ok((Gradient { of, shards: work.shards() }, ticket))
    }

    fn collect(&mut self, ticket: Ticket, work: &dyn Work) -> Result<()> {
        if !self.results.has(ticket.0) {
            self.flush()?;
        }
        self.results.collect(ticket.0, work)
    }

    fn apply(&mut self, mut state: State, gradient: Gradient, step: &Step) -> Result<(State, Ticket)> {
        let (program, ticket) = (self.program(gradient.of), self.results.ticket());
        for array in [&mut state.weights].into_iter().chain(&mut state.moments) {
            self.arrays.load(&self.devices, array.borrow(), &program.parameters, &program.updated)?;
            array.is_stale = true;
        }
        let needs_norms = program.updated.iter().any(|&parameter| step.needs_norms(parameter));
        let is_whole =
            |asked: &mut Asked| asked.is_uniform() && asked.weights == state.weights.handle && !needs_norms;
        if let Some(asked) = self.asked.take_if(is_whole) {
            self.enqueue(asked, &state, step, ticket)?;
        } else {
            self.flush()?;
            self.step(&program, &state, step, ticket)?;
        }
        Ok((state, Ticket(ticket)))
    }

    fn norms(&mut self, ticket: Ticket, squares: &mut [f64]) -> Result<bool> {
        if !self.results.has(ticket.0) {
            self.launch_queue()?;
        }
        self.results.norms(ticket.0, squares)
    }

    fn blend(&mut self, average: &mut Array, weights: ArrayRef, share: f32) -> Result<()> {
        let all = Vec::from_iter(0..self.parameters.len());
        for array in [average.borrow(), weights] {
            self.arrays.load(&self.devices, array, &self.parameters, &all)?;
        }
        average.is_stale = true;
        let handles = [average.handle, weights.handle];
        if self.blend_in_queue(handles, share)? { Ok(()) } else { self.blend_alone(handles, &all, share) }
    }
}
