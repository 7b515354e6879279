//! Data parallelism whose result does not depend on the number of replicas.
//!
//! An update is [`Replicas::differentiate`], in which each replica computes the gradients of its shards,
//! then one or more of [`Replicas::sweep`], in which each thread takes its share of the parameters. The
//! first sweep finishes adding the gradients as it goes, while they are in the cache.

mod chunks;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use smallvec::SmallVec;

pub use self::chunks::Chunks;
use self::tree::{Forest, Subtree};
use crate::disjoint::Shared;
use crate::map::WORK_PER_ELEMENT;
use crate::rule::add_into;
use crate::team::share;
use crate::{Buffer, InstructionSet, Team};

/// What a shard is computed with.
pub struct Device<State> {
    /// The threads among which this replica's kernels are split.
    pub team: Team,
    /// Whatever the caller keeps per replica, such as an arena.
    pub state: State,
}

struct Replica<State> {
    device: Device<State>,
    sums: Forest<Buffer>,
    spare: Vec<Buffer>,
}

/// One piece of one parameter, during a sweep.
pub struct Chunk<'a, 'b> {
    /// The parameter's number, as given to [`Chunks::new`].
    pub parameter: usize,
    /// Where the piece lies in the flat arrays.
    pub range: Range<usize>,
    /// The gradient summed over all shards. Later sweeps of this update see what is written here.
    pub gradient: &'a mut [f32],
    /// The same piece of each of the sweep's arrays.
    pub arrays: &'b mut [&'a mut [f32]],
    /// For calling kernels on the piece.
    pub instruction_set: InstructionSet,
}

/// A set of replicas, each with its own threads and gradient buffers.
pub struct Replicas<State> {
    leaders: Team,
    replicas: Vec<Replica<State>>,
    /// The subtrees' sums in order of shard, with the replica that each is to go back to.
    gradients: Vec<(usize, Buffer)>,
    /// The additions `(to, from)` among `gradients` that the next sweep has to do.
    additions: Vec<(usize, usize)>,
    joins: Forest<usize>,
    measures: Vec<[f32; 2]>,
}

impl<State: Send + Default> Replicas<State> {
    /// `count` replicas that share `threads` threads; each has one at least.
    pub fn new(instruction_set: InstructionSet, count: usize, threads: usize) -> Self {
        let replica = |index| Replica {
            device: Device {
                team: Team::new(instruction_set, share(threads, count, index).len()),
                state: State::default(),
            },
            sums: Forest::default(),
            spare: Vec::new(),
        };
        Self {
            leaders: Team::new(instruction_set, count),
            replicas: (0..count).map(replica).collect(),
            gradients: Vec::new(),
            additions: Vec::new(),
            joins: Forest::default(),
            measures: Vec::new(),
        }
    }

    /// The most gradient buffers that `count` replicas hold for `shards` shards of `batches` batches each.
    pub fn gradient_buffers(count: usize, shards: usize, batches: usize) -> usize {
        let count = count.min(shards);
        let peak = |replica| {
            let mut forest = Forest::default();
            let held = share(shards, count, replica).map(|shard| {
                let held = forest.0.len() + 1 + usize::from(batches > 1);
                forest.push(Subtree::leaf(shard), (), |(), ()| ());
                held
            });
            held.max().unwrap_or(0)
        };
        (0..count).map(peak).sum()
    }

    /// Calls `task(device, shard, result)` for each shard, where `results` has an entry per shard.
    pub fn evaluate<T: Send>(
        &mut self,
        results: &mut [T],
        task: impl Fn(&mut Device<State>, usize, &mut T) + Sync,
    ) {
        self.each_shard(results, |replica, shard, result| task(&mut replica.device, shard, result));
    }

    /// Calls `task(device, shard, batch, gradient, result)` for each of `batches` batches of each shard,
    /// where `results` has an entry per shard. `task` must write all of `chunks` in `gradient`, which has
    /// `len` numbers. A shard's batches are added in order, and then the shards in the tree.
    pub fn differentiate<T: Send>(
        &mut self,
        (chunks, len): (&Chunks, usize),
        batches: usize,
        results: &mut [T],
        task: impl Fn(&mut Device<State>, usize, usize, &mut [f32], &mut T) + Sync,
    ) {
        for (owner, buffer) in self.gradients.drain(..).rev() {
            self.replicas[owner].spare.push(buffer);
        }
        self.each_shard(results, |Replica { device, sums, spare }, shard, result| {
            let mut compute = |batch, device: &mut Device<State>, spare: &mut Vec<Buffer>| {
                let mut gradient = spare.pop().unwrap_or_default();
                gradient.make_room(len);
                task(device, shard, batch, &mut gradient[..len], result);
                gradient
            };
            let mut sum = compute(0, device, spare);
            for batch in 1..batches {
                let gradient = compute(batch, device, spare);
                spare.push(add_buffers(&device.team, chunks, &mut sum, gradient));
            }
            sums.push(Subtree::leaf(shard), sum, |left, right| {
                spare.push(add_buffers(&device.team, chunks, left, right))
            });
        });

        self.additions.clear();
        let mut plan_addition = |to: &mut usize, from| self.additions.push((*to, from));
        for (owner, replica) in self.replicas.iter_mut().enumerate() {
            for (subtree, sum) in replica.sums.0.drain(..) {
                self.joins.push(subtree, self.gradients.len(), &mut plan_addition);
                self.gradients.push((owner, sum));
            }
        }
        self.joins.finish(plan_addition);
    }

    /// Calls `task` on each chunk of the last [`differentiate`](Self::differentiate), on all threads.
    ///
    /// `task` returns two measures of its chunk, such as sums of squares. `measured` then gets each
    /// chunk's parameter and measures, in ascending order.
    pub fn sweep(
        &mut self,
        chunks: &Chunks,
        arrays: &mut [&mut [f32]],
        task: impl Fn(Chunk) -> [f32; 2] + Sync,
        mut measured: impl FnMut(usize, [f32; 2]),
    ) {
        let instruction_set = self.leaders.instruction_set();
        self.measures.resize(chunks.count(), [0.0; 2]);
        let measures = Shared::new(&mut self.measures);
        let arrays: SmallVec<[_; 8]> = arrays.iter_mut().map(|array| Shared::new(array)).collect();
        let gradients: SmallVec<[_; 16]> =
            self.gradients.iter_mut().map(|(_, sum)| Shared::new(sum)).collect();
        let additions = &self.additions;
        let sweep_part = |parts, part| {
            chunks.visit(parts, part, |position, parameter, range| {
                // SAFETY: chunks do not overlap and each goes to one part; an addition's two buffers differ.
                unsafe {
                    for &(to, from) in additions {
                        add_into(
                            instruction_set,
                            gradients[to].part(range.clone()),
                            gradients[from].part(range.clone()),
                        );
                    }
                    let mut pieces: SmallVec<[_; 8]> =
                        arrays.iter().map(|array| array.part(range.clone())).collect();
                    let gradient = gradients[0].part(range.clone());
                    measures.part(position..position + 1)[0] =
                        task(Chunk { parameter, range, gradient, arrays: &mut pieces, instruction_set });
                }
            });
        };

        let work = chunks.numbers() * WORK_PER_ELEMENT * 2;
        // Fetching another replica's gradient can cost more than the arithmetic, so more threads pay sooner.
        let leaders = self.leaders.parts_for(if gradients.len() > 1 { work * 4 } else { work });
        let members = self
            .replicas
            .iter()
            .map(|replica| replica.device.team.parts_for(work / leaders))
            .min()
            .unwrap_or(1);
        let replicas = Shared::new(&mut self.replicas);
        self.leaders.run(leaders, &|leader| {
            // SAFETY: each leader takes a replica of its own.
            let team = &unsafe { replicas.part(leader..leader + 1) }[0].device.team;
            team.run(members, &|member| sweep_part(leaders * members, leader * members + member));
        });
        drop((arrays, gradients));
        self.additions.clear();
        chunks.visit(1, 0, |position, parameter, _| measured(parameter, self.measures[position]));
    }

    fn each_shard<T: Send>(
        &mut self,
        results: &mut [T],
        task: impl Fn(&mut Replica<State>, usize, &mut T) + Sync,
    ) {
        let (shards, busy) = (results.len(), self.replicas.len().min(results.len()));
        let (replicas, results) = (Shared::new(&mut self.replicas), Shared::new(results));
        self.leaders.run(busy, &|index| {
            let mine = share(shards, busy, index);
            // SAFETY: each part takes a replica and shards of its own.
            let (replica, results) =
                unsafe { (&mut replicas.part(index..index + 1)[0], results.part(mine.clone())) };
            mine.zip(results).for_each(|(shard, result)| task(replica, shard, result));
        });
    }
}

/// Adds `terms` to `sums` and hands the spent buffer back.
fn add_buffers(team: &Team, chunks: &Chunks, sums: &mut Buffer, terms: Buffer) -> Buffer {
    let (set, sums) = (team.instruction_set(), Shared::new(sums));
    let parts = team.parts_for(chunks.numbers() * WORK_PER_ELEMENT);
    team.run(parts, &|part| {
        chunks.visit(parts, part, |_, _, range| {
            // SAFETY: chunks do not overlap, and each goes to one part.
            add_into(set, unsafe { sums.part(range.clone()) }, &terms[range]);
        });
    });
    terms
}
