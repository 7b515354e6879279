//! Running a network over a whole split, a batch to each replica.

use std::collections::VecDeque;
use std::ops::Range;

use engine_core::machine::{MemoryUse, require_memory};
use engine_core::{Error, Result};
use engine_data::{BatchShape, Loader};
use engine_nn::{Key, Mode, Shard};

use crate::Network;
use crate::executor::{Executor, Job};
use crate::footprint::Footprint;
use crate::gpu::{Card, Gpus, Replica};
use crate::labels::Labels;
use crate::loss::Denominator;
use crate::machine::Machine;
use crate::task::{Sums, Task};

/// A GPU is given this many batches beyond the one that the host waits for.
const BATCHES_AHEAD: usize = 2;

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
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.predict_on(None, loader, convert, take)
    }

    /// The same on a GPU, if one is given.
    pub fn predict_on<T: Send>(
        &self,
        card: Option<Card>,
        loader: &dyn Loader,
        convert: impl Fn(u64, &mut [f32]) -> T + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let task = Task::new(self.network, self.head, &[], &[])?;
        let mut runner = Runner::new(self.network, &task);
        let mut machine = runner.machine(loader, self.cores, self.memory, card)?;
        machine.set_weights(self.weights)?;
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
    executor: Executor<'a>,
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
        Self { task, executor: Executor::new(network, task, Mode::evaluation(), false) }
    }

    /// The memory that `loader`'s batches take. A GPU has their activations in its own.
    pub fn footprint(&mut self, loader: &dyn Loader, is_on_cpu: bool) -> Result<Footprint> {
        let shape = largest_shape(loader);
        self.executor.prepare(shape)?;
        let (activations, (_, results)) =
            (if is_on_cpu { self.executor.memory(shape) } else { 0 }, self.task.turn(shape));
        let what = if activations >= results {
            self.executor.activations(shape)
        } else {
            "the outputs of a batch".into()
        };
        let cure = if self.task.terms.is_empty() {
            "use a machine with more memory"
        } else {
            "use a smaller `batch_size`"
        };
        Ok(Footprint {
            replica: MemoryUse::new(what, activations.saturating_add(results), cure),
            metrics: self.task.metric_uses(whole_shape(loader)),
        })
    }

    /// Has a GPU compile the largest of `loader`'s batches, and make room for it.
    pub fn load(&mut self, replica: &mut Replica, loader: &dyn Loader) -> Result<()> {
        let shape = largest_shape(loader);
        self.executor.prepare(shape)?;
        self.executor.load(replica, shape).map(drop)
    }

    /// The GPU, if one is given, or else as many replicas as there are cores, batches and memory for.
    pub fn machine(
        &mut self,
        loader: &dyn Loader,
        cores: usize,
        memory: u64,
        card: Option<Card>,
    ) -> Result<Machine> {
        let footprint = self.footprint(loader, card.is_none())?;
        require_memory("running the model", &footprint.uses(1), memory)?;
        if let Some(card) = card {
            return Machine::with_gpus(Gpus::new(vec![card], &self.executor.network.parameters, cores)?, 1);
        }
        let mut counts = 1..=cores.min(batch_count(loader)? as usize);
        Machine::new(counts.rfind(|count| footprint.total(*count) <= memory).unwrap_or(1), cores)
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

    /// Computes some of a loader's batches. GPUs use the weights that they keep.
    pub fn run<T: Send>(
        &mut self,
        machine: &mut Machine,
        weights: &[f32],
        (loader, batches): (&dyn Loader, Range<u64>),
        convert: impl Fn(u64, &mut Sums) -> T + Sync,
        mut tell: impl FnMut(Event<T>) -> Result<()>,
    ) -> Result<()> {
        if let Some(gpus) = &mut machine.gpus {
            return self.run_on_gpu(gpus, (loader, batches), convert, tell);
        }
        let task = self.task;
        let turn = machine.replica_count() * task.turn(loader.shape(0)).0;
        let mut slots = Vec::new();
        for first in batches.clone().step_by(turn) {
            slots.resize_with(turn.min((batches.end - first) as usize), Slot::new);
            for (batch, slot) in (first..).zip(&mut slots) {
                slot.shape = loader.shape(batch);
                self.executor.prepare(slot.shape)?;
                tell(Event::Started(batch))?;
            }
            let executor = &self.executor;
            machine.replicas.evaluate(
                &mut slots,
                |device, index, Slot { shape, labels, sums, converted }| {
                    let batch = first + index as u64;
                    let job = Job { weights, ..whole_batch(task, (loader, batch, *shape), labels, sums) };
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

    fn run_on_gpu<T>(
        &mut self,
        gpus: &mut Gpus,
        (loader, batches): (&dyn Loader, Range<u64>),
        convert: impl Fn(u64, &mut Sums) -> T,
        mut tell: impl FnMut(Event<T>) -> Result<()>,
    ) -> Result<()> {
        let (weights, replica, mut started) = (gpus.kept(), gpus.first(), VecDeque::new());
        for batch in batches.clone() {
            let (shape, mut labels, mut sums) = (loader.shape(batch), Labels::default(), Sums::default());
            self.executor.prepare(shape)?;
            tell(Event::Started(batch))?;
            let job = whole_batch(self.task, (loader, batch, shape), &mut labels, &mut sums);
            let run = self.executor.start(replica, &job, weights, None)?;
            started.push_back((batch, run, labels, sums));
            replica.card.gpu.submit()?;
            let ahead = if batch + 1 < batches.end { BATCHES_AHEAD } else { 0 };
            for (batch, run, labels, mut sums) in started.drain(..started.len().saturating_sub(ahead)) {
                self.executor.finish(replica, run, &labels, &mut sums)?;
                let converted = convert(batch, &mut sums);
                tell(Event::Finished(batch, &sums, converted))?;
            }
        }
        Ok(())
    }
}

impl<T> Slot<T> {
    fn new() -> Self {
        let shape = BatchShape { rows: 0, length: 0 };
        Self { shape, labels: Labels::default(), sums: Sums::default(), converted: None }
    }
}

/// Reads a batch's labels and starts its sums. The job has no weights.
fn whole_batch<'a>(
    task: &Task,
    (loader, batch, shape): (&'a dyn Loader, u64, BatchShape),
    labels: &'a mut Labels,
    sums: &mut Sums,
) -> Job<'a> {
    task.reset(sums);
    if !task.terms.is_empty() {
        labels.load(task, loader, batch, shape);
        task.count(labels, sums);
        sums.targets = labels.count(&Denominator::Targets) as u64;
    }
    let (rows, length, shard) = (0..shape.rows, shape.length, Shard::whole(Key::new(0)));
    Job { weights: &[], loader, batch, rows, length, labels, factors: &[], shard, watcher: None }
}

pub fn batch_count(loader: &dyn Loader) -> Result<u64> {
    loader.batches_per_epoch().ok_or_else(|| Error::new("an endless stream cannot be scored"))
}

/// All of a split's examples as one batch.
fn whole_shape(loader: &dyn Loader) -> BatchShape {
    BatchShape { rows: loader.examples().unwrap_or(0), ..loader.shape(0) }
}

/// The rows of a full batch, at the longest padded length in the first epoch.
pub fn largest_shape(loader: &dyn Loader) -> BatchShape {
    const MOST_BATCHES: u64 = 4096;
    let first = loader.shape(0);
    let batches =
        if first.length == 0 { 1 } else { loader.batches_per_epoch().unwrap_or(u64::MAX).min(MOST_BATCHES) };
    BatchShape { length: (0..batches).map(|batch| loader.shape(batch).length).max().unwrap_or(0), ..first }
}
