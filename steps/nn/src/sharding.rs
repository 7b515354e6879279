//! How a batch is cut into shards, and how many replicas share them.

use std::ops::Range;

use crate::Graph;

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

/// The rows of a batch that one of `shards` shards takes.
pub fn rows(batch: usize, shards: usize, shard: usize) -> Range<usize> {
    engine_kernels::share(batch, shards, shard)
}

/// The default number of shards for `graph`, which was built for a whole batch of `batch` examples.
/// It is a power of two, and does not depend on the machine.
pub fn default_shards(graph: &Graph, batch: usize) -> usize {
    let work = graph.nodes.iter().fold(0usize, |work, node| work.saturating_add(node.operation.work()));
    let trained = graph.parameters.iter().filter(|(_, value)| graph.slots[value.slot].trained);
    let parameters = trained.fold(0usize, |count, (parameter, _)| count.saturating_add(parameter.count()));
    let worthwhile = work / parameters.saturating_mul(LEAST_WORK_PER_PARAMETER).max(LEAST_WORK);
    let two_pay = parameters <= SMALL_MODEL && work >= LEAST_WORK_FOR_TWO.max(parameters * 60);
    1 << usable_shards(graph, worthwhile.max(1 + usize::from(two_pay)), batch).ilog2()
}

/// How many of `shards` a batch of `batch` examples uses: none is empty, or too small for batch norm.
pub fn usable_shards(graph: &Graph, shards: usize, batch: usize) -> usize {
    let least = if graph.observations.is_empty() { 1 } else { LEAST_EXAMPLES_FOR_STATISTICS };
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
