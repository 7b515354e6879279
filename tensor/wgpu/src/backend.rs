//! GPUs behind the trait.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use engine_backend::gpus::Claimed;
use engine_backend::{
    Array, ArrayRef, Backend, Executable, Gradient, Handle, MoveTowards, Position, Result, State, Step,
    Ticket, Work,
};
use engine_passes::{Program, Schedule};

use crate::kernels::has_kernel;
use crate::memory::Allocation;
use crate::queue::{Queue, Receipt};
use crate::replica::{Replica, Started};

/// Enough updates to keep a GPU busy while the host prepares, and few enough for Ctrl-C to act soon.
const LOOKAHEAD: usize = 3;

/// Logical devices on GPUs of one kind. The first has every array, and the others a copy of the weights.
pub struct Gpus {
    pub(crate) replicas: Vec<Replica>,
    hardware: String,
    pub(crate) programs: Vec<Option<Arc<Lowered>>>,
    /// The weights that the replicas have, and each one's copy.
    pub(crate) copies: Vec<Allocation>,
    /// The last gradient. It is among the first replica's spare ones, and keeps its numbers until the next is asked for.
    pub(crate) gradient: Option<Allocation>,
    runs: BTreeMap<u64, Vec<Started>>,
    /// With the parameters that they are of.
    norms: BTreeMap<u64, (Vec<usize>, Receipt)>,
    tickets: u64,
    /// Last, so that the devices' memory is free when the next step starts.
    claim: Claimed,
}

/// A program that each replica has yet to compile for itself.
pub(crate) struct Lowered {
    pub number: usize,
    pub schedule: Schedule,
    pub inputs_len: usize,
    pub flat_len: usize,
    /// The place of each parameter that it updates.
    pub ranges: Vec<Range<usize>>,
}

impl Gpus {
    pub(crate) fn new(queues: Vec<Queue>, hardware: String, cores: usize) -> Result<Self> {
        let cores = cores.div_ceil(queues.len());
        let replicas = queues.into_iter().map(|queue| Replica::new(queue, cores)).collect::<Result<_>>()?;
        let (programs, copies, runs, norms, claim) = Default::default();
        Ok(Self { replicas, hardware, programs, copies, gradient: None, runs, norms, tickets: 0, claim })
    }

    /// The same, which keeps other steps off these GPUs until it is dropped.
    pub fn holding(mut self, claim: Claimed) -> Self {
        self.claim = claim;
        self
    }

    /// The first device as wgpu knows it.
    pub fn raw(&self) -> &wgpu::Device {
        &self.replicas[0].queue.device
    }

    pub(crate) fn program(&self, executable: Executable) -> Arc<Lowered> {
        self.programs[executable.0].clone().expect("a program that was discarded does not run")
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    fn ticket_for(&mut self, runs: Vec<Started>) -> Ticket {
        let ticket = self.ticket();
        self.runs.insert(ticket.0, runs);
        ticket
    }
}

pub(crate) fn allocation(handle: Handle) -> Allocation {
    Allocation(handle.0)
}

impl Backend for Gpus {
    fn hardware(&self) -> Option<&str> {
        Some(&self.hardware)
    }

    fn width(&self) -> usize {
        1
    }

    fn lookahead(&self) -> usize {
        LOOKAHEAD
    }

    fn compile(&mut self, program: &Program) -> Result<Executable> {
        let (schedule, number) = (Schedule::new(program, has_kernel, Ok)?, self.programs.len());
        let ranges = schedule.updated.iter().map(|&at| program.parameters[at].range.clone()).collect();
        let (inputs_len, flat_len) = (program.inputs_len(), program.parameters.flat_len());
        let lowered = Lowered { number, schedule, inputs_len, flat_len, ranges };
        self.replicas[0].compile(&lowered)?;
        self.programs.push(Some(Arc::new(lowered)));
        Ok(Executable(number))
    }

    fn discard(&mut self, executable: Executable) {
        self.programs[executable.0] = None;
        self.replicas.iter_mut().for_each(|replica| _ = replica.programs.remove(&executable.0));
    }

    fn upload(&mut self, numbers: &[f32], replacing: Option<Handle>) -> Result<Handle> {
        let queue = &mut self.replicas[0].queue;
        let array =
            replacing.map_or_else(|| queue.allocate(numbers.len()), |handle| Ok(allocation(handle)))?;
        self.copies.retain(|_| replacing.is_none());
        queue.write(array, 0, numbers).map(|()| Handle(array.0))
    }

    fn download(&mut self, array: &mut Array) -> Result<()> {
        if array.is_stale {
            self.replicas[0].queue.read(allocation(array.handle), 0, &mut array.host)?;
        }
        array.is_stale = false;
        Ok(())
    }

    fn read(&mut self, array: ArrayRef, copy: &mut [f32]) -> Result<()> {
        self.replicas[0].queue.read(allocation(array.handle), 0, copy)
    }

    fn evaluate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<Ticket> {
        let mut runs = Vec::new();
        for at in (0..work.shards()).map(|shard| Position { shard, batch: 0 }) {
            runs.extend(self.start(0, (work, at), (allocation(weights.handle), None))?);
            self.replicas[0].queue.submit()?;
        }
        Ok(self.ticket_for(runs))
    }

    fn differentiate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<(Gradient, Ticket)> {
        let of = work.run(Position { shard: 0, batch: 0 }).expect("a batch has a shard").executable;
        let runs = self.start_shards(allocation(weights.handle), work, &self.program(of))?;
        Ok((Gradient { of, shards: work.shards() }, self.ticket_for(runs)))
    }

    fn collect(&mut self, ticket: Ticket, work: &dyn Work) -> Result<()> {
        for Started { at, replica, receipt, lens } in
            self.runs.remove(&ticket.0).expect("a ticket is redeemed once")
        {
            let numbers = self.replicas[replica].queue.collect(receipt)?;
            let mut rest = &numbers[..];
            work.take(
                at,
                &Vec::from_iter(lens.iter().map(|&len| rest.split_off(..len).expect("these were fetched"))),
            );
        }
        Ok(())
    }

    fn apply(&mut self, mut state: State, gradient: Gradient, step: &Step) -> Result<(State, Ticket)> {
        let (norms, ticket) = (self.step(&state, &self.program(gradient.of), step)?, self.ticket());
        self.norms.insert(ticket.0, norms);
        [&mut state.weights].into_iter().chain(&mut state.moments).for_each(|array| array.is_stale = true);
        Ok((state, ticket))
    }

    fn norms(&mut self, ticket: Ticket, squares: &mut [f64]) -> Result<bool> {
        let (parameters, receipt) = self.norms.remove(&ticket.0).expect("a ticket is redeemed once");
        let sums = self.replicas[0].queue.collect(receipt)?;
        parameters.into_iter().zip(&sums).for_each(|(parameter, &sum)| squares[parameter] = sum.into());
        Ok(sums.iter().sum::<f32>().is_finite())
    }

    fn blend(&mut self, average: &mut Array, weights: ArrayRef, share: f32) -> Result<()> {
        let rule = MoveTowards { share }.expression();
        average.is_stale = true;
        let all = 0..weights.host.len();
        self.replicas[0].combine(&[all], [weights.handle, average.handle].map(allocation), rule)
    }
}
