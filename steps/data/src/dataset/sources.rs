//! The file that each row was read from, which remixes and combinations remember.

use super::Dataset;
use super::fingerprint::Fingerprinter;
use super::schema::{Cells, Lists};
use crate::Split;
use engine_random::Key;
use std::ops::Range;

/// The rows whose content tells one file from another.
const SAMPLE: usize = 64;
/// If more of a held-out file's rows have labels that training lacks, they are taken to be spelled otherwise.
const RARE_SHARE: f64 = 0.2;

impl Dataset {
    /// The rows of each file, in order. A dataset that does not say counts as one file.
    pub(crate) fn sources(&self) -> Vec<Range<usize>> {
        let stated = &self.0.schema.sources;
        if stated.is_empty() { std::iter::once(0..self.row_count()).collect() } else { stated.clone() }
    }
}

impl Split {
    /// Which of a target's categories a model of this split has as classes.
    ///
    /// A rare one that fell only into held-out rows is among them, so that those count as mistakes.
    pub(crate) fn classes(&self, cells: Cells, names: &Lists) -> Vec<bool> {
        let trained: Vec<bool> = self.category_counts(cells, names).iter().map(|&count| count > 0).collect();
        if !trained.contains(&false) {
            return trained;
        }
        let (dataset, mut classes) = (self.dataset(), trained.clone());
        let mut is_used = vec![false; dataset.row_count()];
        dataset.0.split_rows.iter().for_each(|&row| is_used[row as usize] = true);
        for source in dataset.sources() {
            let used = source.clone().filter(|&row| is_used[row]).map(|row| row as u32);
            let rows = Split::new(dataset.clone(), "", used.collect());
            let counts = rows.category_counts(cells, names);
            let unseen: usize = counts.iter().zip(&trained).filter(|(_, seen)| !**seen).map(|(n, _)| n).sum();
            if unseen as f64 <= RARE_SHARE * rows.len() as f64
                || self.rows().iter().any(|&row| source.contains(&(row as usize)))
            {
                classes.iter_mut().zip(counts).for_each(|(is_class, count)| *is_class |= count > 0);
            }
        }
        classes
    }
}

/// Tells rows apart by their file and their place in it, for those whose values alone do not.
pub(super) struct Origins(Vec<(Range<usize>, Key)>);

impl Origins {
    pub fn new(fingerprinter: &Fingerprinter) -> Self {
        let identify = |rows: Range<usize>| {
            let sample = rows.clone().step_by(rows.len().div_ceil(SAMPLE).max(1));
            let file = sample
                .fold(Key::new(rows.len() as u64), |key, row| key.at(fingerprinter.content(row as u32)));
            (rows, file)
        };
        Self(fingerprinter.dataset().sources().into_iter().map(identify).collect())
    }

    /// The same for a row with this `content` in every dataset that has it from the same file.
    pub fn of(&self, row: u32, content: u64) -> u64 {
        let after = self.0.partition_point(|(rows, _)| rows.start <= row as usize);
        let (rows, file) = &self.0[after.saturating_sub(1)];
        file.at(u64::from(row).wrapping_sub(rows.start as u64)).bits(content)
    }
}
