//! Giving buffers places in an arena, and reusing the places of those that are no longer needed.

use std::collections::BTreeMap;
use std::ops::Range;

use engine_kernels::LANES;

/// Hands out places in one array, and reuses those that come back.
#[derive(Default)]
pub struct Allocator {
    /// The start and end of each gap below `top`.
    gaps: BTreeMap<usize, usize>,
    top: usize,
}

impl Allocator {
    /// The length that the array needs.
    pub fn top(&self) -> usize {
        self.top
    }

    /// A place for `len` numbers.
    pub fn take(&mut self, len: usize) -> Range<usize> {
        let room = len.next_multiple_of(LANES);
        let fitting = self
            .gaps
            .iter()
            .filter(|(start, end)| *end - *start >= room)
            .min_by_key(|(start, end)| *end - *start);
        let at_top = self.gaps.last_key_value().filter(|(_, end)| **end == self.top);
        let start = fitting.or(at_top).map_or(self.top, |(start, _)| *start);
        if let Some(end) = self.gaps.remove(&start).filter(|end| start + room < *end) {
            self.gaps.insert(start + room, end);
        }
        self.top = self.top.max(start + room);
        start..start + len
    }

    /// Frees a place that was taken.
    pub fn give_back(&mut self, range: &Range<usize>) {
        let end = range.end.next_multiple_of(LANES);
        let end = self.gaps.remove(&end).unwrap_or(end);
        let before = self.gaps.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        self.gaps.insert(before.map_or(range.start, |(start, _)| *start), end);
    }
}
