//! Notices the row of totals that spreadsheets put below a table. As an example it would be a huge outlier.

use super::block::{Block, Merger};

/// With fewer rows, numbers add up by chance.
const ROWS_FOR_NO_CHANCE: usize = 10;

/// Watches the rows of one file.
pub(super) struct Totals {
    /// The sum of each column, with the last row.
    sums: Vec<f64>,
    last: Option<Block>,
}

impl Totals {
    pub fn new(columns: usize) -> Self {
        Self { sums: vec![0.0; columns], last: None }
    }

    pub fn add(&mut self, block: Block) {
        for row in block.cells.chunks(self.sums.len().max(1)) {
            self.sums
                .iter_mut()
                .zip(row)
                .for_each(|(sum, cell)| *sum += if cell.is_nan() { 0.0 } else { *cell });
        }
        if block.rows > 0 {
            self.last = Some(block);
        }
    }

    /// Whether the last of `rows` calls itself a total and one of its numbers adds up those above it, or else
    /// has several numbers which all do.
    pub fn end_the_file(&self, rows: usize, merger: &Merger) -> bool {
        let Some(block) = &self.last else { return false };
        let (mut totals, mut others, mut says_so) = (0, 0, false);
        let last = &block.cells[block.cells.len() - self.sums.len()..];
        for (column, (&cell, sum)) in last.iter().zip(&self.sums).enumerate() {
            match merger.last_string(block, column).map(|label| label.to_lowercase()) {
                Some(label) => {
                    let is_sum = label.split([' ', ':']).any(|word| ["sum", "summe"].contains(&word));
                    says_so |= label.len() < 16 && (label.contains("total") || is_sum)
                }
                None if (sum - 2.0 * cell).abs() < 1e-4 * cell.abs() => totals += 1,
                None => others += usize::from(!cell.is_nan() && *sum != 0.0),
            }
        }
        totals > 0 && says_so || totals > 1 && others == 0 && rows >= ROWS_FOR_NO_CHANCE
    }
}
