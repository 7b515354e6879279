//! Which examples are in a batch. The shuffle can seek, so resuming replays nothing.

use engine_random::Key;
use std::ops::Range;

pub(super) struct Order {
    examples: usize,
    batch_size: usize,
    pub batches_per_epoch: u64,
    shuffle: Option<Key>,
    /// The sides of a grid with few more cells than there are examples.
    grid: [u32; 2],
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
        // A smaller grid would reach too few of the possible orders.
        let cells = examples.max(64);
        let grid = [cells.isqrt() as u32, cells.div_ceil(cells.isqrt()) as u32];
        Self { examples, batch_size, batches_per_epoch: batches as u64, shuffle, grid }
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
        (batch % self.batches_per_epoch) as usize * self.batch_size
    }

    #[inline]
    pub fn turns(&self, batch: u64, rows: Range<usize>) -> impl Iterator<Item = Turn> {
        assert!(rows.end <= self.rows(batch), "batch {batch} has no row {}", rows.end - 1);
        let (epoch, start) = (batch / self.batches_per_epoch, self.start(batch));
        self.turns_in(epoch, start + rows.start..start + rows.end)
    }

    #[inline]
    pub fn turns_in(&self, epoch: u64, positions: Range<usize>) -> impl Iterator<Item = Turn> {
        let keys = self.shuffle.map(|key| std::array::from_fn(|round| key.at(epoch).at(round as u64)));
        positions.map(move |position| Turn {
            epoch,
            position,
            example: keys.map_or(position, |keys| self.permute(keys, position)),
        })
    }

    /// A Feistel network over the grid, applied again while it lands outside the examples.
    #[inline]
    fn permute(&self, keys: [Key; 4], position: usize) -> usize {
        let [height, width] = self.grid;
        let shift = |value: u32, key: Key, by: u32, size: u32| {
            let moved = value + key.below(by.into(), size.into()) as u32;
            moved.min(moved.wrapping_sub(size))
        };
        let (mut row, mut column) = ((position / width as usize) as u32, (position % width as usize) as u32);
        loop {
            for [first, second] in [[keys[0], keys[1]], [keys[2], keys[3]]] {
                row = shift(row, first, column, height);
                column = shift(column, second, row, width);
            }
            let cell = row as usize * width as usize + column as usize;
            if cell < self.examples {
                return cell;
            }
        }
    }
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
}
