//! Data parallelism whose result does not depend on the number of replicas.
//!
//! An update is [`Replicas::differentiate`], in which each replica computes the gradients of its shards,
//! then one or more of [`Replicas::sweep`], in which each thread takes its share of the parameters.
//!
//! With several ranks, [`Replicas::exchange`] comes between the two, and [`Slices::publish`] after them.

#![allow(unsafe_code)]

mod chunks;
mod pace;
mod slices;
mod sweep;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub use self::chunks::Chunks;
use self::pace::Pace;
pub use self::slices::Slices;
pub use self::sweep::Chunk;
use crate::run::Worker;
use engine_backend::{Forest, Position, Subtree};
use engine_kernels::Shared;
use engine_kernels::map::WORK_PER_ELEMENT;
use engine_kernels::rule::add_into;
use engine_kernels::share;
use engine_kernels::{Buffer, InstructionSet, Team};

struct Replica {
    worker: Worker,
    sums: Forest<Buffer>,
    spare: Vec<Buffer>,
}

/// The summed gradient of a subtree of shards.
struct Term {
    home: Home,
    /// The place in the flat arrays of its first number.
    start: usize,
    sum: Buffer,
}

/// Where a term's buffer goes back to.
enum Home {
    Replica(usize),
    Inbox,
}

/// A set of replicas, each with its own threads and gradient buffers.
pub struct Replicas {
    /// The ranks, each with replicas of its own, among which the shards are shared out first.
    pub slices: Slices,
    leaders: Team,
    pace: Pace,
    replicas: Vec<Replica>,
    terms: Vec<Term>,
    /// Spare buffers for what other ranks send.
    inbox: Vec<Buffer>,
    /// The additions `(to, from)` among `terms` that the next sweep has to do.
    additions: Vec<(usize, usize)>,
    /// The term in which they leave the whole sum.
    root: usize,
    joins: Forest<usize>,
    measures: Vec<[f32; 2]>,
}

impl Replicas {
    /// `count` replicas that share `threads` threads; each has one at least.
    pub fn new(instruction_set: InstructionSet, count: usize, threads: usize) -> Self {
        let replica = |index| Replica {
            worker: Worker::new(Team::new(instruction_set, share(threads, count, index).len())),
            sums: Forest::default(),
            spare: Vec::new(),
        };
        Self {
            slices: Slices::default(),
            leaders: Team::new(instruction_set, count),
            pace: Pace::default(),
            replicas: (0..count).map(replica).collect(),
            terms: Vec::new(),
            inbox: Vec::new(),
            additions: Vec::new(),
            root: 0,
            joins: Forest::default(),
            measures: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.replicas.len()
    }

    /// The one that computes a lone shard.
    pub fn first(&self) -> &Worker {
        &self.replicas[0].worker
    }

    /// Calls `task(worker, shard, result)` for each shard, where `results` has an entry per shard.
    /// Shards may differ in size, so a replica takes the next whenever it is free.
    pub fn evaluate<T: Send>(&mut self, results: &mut [T], task: impl Fn(&mut Worker, usize, &mut T) + Sync) {
        let busy = self.replicas.len().min(results.len());
        let shards = results.len();
        let (replicas, results, next) =
            (Shared::new(&mut self.replicas), Shared::new(results), AtomicUsize::new(busy));
        self.leaders.run(busy, &|index| {
            let later = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for shard in [index].into_iter().chain(later).take_while(|&shard| shard < shards) {
                // SAFETY: each part takes a replica of its own, and each shard is claimed once.
                let (replica, result) = unsafe {
                    (&mut replicas.part(index..index + 1)[0], &mut results.part(shard..shard + 1)[0])
                };
                task(&mut replica.worker, shard, result);
            }
        });
    }

    /// Calls `task(worker, position, gradient)` for each batch of this rank's shards. `task` must write all of `chunks`
    /// in `gradient`, which has `len` numbers. A shard's batches are added in order, and then the shards in the tree.
    pub fn differentiate(
        &mut self,
        (chunks, len): (&Chunks, usize),
        [shards, batches]: [usize; 2],
        task: impl Fn(&mut Worker, Position, &mut [f32]) + Sync,
    ) {
        for Term { home, sum, .. } in self.terms.drain(..).rev() {
            match home {
                Home::Replica(owner) => self.replicas[owner].spare.push(sum),
                Home::Inbox => self.inbox.push(sum),
            }
        }
        if self.replicas.len() > 1 {
            self.pace.start(chunks.numbers(), Instant::now);
        }
        self.each_shard(self.slices.own_shards(shards), |Replica { worker, sums, spare }, shard| {
            let compute = |batch, worker: &mut Worker, spare: &mut Vec<Buffer>| {
                let mut gradient = spare.pop().unwrap_or_default();
                gradient.make_room(len);
                task(worker, Position { shard, batch }, &mut gradient[..len]);
                gradient
            };
            let mut sum = compute(0, worker, spare);
            for batch in 1..batches {
                let gradient = compute(batch, worker, spare);
                spare.push(add_buffers(&worker.team, chunks, &mut sum, gradient));
            }
            sums.push(Subtree::leaf(shard), sum, |left, right| {
                spare.push(add_buffers(&worker.team, chunks, left, right))
            });
        });

        self.additions.clear();
        self.joins.0.clear();
        let mut plan_addition = |to: &mut usize, from| self.additions.push((*to, from));
        for (owner, replica) in self.replicas.iter_mut().enumerate() {
            for (subtree, sum) in replica.sums.0.drain(..) {
                self.joins.push(subtree, self.terms.len(), &mut plan_addition);
                self.terms.push(Term { home: Home::Replica(owner), start: 0, sum });
            }
        }
        self.root = 0;
        if !self.slices.are_several() {
            self.joins.finish(plan_addition);
        }
    }

    /// Shares out `shards` among the replicas.
    fn each_shard(&mut self, shards: Range<usize>, task: impl Fn(&mut Replica, usize) + Sync) {
        let busy = shards.len().min(if self.pace.is_alone { 1 } else { self.replicas.len() });
        let replicas = Shared::new(&mut self.replicas);
        self.leaders.run(busy, &|index| {
            // SAFETY: each part takes a replica of its own.
            let replica = unsafe { &mut replicas.part(index..index + 1)[0] };
            share(shards.len(), busy, index).for_each(|shard| task(replica, shards.start + shard));
        });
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
