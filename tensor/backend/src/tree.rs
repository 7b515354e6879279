//! The one order in which shards' gradients are added.
//!
//! Shards are the leaves of a binary tree: 0 + 1, 2 + 3, then those two sums, and so on. Where the
//! count is not a power of two, a node without a sibling stands for its parent.

use std::ops::Range;

/// The sum of the `1 << level` shards from `index << level` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subtree {
    level: u32,
    index: usize,
}

impl Subtree {
    /// One shard.
    pub fn leaf(shard: usize) -> Self {
        Self { level: 0, index: shard }
    }

    /// The fewest subtrees that make up `shards`, in order.
    pub fn covering(shards: Range<usize>) -> impl Iterator<Item = Self> {
        let mut forest = Forest::default();
        shards.for_each(|shard| forest.push(Self::leaf(shard), (), |(), ()| ()));
        forest.0.into_iter().map(|(subtree, ())| subtree)
    }
}

/// Subtrees that cover consecutive shards, each with whatever holds its sum.
#[derive(Default)]
pub struct Forest<T>(pub Vec<(Subtree, T)>);

impl<T> Forest<T> {
    /// Appends the next subtree and joins siblings, calling `add(left, right)` for each join.
    pub fn push(&mut self, mut subtree: Subtree, mut sum: T, mut add: impl FnMut(&mut T, T)) {
        while let Some((_, mut left)) =
            self.0.pop_if(|(left, _)| left.level == subtree.level && left.index ^ 1 == subtree.index)
        {
            add(&mut left, sum);
            (subtree, sum) = (Subtree { level: subtree.level + 1, index: subtree.index / 2 }, left);
        }
        self.0.push((subtree, sum));
    }

    /// Joins what is left once all shards are in.
    pub fn finish(&mut self, mut add: impl FnMut(&mut T, T)) -> Option<T> {
        self.0.drain(..).rev().map(|(_, sum)| sum).reduce(|right, mut left| {
            add(&mut left, right);
            left
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use engine_kernels::share;

    fn order(shards: usize, replicas: usize) -> String {
        let add = |left: &mut String, right: String| *left = format!("({left}+{right})");
        let mut all = Forest::default();
        for replica in 0..replicas {
            let mut own = Forest::default();
            share(shards, replicas, replica)
                .for_each(|shard| own.push(Subtree::leaf(shard), shard.to_string(), add));
            own.0.into_iter().for_each(|(subtree, sum)| all.push(subtree, sum, add));
        }
        all.finish(add).unwrap()
    }

    #[test]
    fn any_number_of_replicas_adds_in_the_same_order() {
        assert_eq!(order(7, 1), "(((0+1)+(2+3))+((4+5)+6))");
        for shards in 1..40 {
            assert!((2..=shards + 1).all(|replicas| order(shards, replicas) == order(shards, 1)));
        }
    }
}
