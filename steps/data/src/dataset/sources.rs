//! The file that each row was read from, which remixes and combinations remember.

use super::Dataset;
use super::fingerprint::Fingerprinter;
use super::schema::{Cells, Lists, Role};
use crate::Split;
use crate::wording::list;
use engine_random::Key;
use std::ops::Range;

/// The rows whose content tells one file from another.
const SAMPLE: usize = 64;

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
            let unseen = counts.iter().zip(&trained).filter(|(_, seen)| !**seen).map(|(&count, _)| count);
            if are_rare(unseen, rows.len()) || self.rows().iter().any(|&row| source.contains(&(row as usize)))
            {
                classes.iter_mut().zip(counts).for_each(|(is_class, count)| *is_class |= count > 0);
            }
        }
        classes
    }

    /// Names the classes that a model of this split has and cannot learn, if there are any.
    pub fn describe_untrained_classes(&self) -> Option<String> {
        let (_, cells, names) = self.dataset().categories_in(Role::Target)?;
        let classes = self.classes(cells, names).into_iter().zip(self.category_counts(cells, names));
        let named = classes.zip(self.dataset().strings(names));
        let untrained =
            Vec::from_iter(named.filter(|&((is_class, rows), _)| is_class && rows == 0).map(|it| it.1));
        (!untrained.is_empty()).then(|| {
            format!("`{}` has no row of {}, so those count as mistakes", self.name(), list(untrained))
        })
    }
}

/// Whether labels with these `counts` in a file of `rows` rows may have missed training by chance. Commoner ones are
/// rather spelled otherwise there.
fn are_rare(counts: impl Iterator<Item = usize> + Clone, rows: usize) -> bool {
    counts.clone().all(|count| count <= (rows / 100).max(3)) && counts.sum::<usize>() <= rows / 5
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

    /// A hash of each file that has one of `rows`.
    pub fn files(&self, rows: &[u32]) -> Vec<u64> {
        let used = self.0.iter().filter(|(file, _)| rows.iter().any(|&row| file.contains(&(row as usize))));
        used.map(|(_, file)| file.bits(0)).collect()
    }

    /// Whether the dataset has one of these [`files`](Self::files).
    pub fn has_any(&self, files: &[u64]) -> bool {
        self.0.iter().any(|(_, file)| files.contains(&file.bits(0)))
    }

    /// The same for a row with this `content` in every dataset that has it from the same file.
    pub fn of(&self, row: u32, content: u64) -> u64 {
        let after = self.0.partition_point(|(rows, _)| rows.start <= row as usize);
        let (rows, file) = &self.0[after.saturating_sub(1)];
        file.at(u64::from(row).wrapping_sub(rows.start as u64)).bits(content)
    }
}
