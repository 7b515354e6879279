//! Running a shard on the CPU.

use std::sync::Arc;

use engine_nn::kernels::replicas::Device;
use engine_nn::{Arena, Executed, Memo};

use super::{Executor, Job};
use crate::task::Sums;

impl Executor<'_> {
    /// Lets it keep up to `bytes` of what frozen layers made of examples that will come again.
    pub fn remember_up_to(&mut self, bytes: usize) {
        let memo = self.memo.insert(Arc::new(Memo::new(bytes)));
        self.programs.values_mut().for_each(|program| program.plan.remember_in(memo.clone()));
    }

    /// Computes a shard of a prepared shape and adds to `sums`. In training it also writes `gradient`,
    /// which is laid out like the weights.
    pub fn run(
        &self,
        Device { team, state: arena }: &mut Device<Arena>,
        job: &Job,
        gradient: &mut [f32],
        sums: &mut Sums,
    ) {
        let program = &self.programs[&job.shape()];
        let plan = &program.plan;
        let fill_floats =
            |input, out: &mut [f32]| job.loader.fill_floats(job.batch, job.rows.clone(), input, out);
        program.fill(plan.all_inputs(arena), job, fill_floats);
        match job.watcher {
            Some((watcher, shard)) => {
                let see = |executed: Executed| watcher.see(shard, executed);
                plan.run_watched(team, arena, (job.weights, gradient), job.shard, see);
            }
            None => plan.run(team, arena, job.weights, gradient, job.shard),
        }
        let results = program.results().map(|value| plan.output(arena, value));
        self.absorb(results, job.labels, job.rows.clone(), sums);
    }
}
