//! Running a network over a whole split, a batch to each replica.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use engine_backend::{ArrayRef, Backend, Examples, Position, Run, Ticket, Work};
use engine_core::machine::{MemoryUse, require_memory};
use engine_core::{Error, Result};
use engine_data::{BatchShape, Loader};
use engine_nn::kernels::Team;
use engine_nn::{Key, Precision, Shard};

use crate::executor::{Executor, Job, Programs, activations};
use crate::footprint::Footprint;
use crate::labels::Labels;
use crate::loss::Denominator;
use crate::scorer::{Scorer, Sums};
use crate::{Network, device};

/// Predicts with one head of a network, on several cores. The outputs do not depend on how many.
pub struct Inference<'a> {
    /// The network.
    pub network: &'a Network,
    /// The head's position in it.
    pub head: usize,
    /// The weights, in the layout of its parameters.
    pub weights: &'a [f32],
    /// What its products are rounded to.
    pub precision: Precision,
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
        gpu: Option<Box<dyn Backend>>,
        loader: &dyn Loader,
        convert: impl Fn(u64, &mut [f32]) -> T + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let scorer = Scorer::new(self.network, self.head, &[], &[])?;
        let mut runner = Runner::new(self.network, &scorer, self.precision);
        let mut backend = runner.backend(
            loader,
            &runner.footprint(loader, gpu.is_none())?,
            (self.cores, self.memory),
            gpu,
        )?;
        let weights = ArrayRef { host: self.weights, handle: backend.upload(self.weights, None)? };
        let convert = |batch, sums: &mut Sums| convert(batch, &mut sums.outputs);
        runner.run(&mut *backend, weights, (loader, 0..batch_count(loader)?), convert, |event| match event {
            Event::Started(_) => Ok(()),
            Event::Finished(_, _, converted) => take(converted),
        })
    }
}

/// Runs one head in evaluation mode, and keeps its programs from one call to the next.
pub struct Runner<'a> {
    pub scorer: &'a Scorer<'a>,
    executor: Executor<'a>,
    /// Whether its examples will come again.
    pub repeats: bool,
}

/// What has happened to the batch of some number.
pub enum Event<'a, T = ()> {
    Started(u64),
    /// With its own sums. Batches finish in order.
    Finished(u64, &'a Sums, T),
}

impl<'a> Runner<'a> {
    pub fn new(network: &'a Network, scorer: &'a Scorer, precision: Precision) -> Self {
        Self {
            scorer,
            executor: Executor::new(Programs { network, scorer, precision, training: None }),
            repeats: false,
        }
    }

    /// The memory that `loader`'s batches take. A GPU has their activations in its own.
    pub fn footprint(&self, loader: &dyn Loader, is_on_cpu: bool) -> Result<Footprint> {
        let shape = largest_shape(loader);
        let cure = if self.scorer.terms.is_empty() {
            "use a machine with more memory"
        } else {
            "use a smaller `batch_size`"
        };
        let results = MemoryUse::new("the outputs of a batch", self.scorer.turn(shape).1, cure);
        let uses = [results, activations(&self.executor.programs.plan(shape)?, cure)];
        let uses = &uses[..1 + usize::from(is_on_cpu)];
        let largest = uses.iter().max_by_key(|it| it.bytes).expect("there is one");
        Ok(Footprint {
            replica: MemoryUse { bytes: MemoryUse::total(uses), ..largest.clone() },
            metrics: self.scorer.metric_uses(whole_shape(loader)),
        })
    }

    /// Has the largest of `loader`'s batches compiled.
    pub fn prepare(&mut self, backend: &mut dyn Backend, loader: &dyn Loader) -> Result<()> {
        self.executor.prepare(backend, largest_shape(loader))
    }

    /// The GPU, if one is given, or else as many replicas as there are cores, batches and memory for.
    pub fn backend(
        &self,
        loader: &dyn Loader,
        footprint: &Footprint,
        (cores, memory): (usize, u64),
        gpu: Option<Box<dyn Backend>>,
    ) -> Result<Box<dyn Backend>> {
        require_memory("running the model", &footprint.uses(1), memory)?;
        let mut counts = 1..=cores.min(batch_count(loader)? as usize);
        let replicas = counts.rfind(|count| footprint.total(*count) <= memory).unwrap_or(1);
        gpu.map_or_else(|| Ok(Box::new(device::cpu(replicas, cores)?) as Box<dyn Backend>), Ok)
    }

    /// The sums of all of `loader`'s batches.
    pub fn score(
        &mut self,
        backend: &mut dyn Backend,
        weights: ArrayRef,
        loader: &dyn Loader,
        mut tell: impl FnMut(Event) -> Result<()>,
    ) -> Result<Sums> {
        let mut total = Sums::default();
        self.scorer.reset(&mut total);
        self.run(
            backend,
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

    /// Computes some of a loader's batches, a turn at a time. A back end that runs ahead is given the next turn early.
    pub fn run<T: Send>(
        &mut self,
        backend: &mut dyn Backend,
        weights: ArrayRef,
        (loader, batches): (&dyn Loader, Range<u64>),
        convert: impl Fn(u64, &mut Sums) -> T + Sync,
        mut tell: impl FnMut(Event<T>) -> Result<()>,
    ) -> Result<()> {
        let len = backend.width() * self.scorer.turn(loader.shape(0)).0;
        let (mut pending, mut spare) = (None::<(Ticket, _)>, Vec::<Mutex<Slot<T>>>::new());
        for first in batches.clone().step_by(len) {
            let mut slots = std::mem::take(&mut spare);
            slots.resize_with(len.min((batches.end - first) as usize), Slot::new);
            for (batch, slot) in (first..).zip(&mut slots) {
                let slot = slot.get_mut().expect(POISON);
                (slot.batch, slot.shape) =
                    (batch, self.executor.shape(backend, loader, loader.shape(batch))?);
                self.executor.prepare(backend, slot.shape)?;
                tell(Event::Started(batch))?;
            }
            let turn = Turn { runner: self, loader, slots: &slots, convert: &convert };
            let mut finished = Vec::from_iter(pending.replace((backend.evaluate(weights, &turn)?, slots)));
            finished
                .extend(pending.take_if(|_| backend.lookahead() == 0 || first + len as u64 >= batches.end));
            for (ticket, mut slots) in finished {
                backend.collect(ticket, &Turn { runner: self, loader, slots: &slots, convert: &convert })?;
                for Slot { batch, sums, converted, .. } in
                    slots.iter_mut().map(|slot| slot.get_mut().expect(POISON))
                {
                    tell(Event::Finished(*batch, sums, converted.take().expect("each slot was computed")))?;
                }
                spare = slots;
            }
        }
        Ok(())
    }
}

const POISON: &str = "a panic in a batch ends the step";

/// The place of one batch in a turn.
struct Slot<T> {
    batch: u64,
    shape: BatchShape,
    labels: Labels,
    sums: Sums,
    converted: Option<T>,
}

impl<T> Slot<T> {
    fn new() -> Mutex<Self> {
        let shape = BatchShape { rows: 0, length: 0 };
        Mutex::new(Self {
            batch: 0,
            shape,
            labels: Labels::default(),
            sums: Sums::default(),
            converted: None,
        })
    }
}

/// Some batches as work for a back end, each of them one shard.
struct Turn<'a, T> {
    runner: &'a Runner<'a>,
    loader: &'a dyn Loader,
    slots: &'a [Mutex<Slot<T>>],
    convert: &'a (dyn Fn(u64, &mut Sums) -> T + Sync),
}

impl<T> Turn<'_, T> {
    fn open(&self, at: Position) -> (Job<'_>, MutexGuard<'_, Slot<T>>) {
        let slot = self.slots[at.shard].lock().expect(POISON);
        (
            Job {
                loader: self.loader,
                batch: slot.batch,
                rows: 0..slot.shape.rows,
                length: slot.shape.length,
            },
            slot,
        )
    }
}

impl<T: Send> Work for Turn<'_, T> {
    fn shards(&self) -> usize {
        self.slots.len()
    }

    fn run(&self, at: Position) -> Option<Run> {
        Some(Run {
            executable: self.runner.executor.executable(&self.open(at).0),
            shard: Shard::whole(Key::new(0)),
        })
    }

    /// It also reads the batch's labels and starts its sums.
    fn fill(&self, at: Position, inputs: &mut [f32], team: &Team, has_examples: bool) {
        let ((job, mut slot), scorer) = (self.open(at), self.runner.scorer);
        let Slot { labels, sums, .. } = &mut *slot;
        scorer.reset(sums);
        if !scorer.terms.is_empty() {
            labels.load(scorer, self.loader, job.batch, job.shape());
            scorer.count(labels, sums);
            sums.targets = labels.count(&Denominator::Targets) as u64;
        }
        self.runner.executor.fill(&job, (labels, &[]), inputs, (!has_examples).then_some(team));
    }

    fn take(&self, at: Position, outputs: &[&[f32]]) {
        let (job, mut slot) = self.open(at);
        let Slot { labels, sums, converted, .. } = &mut *slot;
        self.runner.executor.absorb(outputs, labels, job.rows, sums);
        *converted = Some((self.convert)(job.batch, sums));
    }

    fn examples(&self, at: Position) -> Option<Examples> {
        self.runner.repeats.then(|| self.runner.executor.examples(&self.open(at).0)).flatten()
    }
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
