//! Running a shard on a GPU, in two halves, so that the host can go on between them.

use std::ops::Range;

use engine_core::Result;
use engine_data::BatchShape;
use engine_nn::Executed;
use smallvec::SmallVec;

use super::{Executor, Job};
use crate::gpu::{Array, Loaded, Receipt, Replica, Run};
use crate::labels::Labels;
use crate::task::Sums;

/// Preparing a number of a batch takes about as long as this many multiply-adds.
const WORK_PER_INPUT: usize = 48;

/// A shard whose results a GPU is to send.
pub struct Started {
    receipt: Receipt,
    rows: Range<usize>,
    /// The numbers in each result.
    lens: SmallVec<[usize; 4]>,
}

impl Executor<'_> {
    /// Has a replica compile a prepared shape, unless it has.
    pub fn load(&mut self, replica: &mut Replica, shape: BatchShape) -> Result<Loaded> {
        let key = (shape, replica.number);
        if !self.loaded.contains_key(&key) {
            self.loaded.insert(key, replica.card.gpu.load(&self.programs[&shape].plan, self.gpu_precision)?);
        }
        Ok(self.loaded[&key])
    }

    /// Asks for a shard of a prepared shape. The weights are `weights`, and not the job's.
    pub fn start(
        &mut self,
        replica: &mut Replica,
        job: &Job,
        weights: Array,
        gradient: Option<Array>,
    ) -> Result<Started> {
        let loaded = self.load(replica, job.shape())?;
        let (Replica { card, inputs, team, stores, .. }, program) = (replica, &self.programs[&job.shape()]);
        let (gpu, plan, &Job { loader, batch, ref rows, .. }) = (&mut *card.gpu, &program.plan, job);
        let floats = program.inputs.iter().filter(|port| port.lengths.is_none());
        let kept = stores.visit(
            gpu,
            (loader, batch, rows.clone()),
            floats.map(|port| plan.input_range(port.values)),
        );
        inputs.resize(plan.inputs_len(), 0.0);
        program.fill(inputs, job, |input, out| {
            if !kept.as_ref().is_some_and(|kept| kept.are_stored) {
                team.split(rows.len(), out.len() * WORK_PER_INPUT, [out], |part, [out]| {
                    loader.fill_floats(batch, rows.start + part.start..rows.start + part.end, input, out);
                });
            }
        });
        let mut see =
            job.watcher.map(|(watcher, shard)| move |executed: Executed| watcher.see(shard, executed));
        let watch = see.as_mut().map(|see| see as &mut dyn FnMut(Executed));
        gpu.run(loaded, Run { weights, gradient, shard: job.shard, inputs, kept, watch })?;
        let spans = Vec::from_iter(program.results().map(|value| gpu.output(loaded, value)));
        let lens = spans.iter().map(|(_, range)| range.len()).collect();
        Ok(Started { receipt: gpu.fetch(&spans)?, rows: rows.clone(), lens })
    }

    /// Waits for a shard and adds to `sums`.
    pub fn finish(
        &self,
        replica: &mut Replica,
        started: Started,
        labels: &Labels,
        sums: &mut Sums,
    ) -> Result<()> {
        let numbers = replica.card.gpu.collect(started.receipt)?;
        let mut rest = &numbers[..];
        let results = started.lens.iter().map(|&len| rest.split_off(..len).expect("these were fetched"));
        self.absorb(results, labels, started.rows, sums);
        Ok(())
    }
}
