//! Sharing shards out among the replicas, and adding up their gradients on the first.

use std::ops::Range;

use engine_backend::{Forest, Position, Result, Subtree, Work};
use engine_ir::Expression;
use engine_kernels::{LANES, share};

use crate::Gpus;
use crate::backend::Lowered;
use crate::memory::Allocation;
use crate::replica::{Replica, Started};

impl Replica {
    /// An array for a gradient, which is to go back among the spare ones.
    fn gradient(&mut self, program: &Lowered) -> Result<Allocation> {
        let Some(mut spare) = self.spare.pop() else { return self.queue.allocate(program.flat_len) };
        self.queue.fit(&mut spare, program.flat_len).map(|()| spare)
    }

    /// Does the additions that `plan` asks for, and makes their terms spare.
    fn join<T>(
        &mut self,
        program: &Lowered,
        plan: impl FnOnce(&mut dyn FnMut(&mut Allocation, Allocation)) -> T,
    ) -> Result<T> {
        let mut additions = Vec::new();
        let planned = plan(&mut |sums, terms| additions.push([terms, *sums]));
        for arrays in additions {
            self.spare.push(arrays[0]);
            self.combine(&program.ranges, arrays, Expression::trace(|[_, term, sum]| [term, sum + term]))?;
        }
        Ok(planned)
    }
}

impl Gpus {
    /// Asks for all runs of `work`, and for the sum of their gradients.
    pub(crate) fn start_shards(
        &mut self,
        weights: Allocation,
        work: &dyn Work,
        program: &Lowered,
    ) -> Result<Vec<Started>> {
        self.replicate(weights, program.flat_len)?;
        let (busy, mut runs, mut forests) = (self.replicas.len().min(work.shards()), Vec::new(), Vec::new());
        for number in 0..busy {
            let mut forest = Forest(Vec::new());
            for shard in share(work.shards(), busy, number) {
                let mut sum = None;
                for at in (0..work.batches())
                    .map(|batch| Position { shard, batch })
                    .filter(|at| work.run(*at).is_some())
                {
                    let gradient = self.replicas[number].gradient(program)?;
                    runs.extend(self.start(number, (work, at), (self.copies[number], Some(gradient)))?);
                    match &mut sum {
                        Some(sum) => self.replicas[number].join(program, |add| add(sum, gradient))?,
                        None => sum = Some(gradient),
                    }
                }
                let sum = sum.expect("some batch has the last shard");
                self.replicas[number].join(program, |add| forest.push(Subtree::leaf(shard), sum, add))?;
            }
            if busy > 1 {
                self.replicas[number].queue.submit()?;
            }
            forests.push(forest);
        }
        self.gradient = self.gather(forests, program)?;
        self.replicas[0].spare.extend(self.gradient);
        Ok(runs)
    }

    /// Gives the other replicas these weights, unless they have them.
    fn replicate(&mut self, weights: Allocation, len: usize) -> Result<()> {
        if self.copies.first() == Some(&weights) {
            return Ok(());
        }
        let others = self.replicas[1..].iter_mut().map(|replica| replica.queue.allocate(len));
        self.copies = [Ok(weights)].into_iter().chain(others).collect::<Result<_>>()?;
        self.publish(std::slice::from_ref(&(0..len)))
    }

    /// Copies these ranges of the first replica's weights to the others.
    pub(crate) fn publish(&mut self, ranges: &[Range<usize>]) -> Result<()> {
        let others = Vec::from_iter(self.copies.iter().copied().enumerate().skip(1));
        self.transfer(ranges, (0, self.copies[0]), &others)
    }

    /// Adds the replicas' sums on the first. Were the host to add them, it might treat denormals otherwise.
    fn gather(&mut self, forests: Vec<Forest<Allocation>>, program: &Lowered) -> Result<Option<Allocation>> {
        let mut all = Forest(Vec::new());
        for (owner, forest) in forests.into_iter().enumerate() {
            for (subtree, mut sum) in forest.0 {
                if owner > 0 {
                    let copy = self.replicas[0].gradient(program)?;
                    self.transfer(&program.ranges, (owner, sum), &[(0, copy)])?;
                    self.replicas[owner].spare.push(std::mem::replace(&mut sum, copy));
                }
                self.replicas[0].join(program, |add| all.push(subtree, sum, add))?;
            }
        }
        self.replicas[0].join(program, |add| all.finish(add))
    }

    /// Copies some ranges of an array of one replica to arrays of others, through the host.
    fn transfer(
        &mut self,
        ranges: &[Range<usize>],
        from: (usize, Allocation),
        to: &[(usize, Allocation)],
    ) -> Result<()> {
        let stretches = ranges.chunk_by(|last, next| last.end.next_multiple_of(LANES) == next.start);
        for stretch in stretches.filter(|_| !to.is_empty()) {
            let start = stretch[0].start;
            let mut numbers = vec![0.0; stretch[stretch.len() - 1].end - start];
            self.replicas[from.0].queue.read(from.1, start, &mut numbers)?;
            to.iter().try_for_each(|&(replica, array)| {
                self.replicas[replica].queue.write(array, start, &numbers)
            })?;
        }
        Ok(())
    }
}
