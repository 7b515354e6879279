//! The threads and GPUs that a step computes on.

use engine_core::{Ranks, Result};
use engine_nn::Arena;
use engine_nn::kernels::map::WORK_PER_ELEMENT;
use engine_nn::kernels::replicas::{Replicas, Slices};
use engine_nn::kernels::rule::{self, Rule};
use engine_nn::kernels::{Buffer, InstructionSet};
use smallvec::SmallVec;

use crate::gpu::Gpus;

/// Below this many numbers, a pass over an array is over before another replica has woken.
const LEAST_SHARED_NUMBERS: usize = 1 << 15;

/// Replicas, each with its share of the cores and its own arena.
pub struct Machine {
    pub replicas: Replicas<Arena>,
    /// If there are any, they compute the shards.
    pub gpus: Option<Gpus>,
    count: usize,
    cores: usize,
    instruction_set: InstructionSet,
}

impl Machine {
    pub fn new(replicas: usize, cores: usize) -> Result<Self> {
        let instruction_set = InstructionSet::from_environment()?;
        Ok(Self {
            replicas: Replicas::new(instruction_set, replicas, cores),
            gpus: None,
            count: replicas,
            cores,
            instruction_set,
        })
    }

    pub fn with_gpus(gpus: Gpus, cores: usize) -> Result<Self> {
        Ok(Self { gpus: Some(gpus), ..Self::new(1, cores)? })
    }

    /// Gives the GPUs, if there are any, the weights that they are to use.
    pub fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.gpus.as_mut().map_or(Ok(()), |gpus| gpus.set_weights(weights))
    }

    /// The same machine as one rank's part of a larger one.
    pub fn among(mut self, slices: Slices) -> Self {
        self.replicas.slices = slices;
        self
    }

    pub fn replica_count(&self) -> usize {
        self.count
    }

    /// The processes, each with a machine of its own, that share the step.
    pub fn ranks(&self) -> &Ranks {
        self.replicas.slices.ranks()
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    /// Replaces each number of `target` by `rule` of it and of the same number of `source`.
    pub fn combine(&mut self, target: &mut [f32], source: &[f32], rule: &(impl Rule<1> + Sync)) {
        let set = self.instruction_set;
        self.in_pieces(target, source, |target, source| rule::apply(set, rule, [target], source));
    }

    pub fn copy(&mut self, target: &mut [f32], source: &[f32]) {
        self.in_pieces(target, source, <[f32]>::copy_from_slice);
    }

    pub fn duplicate(&mut self, source: &[f32]) -> Buffer {
        let mut copy = Buffer::zeros(source.len());
        self.copy(&mut copy, source);
        copy
    }

    /// Calls `task` on matching pieces of two arrays of one length, on all threads.
    fn in_pieces(&mut self, target: &mut [f32], source: &[f32], task: impl Fn(&mut [f32], &[f32]) + Sync) {
        if source.len() < LEAST_SHARED_NUMBERS {
            return task(target, source);
        }
        let piece = source.len().div_ceil(self.count);
        let mut pieces: SmallVec<[_; 16]> = target.chunks_mut(piece).zip(source.chunks(piece)).collect();
        self.replicas.evaluate(&mut pieces, |device, _, (target, source)| {
            let (len, source) = (source.len(), *source);
            device
                .team
                .split(len, len * WORK_PER_ELEMENT, [target], |range, [target]| task(target, &source[range]));
        });
    }
}
