//! The first half of an update on GPUs.

use engine_core::Result;
use engine_nn::kernels::replicas::{Forest, Subtree};
use engine_nn::kernels::share;

use crate::executor::{Started, Watcher};
use crate::gpu::{Array, Gpus, Replica};
use crate::task::Sums;
use crate::train::gradient::{Batch, Differentiator, Request, Update};

/// An update whose shards have been asked for.
pub struct Pending {
    batches: Vec<Batch>,
    /// The denominators.
    sums: Sums,
    /// With the numbers of their replicas, their shards and their batches.
    runs: Vec<([usize; 3], Started)>,
}

impl Differentiator<'_> {
    /// Asks for the gradient, which ends up in an array of the first replica. That is spare again at once:
    /// it keeps its numbers until the next gradient is asked for.
    pub fn start(
        &mut self,
        gpus: &mut Gpus,
        request: &Request,
        watcher: Option<&dyn Watcher>,
    ) -> Result<(Array, Pending)> {
        let examples = self.load(request.batches.clone())?;
        let (factors, loader) = (&self.factors(request), self.loader);
        let update = Update { weights: &[], loader, factors, noise: request.noise, examples, watcher };
        let batches = std::mem::take(&mut self.batches);
        let shards = batches.iter().map(|batch| batch.shards).max().unwrap_or(1);
        let (busy, mut runs, mut forests) = (gpus.replicas.len().min(shards), Vec::new(), Vec::new());
        for replica in &mut gpus.replicas[..busy] {
            let mut forest = Forest(Vec::new());
            for shard in share(shards, busy, replica.number) {
                let mut sum = None;
                for (batch, job) in batches.iter().map(|batch| update.job(batch, shard)).enumerate() {
                    let Some(job) = job else { continue };
                    let gradient = replica.gradient()?;
                    let started = self.executor.start(replica, &job, replica.weights, Some(gradient))?;
                    runs.push(([replica.number, shard, batch], started));
                    match sum {
                        Some(sum) => replica.add(&self.updated, sum, gradient)?,
                        None => sum = Some(gradient),
                    }
                }
                let sum = sum.expect("some batch has the last shard");
                self.join(replica, |add| forest.push(Subtree::leaf(shard), sum, add))?;
            }
            if busy > 1 {
                replica.card.gpu.submit()?;
            }
            forests.push(forest);
        }
        let gradient = self.gather(gpus, forests)?;
        gpus.first().spare.push(gradient);
        Ok((gradient, Pending { batches, sums: self.sums.clone(), runs }))
    }

    /// Adds the replicas' sums on the first. Were the host to add them, it might treat denormals otherwise.
    fn gather(&self, gpus: &mut Gpus, forests: Vec<Forest<Array>>) -> Result<Array> {
        let mut all = Forest(Vec::new());
        for (owner, forest) in forests.into_iter().enumerate() {
            for (subtree, mut sum) in forest.0 {
                if owner > 0 {
                    let copy = gpus.first().gradient()?;
                    gpus.transfer(&self.updated, (owner, sum), &[(0, copy)])?;
                    gpus.replicas[owner].spare.push(std::mem::replace(&mut sum, copy));
                }
                self.join(gpus.first(), |add| all.push(subtree, sum, add))?;
            }
        }
        Ok(self.join(gpus.first(), |add| all.finish(add))?.expect("there is a shard"))
    }

    /// Does the additions that `plan` asks for.
    fn join<T>(
        &self,
        replica: &mut Replica,
        plan: impl FnOnce(&mut dyn FnMut(&mut Array, Array)) -> T,
    ) -> Result<T> {
        let mut additions = Vec::new();
        let planned = plan(&mut |sums, terms| additions.push((*sums, terms)));
        additions.into_iter().try_for_each(|(sums, terms)| replica.add(&self.updated, sums, terms))?;
        Ok(planned)
    }

    /// Waits for an update's losses and metrics, and makes it the last update.
    pub fn finish(&mut self, gpus: &mut Gpus, Pending { batches, sums, runs }: Pending) -> Result<()> {
        (self.batches, self.sums) = (batches, sums);
        self.reset_shards();
        for ([replica, shard, batch], started) in runs {
            let (labels, sums) = (&self.batches[batch].labels, &mut self.shard_sums[shard]);
            self.executor.finish(&mut gpus.replicas[replica], started, labels, sums)?;
        }
        self.shard_sums.iter().for_each(|sums| self.sums.absorb(sums));
        Ok(())
    }
}

impl Pending {
    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }
}
