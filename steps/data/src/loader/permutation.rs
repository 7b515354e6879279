//! Random permutations that can seek, so that nothing is stored and resuming replays nothing.

use engine_random::Key;

/// A Feistel network over a grid with few more cells than `size`, applied again while it lands outside.
#[derive(Clone, Copy)]
pub(super) struct Permutation {
    size: usize,
    grid: [u32; 2],
    keys: [[Key; 2]; 2],
}

impl Permutation {
    pub fn new(size: usize, key: Key) -> Self {
        // A smaller grid would reach too few of the possible orders.
        let cells = size.max(64);
        let grid = [cells.isqrt() as u32, cells.div_ceil(cells.isqrt()) as u32];
        Self { size, grid, keys: [[key.at(0), key.at(1)], [key.at(2), key.at(3)]] }
    }

    #[inline]
    pub fn at(&self, index: usize) -> usize {
        let [height, width] = self.grid;
        let shift = |value: u32, key: Key, by: u32, size: u32| {
            let moved = value + key.below(by.into(), size.into()) as u32;
            moved.min(moved.wrapping_sub(size))
        };
        let (mut row, mut column) = ((index / width as usize) as u32, (index % width as usize) as u32);
        loop {
            for [first, second] in self.keys {
                row = shift(row, first, column, height);
                column = shift(column, second, row, width);
            }
            let cell = row as usize * width as usize + column as usize;
            if cell < self.size {
                return cell;
            }
        }
    }
}
