//! Borrowing several parts of one slice at once.

use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;

/// A mutable slice that threads cut into parts which they know not to overlap.
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: threads reach the items only through `part`, whose callers keep them apart, so this amounts
// to sending each thread a `&mut [T]`.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    /// Takes the slice for as long as it lives.
    pub fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), borrow: PhantomData }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn start(&self) -> *mut T {
        self.start
    }

    /// Some of the items.
    ///
    /// # Safety
    /// No other reference to these items may be in use while the result is.
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

/// Lends parts of one slice for reading and for writing, checking the borrowing rules as it goes.
pub struct Lender<'a> {
    whole: Shared<'a, f32>,
    /// Each part lent, and whether it is writable.
    loans: SmallVec<[(Range<usize>, bool); 12]>,
}

impl<'a> Lender<'a> {
    /// A lender of parts of `whole`.
    pub fn new(whole: &'a mut [f32]) -> Self {
        Self { whole: Shared::new(whole), loans: SmallVec::new() }
    }

    /// Panics if the range overlaps one lent for writing.
    pub fn read(&mut self, range: Range<usize>) -> &'a [f32] {
        self.record(&range, false);
        // SAFETY: the range is in bounds and overlaps no writable loan, earlier or later.
        unsafe { std::slice::from_raw_parts(self.whole.start().add(range.start), range.len()) }
    }

    /// Panics if the range overlaps any other that was lent.
    pub fn write(&mut self, range: Range<usize>) -> &'a mut [f32] {
        self.record(&range, true);
        // SAFETY: the range overlaps no other loan, earlier or later.
        unsafe { self.whole.part(range) }
    }

    fn record(&mut self, range: &Range<usize>, writable: bool) {
        assert!(range.start <= range.end && range.end <= self.whole.len());
        for (lent, lent_writable) in &self.loans {
            let overlap = lent.start.max(range.start) < lent.end.min(range.end);
            assert!(!(overlap && (writable || *lent_writable)), "{range:?} overlaps {lent:?}");
        }
        let loan = (range.clone(), writable);
        if !self.loans.contains(&loan) {
            self.loans.push(loan);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "3..5 overlaps 2..4")]
    fn reads_may_overlap_but_a_write_may_not() {
        let mut numbers = [0.0; 8];
        let mut lender = Lender::new(&mut numbers);
        lender.read(0..3);
        lender.read(2..4);
        lender.write(3..5);
    }
}
