//! Which examples are in a batch.

use super::permutation::Permutation;
use engine_random::Key;
use std::ops::Range;

pub(super) struct Order {
    examples: usize,
    batch_size: usize,
    pub batches_per_epoch: u64,
    shuffle: Option<Key>,
    /// If batches keep to one length: each example's padded length and index, sorted.
    by_length: Option<Vec<(u32, u32)>>,
}

/// A place in the stream of examples. It does not depend on the batch size.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub epoch: u64,
    pub position: usize,
    pub example: usize,
}

impl Order {
    pub fn new(examples: usize, batch_size: usize, drop_last: bool, shuffle: Option<Key>) -> Self {
        let batches = if drop_last { examples / batch_size } else { examples.div_ceil(batch_size) };
        Self { examples, batch_size, batches_per_epoch: batches as u64, shuffle, by_length: None }
    }

    /// Shuffles examples only among those of the same `length`, and then shuffles the batches.
    pub fn group_by(&mut self, length: impl Fn(usize) -> usize) {
        let mut sorted: Vec<_> =
            (0..self.examples).map(|example| (length(example) as u32, example as u32)).collect();
        sorted.sort_unstable();
        self.by_length = self.shuffle.and(Some(sorted));
    }

    /// The examples that an epoch can draw from.
    pub fn len(&self) -> usize {
        self.examples
    }

    pub fn examples_per_epoch(&self) -> usize {
        self.examples.min(self.batch_size.saturating_mul(self.batches_per_epoch as usize))
    }

    pub fn rows(&self, batch: u64) -> usize {
        self.batch_size.min(self.examples - self.start(batch))
    }

    fn start(&self, batch: u64) -> usize {
        let (epoch, index) = (batch / self.batches_per_epoch, (batch % self.batches_per_epoch) as usize);
        let shuffled = |key: Key| {
            Permutation::new(self.batches_per_epoch as usize, key.named("batches").at(epoch)).at(index)
        };
        self.shuffle.filter(|_| self.by_length.is_some()).map_or(index, shuffled) * self.batch_size
    }

    #[inline]
    pub fn turns(&self, batch: u64, rows: Range<usize>) -> impl Iterator<Item = Turn> {
        assert!(rows.end <= self.rows(batch), "batch {batch} has no row {}", rows.end - 1);
        let (epoch, start) = (batch / self.batches_per_epoch, self.start(batch));
        self.turns_in(epoch, start + rows.start..start + rows.end)
    }

    #[inline]
    pub fn turns_in(&self, epoch: u64, positions: Range<usize>) -> impl Iterator<Item = Turn> {
        let shuffle = self.shuffle.map(|key| (key.at(epoch), Permutation::new(self.examples, key.at(epoch))));
        positions.map(move |position| {
            let example = match (&shuffle, &self.by_length) {
                (None, _) => position,
                (Some((_, permutation)), None) => permutation.at(position),
                (Some((key, _)), Some(sorted)) => shuffle_among_equals(sorted, position, *key),
            };
            Turn { epoch, position, example }
        })
    }
}

fn shuffle_among_equals(sorted: &[(u32, u32)], position: usize, key: Key) -> usize {
    let length = sorted[position].0;
    let start = sorted.partition_point(|other| other.0 < length);
    let end = sorted.partition_point(|other| other.0 <= length);
    sorted[start + Permutation::new(end - start, key.at(length.into())).at(position - start)].1 as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epoch(order: &Order, epoch: u64) -> Vec<usize> {
        let batches = epoch * order.batches_per_epoch..(epoch + 1) * order.batches_per_epoch;
        batches.flat_map(|batch| order.turns(batch, 0..order.rows(batch))).map(|turn| turn.example).collect()
    }

    #[test]
    fn each_epoch_has_each_example_once_whatever_the_batch_size() {
        for examples in (1..150).chain([499, 4097]) {
            let order = |batch_size| Order::new(examples, batch_size, false, Some(Key::new(examples as u64)));
            let mut seen = epoch(&order(7), 3);
            assert_eq!(seen, epoch(&order(64), 3));
            assert!(examples < 10 || seen != epoch(&order(7), 4));
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..examples));
        }
    }

    #[test]
    fn every_order_is_about_equally_likely() {
        let order = Order::new(4, 4, false, Some(Key::new(0)));
        let mut counts = std::collections::BTreeMap::new();
        (0..24_000).for_each(|index| *counts.entry(epoch(&order, index)).or_insert(0) += 1);
        assert_eq!(counts.len(), 24);
        assert!(counts.values().all(|count| (850..1150).contains(count)), "{counts:?}");
    }

    #[test]
    fn a_batch_of_a_sorted_file_is_mixed_like_a_random_sample() {
        let order = Order::new(10_000, 100, false, Some(Key::new(1)));
        let from_first_half =
            |batch| order.turns(batch, 0..100).filter(|turn| turn.example < 5000).count() as f64;
        let variance =
            (0..2000).map(|batch| from_first_half(batch) - 50.0).map(|gap| gap * gap).sum::<f64>() / 2000.0;
        assert!((22.0..28.0).contains(&variance), "{variance}");
    }

    #[test]
    fn grouped_batches_keep_to_one_length_and_still_change_each_epoch() {
        let mut order = Order::new(403, 10, false, Some(Key::new(2)));
        order.group_by(|example| example % 4);
        let lengths =
            |batch| Vec::from_iter(order.turns(batch, 0..order.rows(batch)).map(|turn| turn.example % 4));
        let mixed = (0..41).map(lengths).filter(|lengths| lengths.first() != lengths.last());
        assert!(mixed.count() <= 3 && !(0..41).map(lengths).is_sorted());
        let (mut first, second) = (epoch(&order, 0), epoch(&order, 1));
        assert!(second.windows(5).all(|run| !first.windows(5).any(|other| other == run)));
        first.sort_unstable();
        assert_eq!(first, Vec::from_iter(0..403));
    }
}
