//! The host's side of running a shard: its examples go in as tensors, and sums come out.

mod program;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use engine_backend::{Backend, Executable};
use engine_core::Result;
use engine_data::{BatchShape, Loader};
use engine_nn::DType;
use engine_nn::kernels::Team;

use self::program::{FACTOR, SECOND, SHARES};
pub use self::program::{Programs, Training, activations};
use crate::labels::Labels;
use crate::metric::Targets;
use crate::scorer::Sums;
use crate::task::{Batch, Examples};

/// Has a back end compile a program for each shape of shard, and feeds those.
pub struct Executor<'a> {
    pub programs: Programs<'a>,
    compiled: BTreeMap<BatchShape, Compiled>,
    /// Whether more padding would change nothing, once that has been asked.
    ignores_padding: Option<bool>,
}

struct Compiled {
    executable: Executable,
    /// The model's own, with their names, types and places among all inputs.
    inputs: Vec<(String, DType, Range<usize>)>,
    /// The target, and then those for mixup.
    labels: Vec<Range<usize>>,
    factors: Vec<usize>,
}

/// Some rows of one batch.
pub struct Job<'a> {
    pub loader: &'a dyn Loader,
    pub batch: u64,
    pub rows: Range<usize>,
    /// The length to which the batch's tokens are padded.
    pub length: usize,
}

impl Job<'_> {
    pub fn shape(&self) -> BatchShape {
        BatchShape { rows: self.rows.len(), length: self.length }
    }
}

impl<'a> Executor<'a> {
    pub fn new(programs: Programs<'a>) -> Self {
        Self { programs, compiled: BTreeMap::new(), ignores_padding: None }
    }

    /// The shape in which a batch of its `own` is computed. A back end that compiles slowly gets fewer lengths.
    pub fn shape(
        &mut self,
        backend: &dyn Backend,
        loader: &dyn Loader,
        own: BatchShape,
    ) -> Result<BatchShape> {
        let Some(longest) = loader.longest_padding().filter(|_| backend.compiles_slowly()) else {
            return Ok(own);
        };
        let padded = BatchShape { length: coarse_length(own.length, longest), ..own };
        if padded != own && self.ignores_padding.is_none() {
            self.ignores_padding = Some(self.programs.are_alike([own, padded])?);
        }
        Ok(if self.ignores_padding == Some(true) { padded } else { own })
    }

    /// Gets ready for shards of this shape. It is cheap for a shape that was seen before.
    pub fn prepare(&mut self, backend: &mut dyn Backend, shape: BatchShape) -> Result<()> {
        let Entry::Vacant(place) = self.compiled.entry(shape) else { return Ok(()) };
        let program = self.programs.program(shape)?;
        let (mut inputs, mut labels, mut factors) = (Vec::new(), Vec::new(), Vec::new());
        for slot in &program.inputs {
            match slot.name.as_str() {
                FACTOR => factors.push(slot.range.start),
                name if [Batch::TARGET, SECOND, SHARES[0], SHARES[1]].contains(&name) => {
                    labels.push(slot.range.clone())
                }
                name => inputs.push((name.to_owned(), program.graph.dtype(slot.value), slot.range.clone())),
            }
        }
        place.insert(Compiled { executable: backend.compile(&program)?, inputs, labels, factors });
        Ok(())
    }

    /// The program for a job of a prepared shape.
    pub fn executable(&self, job: &Job) -> Executable {
        self.compiled[&job.shape()].executable
    }

    /// Fills a program's inputs. Without a `team` it leaves out features and images. `labels` are the whole batch's.
    pub fn fill(
        &self,
        job: &Job,
        (labels, factors): (&Labels, &[f32]),
        inputs: &mut [f32],
        team: Option<&Team>,
    ) {
        let (compiled, head) = (&self.compiled[&job.shape()], self.programs.scorer.head);
        let (mut batch, mut rest, mut start) = (Batch::default(), &mut *inputs, 0);
        for (name, dtype, range) in &compiled.inputs {
            let tensor = rest.split_off_mut(..range.end - start).expect("the inputs ascend");
            batch.add(name, *dtype, &mut tensor[range.start - start..]);
            start = range.end;
        }
        let Job { loader, batch: number, ref rows, length } = *job;
        head.task.fill_inputs(
            &Examples { loader, data: &head.data, batch: number, rows: rows.clone(), length, team },
            &mut batch,
        );
        drop(batch);

        compiled.factors.iter().zip(factors).for_each(|(&place, &factor)| inputs[place] = factor);
        let [target, mix @ ..] = &compiled.labels[..] else { return };
        inputs[target.clone()].copy_from_slice(match labels.targets(rows.clone()) {
            Targets::Classes(classes) => bytemuck::cast_slice(classes),
            Targets::Values(values) => values,
        });
        if let [seconds, first_shares, second_shares] = mix {
            let (second, weights) = labels.mix(rows.clone());
            inputs[seconds.clone()].copy_from_slice(bytemuck::cast_slice(second));
            inputs[first_shares.clone()].copy_from_slice(weights);
            inputs[second_shares.clone()]
                .iter_mut()
                .zip(weights)
                .for_each(|(share, weight)| *share = 1.0 - weight);
        }
    }

    /// A job's features and images, if they are the same each time that an example comes.
    pub fn examples(&self, job: &Job) -> Option<engine_backend::Examples> {
        let count = job.loader.unchanging_examples().filter(|_| self.programs.scorer.head.task.is_plain())?;
        let floats = self.compiled[&job.shape()].inputs.iter().filter(|(_, dtype, _)| *dtype == DType::F32);
        let mut positions = vec![0; job.rows.len()];
        job.loader.fill_positions(job.batch, job.rows.clone(), &mut positions);
        let (dataset, inputs) =
            (std::ptr::from_ref(job.loader).addr(), floats.map(|(.., range)| range.clone()).collect());
        Some(engine_backend::Examples { dataset, count, positions, inputs })
    }

    /// Adds a program's outputs for some rows to `sums`.
    pub fn absorb(&self, outputs: &[&[f32]], labels: &Labels, rows: Range<usize>, sums: &mut Sums) {
        let scorer = self.programs.scorer;
        sums.examples += rows.len() as u64;
        sums.losses.iter_mut().zip(outputs).for_each(|(sum, terms)| *sum += total(terms));
        match outputs.get(scorer.terms.len()) {
            Some(&outputs) if scorer.terms.is_empty() => outputs.clone_into(&mut sums.outputs),
            Some(outputs) => scorer.tally(outputs, labels, rows, sums),
            None => {}
        }
    }
}

/// The next power of two, from 32 on, as far as `longest` allows.
pub fn coarse_length(length: usize, longest: usize) -> usize {
    length.next_power_of_two().max(32).min(longest).max(length)
}

/// A sum in double precision, on several chains so that the additions overlap.
fn total(terms: &[f32]) -> f64 {
    let (groups, rest) = terms.as_chunks::<8>();
    let mut chains = [0.0; 8];
    for group in groups {
        chains.iter_mut().zip(group).for_each(|(chain, &term)| *chain += f64::from(term));
    }
    chains.into_iter().chain(rest.iter().map(|&term| term.into())).sum()
}
