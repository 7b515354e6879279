//! Notices the row of totals that spreadsheets put below a table. As an example it would be a huge outlier.

use super::block::{Block, Merger};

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

    /// Whether the last row calls itself a total, and one of its numbers adds up those above it.
    pub fn end_the_file(&self, merger: &Merger) -> bool {
        let Some(block) = &self.last else { return false };
        let (mut adds_up, mut says_so) = (false, false);
        let last = &block.cells[block.cells.len() - self.sums.len()..];
        for (column, (&cell, sum)) in last.iter().zip(&self.sums).enumerate() {
            match merger.last_string(block, column).map(|label| label.to_lowercase()) {
                Some(label) => {
                    says_so |= label.len() < 16 && (label.contains("total") || label.starts_with("sum"))
                }
                None => adds_up |= (sum - 2.0 * cell).abs() < 1e-4 * cell.abs(),
            }
        }
        adds_up && says_so
    }
}
