//! How a batch is cut into shards, and how many replicas share them.

use std::ops::Range;

use engine_ir::{Graph, Op, Precision, Role, count};

/// Batch norm's statistics get noisy below this many examples.
const LEAST_EXAMPLES_FOR_STATISTICS: usize = 32;
/// Each shard writes a whole gradient and has it added. With this many multiply-adds per parameter in
/// its forward pass, that costs a few percent.
const LEAST_WORK_PER_PARAMETER: usize = 192;
/// With this many multiply-adds in its forward pass, a shard's fixed costs do not show.
const LEAST_WORK: usize = 4_000_000;
/// The kernels of a model this small are too short to split, so only a second shard gets a second core
/// going. It pays from [`LEAST_WORK_FOR_TWO`] multiply-adds and 60 per parameter.
const SMALL_MODEL: usize = 100_000;
const LEAST_WORK_FOR_TWO: usize = 300_000;
/// The weights of a model this large come from beyond the cache. In `int16` that takes twice the work to hide.
const LARGE_MODEL: usize = 1 << 21;

/// The rows of a batch that one of `shards` shards takes.
pub fn rows(batch: usize, shards: usize, shard: usize) -> Range<usize> {
    engine_kernels::share(batch, shards, shard)
}

/// The default number of shards for `graph`, which was built for a whole batch of `batch` examples.
/// It is a power of two, and does not depend on the machine.
pub fn default_shards(graph: &Graph, batch: usize) -> usize {
    let work = graph.nodes().iter().fold(0usize, |work, node| work.saturating_add(graph.work(node)));
    let trained = graph.declarations().filter(|(parameter, _)| parameter.role == Role::Learned);
    let parameters = trained.fold(0usize, |sum, (parameter, _)| sum.saturating_add(count(&parameter.shape)));
    let is_int16 = graph.nodes().iter().any(|node| node.op.precision() == Some(Precision::Int16));
    let per_parameter = LEAST_WORK_PER_PARAMETER * if is_int16 && parameters >= LARGE_MODEL { 2 } else { 1 };
    let worthwhile = work / parameters.saturating_mul(per_parameter).max(LEAST_WORK);
    let two_pay = parameters <= SMALL_MODEL && work >= LEAST_WORK_FOR_TWO.max(parameters * 60);
    1 << usable_shards(least_examples(graph), worthwhile.max(1 + usize::from(two_pay)), batch).ilog2()
}

/// The fewest examples that a shard of `graph` should have.
pub fn least_examples(graph: &Graph) -> usize {
    let observes =
        |op: &Op| matches!(op, Op::Observe(_)) || matches!(op, Op::BatchNorm(norm) if norm.training);
    if graph.nodes().iter().any(|node| observes(&node.op)) { LEAST_EXAMPLES_FOR_STATISTICS } else { 1 }
}

/// How many of `shards` a batch of `batch` examples uses, so that each has the [`least_examples`].
pub fn usable_shards(least: usize, shards: usize, batch: usize) -> usize {
    shards.min(batch / least).max(1)
}

/// The number of replicas that finishes `shards` shards soonest on `cores` cores. Cores left over split
/// the kernels.
pub fn default_replicas(shards: usize, cores: usize) -> usize {
    // Threads within a kernel scale a little worse than replicas, so each beyond the first counts less.
    let speed = |replicas: usize| (4 + 3 * (cores / replicas - 1)) * 1024 / shards.div_ceil(replicas);
    (1..=shards.min(cores)).rev().max_by_key(|&replicas| speed(replicas)).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_are_chosen_to_keep_every_core_busy() {
        let chosen = [(1, 8), (8, 2), (8, 3), (8, 64), (4, 6), (2, 1)]
            .map(|(shards, cores)| default_replicas(shards, cores));
        assert_eq!(chosen, [1, 2, 3, 8, 2, 1]);
    }
}
