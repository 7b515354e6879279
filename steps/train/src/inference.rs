//! Running a network over a whole split, a batch to each replica.

use std::ops::Range;

use engine_core::{Error, Result};
use engine_data::{BatchShape, Loader};
use engine_nn::{Key, Mode, Shard};
use indicatif::HumanBytes;

use crate::Network;
use crate::executor::{CpuExecutor, Executor, Job};
use crate::labels::Labels;
use crate::loss::Denominator;
use crate::machine::Machine;
use crate::task::{Sums, Task};

/// Replicas wait for each other once in this many batches each.
const BATCHES_PER_TURN: usize = 8;

/// Predicts with one head of a network, on several cores. The outputs do not depend on how many.
pub struct Inference<'a> {
    /// The network.
    pub network: &'a Network,
    /// The head's position in it.
    pub head: usize,
    /// The weights, in the layout of its parameters.
    pub weights: &'a [f32],
    /// The cores to use.
    pub cores: usize,
    /// The most bytes to plan with.
    pub memory: u64,
}

impl Inference<'_> {
    /// Calls `convert(batch, outputs)` for each batch on the thread that computed it, and then `take`
    /// with each result in order. The outputs are logits, or values on the standardised scale.
    pub fn predict<T: Send>(
        &self,
        loader: &dyn Loader,
        convert: impl Fn(u64, &mut [f32]) -> T + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let task = Task::new(self.network, self.head, &[], &[])?;
        let mut runner = Runner::new(self.network, &task);
        let mut machine = runner.machine(loader, self.cores, self.memory)?;
        let convert = |batch, sums: &mut Sums| convert(batch, &mut sums.outputs);
        runner.run(
            &mut machine,
            self.weights,
            (loader, 0..batch_count(loader)?),
            convert,
            |event| match event {
                Event::Started(_) => Ok(()),
                Event::Finished(_, _, converted) => take(converted),
            },
        )
    }
}

/// Runs one task in evaluation mode, and keeps its plans from one call to the next.
pub struct Runner<'a> {
    pub task: &'a Task<'a>,
    executor: Box<dyn Executor + 'a>,
}

/// What has happened to the batch of some number.
pub enum Event<'a, T = ()> {
    Started(u64),
    /// With its own sums. Batches finish in order.
    Finished(u64, &'a Sums, T),
}

/// The place of one batch in a turn.
struct Slot<T> {
    shape: BatchShape,
    labels: Labels,
    sums: Sums,
    converted: Option<T>,
}

impl<'a> Runner<'a> {
    pub fn new(network: &'a Network, task: &'a Task) -> Self {
        Self { task, executor: Box::new(CpuExecutor::new(network, task, Mode::evaluation(), false)) }
    }

    /// The bytes that a replica needs for the largest of `loader`'s batches.
    pub fn memory(&mut self, loader: &dyn Loader) -> Result<usize> {
        let shape = largest_shape(loader);
        self.executor.prepare(shape)?;
        Ok(self.executor.memory(shape))
    }

    /// As many replicas as there are cores, batches and memory for.
    pub fn machine(&mut self, loader: &dyn Loader, cores: usize, memory: u64) -> Result<Machine> {
        let (wanted, each) = (cores.min(batch_count(loader)? as usize).max(1), self.memory(loader)?.max(1));
        let free = memory as usize;
        if each > free {
            let error = Error::new(format!(
                "one batch needs {} of memory, and {} is free",
                HumanBytes(each as u64),
                HumanBytes(memory)
            ));
            return Err(error.hint("use a smaller `batch_size`"));
        }
        Machine::new(wanted.min(free / each), cores)
    }

    /// The sums of all of `loader`'s batches.
    pub fn score(
        &mut self,
        machine: &mut Machine,
        weights: &[f32],
        loader: &dyn Loader,
        mut tell: impl FnMut(Event) -> Result<()>,
    ) -> Result<Sums> {
        let mut total = Sums::default();
        self.task.reset(&mut total);
        self.run(
            machine,
            weights,
            (loader, 0..batch_count(loader)?),
            |_, _| (),
            |event| {
                if let Event::Finished(_, sums, ()) = event {
                    total.absorb(sums);
                }
                tell(event)
            },
        )?;
        Ok(total)
    }

    /// Computes some of a loader's batches.
    pub fn run<T: Send>(
        &mut self,
        machine: &mut Machine,
        weights: &[f32],
        (loader, batches): (&dyn Loader, Range<u64>),
        convert: impl Fn(u64, &mut Sums) -> T + Sync,
        mut tell: impl FnMut(Event<T>) -> Result<()>,
    ) -> Result<()> {
        let (task, turn) = (self.task, machine.replica_count() * BATCHES_PER_TURN);
        let empty = || Slot {
            shape: BatchShape { rows: 0, length: 0 },
            labels: Labels::default(),
            sums: Sums::default(),
            converted: None,
        };
        let mut slots = Vec::new();
        for first in batches.clone().step_by(turn) {
            slots.resize_with(turn.min((batches.end - first) as usize), empty);
            for (batch, slot) in (first..).zip(&mut slots) {
                slot.shape = loader.shape(batch);
                self.executor.prepare(slot.shape)?;
                tell(Event::Started(batch))?;
            }
            let executor = &*self.executor;
            machine.replicas.evaluate(
                &mut slots,
                |device, index, Slot { shape, labels, sums, converted }| {
                    let batch = first + index as u64;
                    task.reset(sums);
                    if !task.terms.is_empty() {
                        labels.load(task.head, &task.ignored, loader, batch, *shape);
                        task.count(labels, sums);
                        sums.targets = labels.count(&Denominator::Targets) as u64;
                    }
                    let (rows, length, shard) = (0..shape.rows, shape.length, Shard::whole(Key::new(0)));
                    let job = Job {
                        weights,
                        loader,
                        batch,
                        rows,
                        length,
                        labels,
                        factors: &[],
                        shard,
                        watcher: None,
                    };
                    executor.run(device, &job, &mut [], sums);
                    *converted = Some(convert(batch, sums));
                },
            );
            for (batch, Slot { sums, converted, .. }) in (first..).zip(&mut slots) {
                tell(Event::Finished(batch, sums, converted.take().expect("each slot was computed")))?;
            }
        }
        Ok(())
    }
}

pub fn batch_count(loader: &dyn Loader) -> Result<u64> {
    loader.batches_per_epoch().ok_or_else(|| Error::new("an endless stream cannot be scored"))
}

/// The rows of a full batch, at the longest padded length in the first epoch.
pub fn largest_shape(loader: &dyn Loader) -> BatchShape {
    const MOST_BATCHES: u64 = 4096;
    let first = loader.shape(0);
    let batches =
        if first.length == 0 { 1 } else { loader.batches_per_epoch().unwrap_or(u64::MAX).min(MOST_BATCHES) };
    BatchShape { length: (0..batches).map(|batch| loader.shape(batch).length).max().unwrap_or(0), ..first }
}
