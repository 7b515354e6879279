//! Where the rows or columns of a matrix lie in memory.

use std::ops::Range;

/// Maps an index to an offset through three nested strides.
///
/// That is enough to see an image as a matrix whose rows are windows, so a convolution needs no copy
/// of its patches.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    len: usize,
    /// The count and stride of each level, innermost first.
    levels: [(usize, usize); 3],
}

impl Axis {
    /// `len` positions, `stride` apart.
    pub fn new(len: usize, stride: usize) -> Self {
        Self { len, levels: [(len, stride), (1, 0), (1, 0)] }
    }

    /// This whole axis `count` times, `stride` apart. It can be repeated twice.
    pub fn repeated(mut self, count: usize, stride: usize) -> Self {
        if self.len == 1 {
            return Self::new(count, stride);
        }
        assert_eq!(self.levels[2].0, 1, "an axis has three levels");
        let outer = usize::from(self.levels[1].0 > 1);
        let (outer_count, outer_stride) = self.levels[outer];
        if stride == outer_count * outer_stride {
            self.levels[outer].0 *= count;
        } else {
            self.levels[outer + 1] = (count, stride);
        }
        self.len *= count;
        self
    }

    /// Only the first `len` positions.
    pub fn truncated(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The stride within a run.
    pub(super) fn stride(&self) -> usize {
        self.levels[0].1
    }

    /// No position has a larger offset.
    pub(super) fn reach(&self) -> usize {
        let (mut reach, mut last) = (0usize, self.len - 1);
        for (count, stride) in self.levels {
            reach = reach.saturating_add(last.min(count - 1).saturating_mul(stride));
            last = divide(last, count).0;
        }
        reach
    }

    /// Whether `width` numbers at each position never meet those of another.
    pub(super) fn keeps_apart(&self, width: usize) -> bool {
        let mut extent = width;
        self.levels.iter().filter(|(count, _)| *count > 1).all(|&(count, stride)| {
            let clear = stride >= extent;
            extent += (count - 1) * stride;
            clear
        })
    }

    /// Covers `range` with evenly strided runs: each one's first offset and its length.
    pub(super) fn runs(&self, mut range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let [(inner_count, inner_stride), (middle_count, middle_stride), (_, outer_stride)] = self.levels;
        let (run, mut inner) = divide(range.start, inner_count);
        let (mut outer, mut middle) = divide(run, middle_count);
        std::iter::from_fn(move || {
            let len = range.len().min(inner_count - inner);
            let offset = inner * inner_stride + middle * middle_stride + outer * outer_stride;
            (range.start, inner, middle) = (range.start + len, 0, middle + 1);
            if middle == middle_count {
                (middle, outer) = (0, outer + 1);
            }
            (len > 0).then_some((offset, len))
        })
    }

    /// Writes the offsets of the positions from `first` on.
    #[inline(always)]
    pub(super) fn offsets(&self, first: usize, mut offsets: &mut [usize]) {
        if first + offsets.len() <= self.levels[0].0 {
            return offsets
                .iter_mut()
                .zip(first..)
                .for_each(|(offset, index)| *offset = index * self.stride());
        }
        for (start, len) in self.runs(first..first + offsets.len()) {
            for (index, offset) in offsets.split_off_mut(..len).into_iter().flatten().enumerate() {
                *offset = start + index * self.stride();
            }
        }
    }
}

/// The quotient and remainder. Most axes have one level, and in a small product divisions would show.
#[inline]
fn divide(index: usize, count: usize) -> (usize, usize) {
    if index < count { (0, index) } else { (index / count, index % count) }
}
