//! The fixed pieces in which gradients are added, measured and applied.

use std::ops::Range;

use engine_kernels::share;

/// Several arrays' chunks fit in the first-level cache together. Norms are summed chunk by chunk, so
/// this length is part of every result.
const CHUNK: usize = 2048;

/// The parameters that an update touches, cut into chunks that do not depend on the number of threads.
#[derive(Clone, Debug, Default)]
pub struct Chunks {
    /// Each parameter's number and range, in ascending order and apart.
    parameters: Vec<(usize, Range<usize>)>,
    count: usize,
    numbers: usize,
}

impl Chunks {
    /// Takes each parameter's number and its range in the flat arrays. Panics unless the ranges ascend.
    pub fn new(parameters: impl IntoIterator<Item = (usize, Range<usize>)>) -> Self {
        let parameters: Vec<_> = parameters.into_iter().filter(|(_, range)| !range.is_empty()).collect();
        assert!(parameters.windows(2).all(|pair| pair[0].1.end <= pair[1].1.start));
        let count = parameters.iter().map(|(_, range)| range.len().div_ceil(CHUNK)).sum();
        Self { count, numbers: parameters.iter().map(|(_, range)| range.len()).sum(), parameters }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn numbers(&self) -> usize {
        self.numbers
    }

    /// The places, each at the edge of a chunk, that cut these into `parts` of about equal size.
    pub(super) fn cuts(&self, parts: usize) -> Vec<usize> {
        let cut = |part| {
            let mut before = share(self.numbers, parts, part).start;
            for (_, range) in &self.parameters {
                if before < range.len() {
                    return range.start + before / CHUNK * CHUNK;
                }
                before -= range.len();
            }
            0
        };
        (1..parts).map(cut).collect()
    }

    /// The chunks between two [cuts](Self::cuts).
    pub(super) fn within(&self, slice: Range<usize>) -> Self {
        let clipped = |range: &Range<usize>| range.start.max(slice.start)..range.end.min(slice.end);
        Self::new(self.parameters.iter().map(|(parameter, range)| (*parameter, clipped(range))))
    }

    /// A few ranges that cover the chunks. A short gap costs less to send than another message.
    pub(super) fn spans(&self) -> Vec<Range<usize>> {
        let runs = self.parameters.chunk_by(|(_, left), (_, right)| right.start - left.end < CHUNK);
        runs.map(|run| run[0].1.start..run[run.len() - 1].1.end).collect()
    }

    /// Calls `visit(position among all chunks, parameter, range)` for the chunks of one of `parts`.
    ///
    /// Each part takes its share of every parameter, as it does of a product's panels, so that a thread
    /// mostly updates the weights that it multiplies by.
    pub(super) fn visit(&self, parts: usize, part: usize, mut visit: impl FnMut(usize, usize, Range<usize>)) {
        let mut position = 0;
        for (parameter, range) in &self.parameters {
            let count = range.len().div_ceil(CHUNK);
            // Small parameters take turns, or the same parts would get them all.
            let turn = if count < parts { (part + position) % parts } else { part };
            for chunk in share(count, parts, turn) {
                let start = range.start + chunk * CHUNK;
                visit(position + chunk, *parameter, start..range.end.min(start + CHUNK));
            }
            position += count;
        }
    }
}
