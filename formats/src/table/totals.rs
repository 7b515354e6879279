//! Notices the rows of totals or averages that spreadsheets put below a table. They are no examples.

use super::block::{Block, Merger};

/// With fewer rows, numbers add up by chance.
const ROWS_FOR_NO_CHANCE: usize = 10;
/// With fewer digits after the marks of a whole row, its numbers are averages by chance.
const DECIMALS_FOR_NO_CHANCE: usize = 6;
/// A total may have an average and a deviation below it.
const LAST_ROWS: usize = 3;

const SUMS: [&str; 2] = ["sum", "summe"];
const AVERAGES: [&str; 9] =
    ["average", "averages", "avg", "mean", "means", "durchschnitt", "mittelwert", "moyenne", "promedio"];

/// Watches the rows of one file.
pub(super) struct Totals {
    sums: Vec<f64>,
    /// How many values each sum has.
    counts: Vec<usize>,
    last: Option<Block>,
}

/// The number of a cell's decimals, if it is `mean` rounded to them.
fn decimals_of_mean(cell: f64, mean: f64) -> Option<usize> {
    let decimals = cell.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let rounding = (0..decimals).fold(0.501f64, |half_step, _| half_step / 10.0);
    ((cell - mean).abs() <= rounding.max(1e-12 * cell.abs())).then_some(decimals)
}

impl Totals {
    pub fn new(columns: usize) -> Self {
        Self { sums: vec![0.0; columns], counts: vec![0; columns], last: None }
    }

    pub fn add(&mut self, block: Block) {
        for row in block.cells.chunks(self.sums.len().max(1)) {
            for ((sum, count), cell) in self.sums.iter_mut().zip(&mut self.counts).zip(row) {
                *sum += if cell.is_nan() { 0.0 } else { *cell };
                *count += usize::from(!cell.is_nan());
            }
        }
        if block.rows > 0 {
            self.last = Some(block);
        }
    }

    /// What one of the last of `rows` is, if it sums up those above it: "a total" or "an average".
    pub fn find(mut self, rows: usize, merger: &Merger) -> Option<&'static str> {
        let (block, width) = (self.last.take()?, self.sums.len());
        (0..block.rows).rev().take(LAST_ROWS).zip(0..).find_map(|(row, below)| {
            let cells = block.cells[row * width..][..width].iter().enumerate();
            for (column, cell) in cells.filter(|(_, cell)| !cell.is_nan()) {
                self.sums[column] -= cell;
                self.counts[column] -= 1;
            }
            self.judge(&block, row, below == 0 && rows >= ROWS_FOR_NO_CHANCE, merger)
        })
    }

    /// A row must call itself so and have one such number. If it `may_be_unnamed`, several numbers which all
    /// are such do too.
    fn judge(
        &self,
        block: &Block,
        row: usize,
        may_be_unnamed: bool,
        merger: &Merger,
    ) -> Option<&'static str> {
        let (mut numbers, mut totals, mut means) = (0, 0, Vec::new());
        let (mut says_total, mut says_average, mut constants) = (false, false, 0);
        for (column, (sum, &count)) in self.sums.iter().zip(&self.counts).enumerate() {
            let mut above = block.cells.iter().skip(column).step_by(self.sums.len()).take(row);
            let cell = block.cells[row * self.sums.len() + column];
            if let Some(label) = merger.string(block, column, cell) {
                let label = if label.len() < 16 { label.to_lowercase() } else { continue };
                let has = |words: &[&str]| label.split([' ', ':', '.']).any(|word| words.contains(&word));
                says_total |= label.contains("total") || has(&SUMS);
                // Between `good` and `poor`, `average` is a grade.
                says_average |= has(&AVERAGES) && above.all(|other| *other != cell);
            } else if !cell.is_nan() && (cell != 0.0 || *sum != 0.0) {
                numbers += 1;
                totals += usize::from((sum - cell).abs() < 1e-4 * cell.abs());
                if row > 0 && above.all(|other| *other == cell || other.is_nan()) {
                    constants += 1;
                } else {
                    means.extend(decimals_of_mean(cell, sum / count as f64).filter(|_| count > 1));
                }
            }
        }
        let are_means = means.len() > 1
            && means.len() + constants == numbers
            && means.iter().sum::<usize>() >= DECIMALS_FOR_NO_CHANCE;
        if says_total && totals > 0 || may_be_unnamed && totals > 1 && totals == numbers {
            Some("a total")
        } else {
            (says_average && !means.is_empty() || may_be_unnamed && are_means).then_some("an average")
        }
    }
}
