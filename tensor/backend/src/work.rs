//! The host's side of some runs: their inputs, and what becomes of their outputs.

use std::ops::Range;
use std::time::{Duration, Instant};

use engine_ir::Shard;
use engine_kernels::Team;

use crate::Executable;

/// Batches that are cut into shards. A back end may ask about any of them from any thread.
pub trait Work: Sync {
    /// The most shards of any batch.
    fn shards(&self) -> usize;

    /// The number of batches.
    fn batches(&self) -> usize {
        1
    }

    /// What to run for a shard of a batch. A short batch may lack its last shards, and none lacks the first.
    fn run(&self, at: Position) -> Option<Run>;

    /// Fills all of a program's inputs, or with `has_examples` all but those that [`examples`](Self::examples) names.
    fn fill(&self, at: Position, inputs: &mut [f32], team: &Team, has_examples: bool);

    /// Is handed the program's outputs. A shard's batches come in order.
    fn take(&self, at: Position, outputs: &[&[f32]]);

    /// Is there if examples will come again. Works with the same number have the same model, with the same weights
    /// frozen, and what that made of an example can be remembered.
    fn repeats(&self) -> Option<usize> {
        None
    }

    /// The inputs that are the same whenever an example comes, if it will come again.
    fn examples(&self, _at: Position) -> Option<Examples> {
        None
    }

    /// Who is to be told of each kernel.
    fn watcher(&self) -> Option<&dyn Watcher> {
        None
    }
}

/// A shard of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The shard's number.
    pub shard: usize,
    /// The batch's, within the work.
    pub batch: usize,
}

/// One run of a program.
#[derive(Clone, Copy)]
pub struct Run {
    /// The program.
    pub executable: Executable,
    /// Which part of the update it computes.
    pub shard: Shard,
}

/// A shard's examples, for a device that keeps those which it has been sent.
pub struct Examples {
    /// Tells their dataset from others.
    pub dataset: usize,
    /// The number of examples in that.
    pub count: usize,
    /// Each one's position there.
    pub positions: Vec<u32>,
    /// The inputs that have a row for each, as ranges among all inputs.
    pub inputs: Vec<Range<usize>>,
}

/// Is told of each kernel that a shard has run: for profiles, or to find a NaN.
pub trait Watcher: Sync {
    /// Whether it looks at outputs, and not at times. A back end that fuses all kernels then compiles them anew.
    fn reads_outputs(&self) -> bool {
        false
    }

    /// One of them has just returned.
    fn see(&self, shard: usize, executed: Executed);
}

/// One kernel that has just returned.
pub struct Executed<'a> {
    /// The name of its first operation.
    pub operation: &'static str,
    /// The dotted name of its layer.
    pub layer: &'a str,
    /// Whether it belongs to the backward pass.
    pub backward: bool,
    /// When it started.
    pub start: Instant,
    /// How long it took.
    pub duration: Duration,
    /// Its first output, if that is of `f32`.
    pub output: &'a [f32],
}
