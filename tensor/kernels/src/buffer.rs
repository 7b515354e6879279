//! Memory for numbers: aligned buffers, and each thread's scratch space.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Numbers that start on a cache line. Pages that are never written take no memory.
#[derive(Debug, Default)]
pub struct Buffer {
    allocation: Vec<f32>,
    start: usize,
    len: usize,
}

impl Buffer {
    /// `len` zeros.
    pub fn zeros(len: usize) -> Self {
        let alignment = if len * size_of::<f32>() >= HUGE_PAGE / 2 { HUGE_PAGE } else { CACHE_LINE };
        let unit = alignment / size_of::<f32>();
        let mut allocation = vec![0.0; len.next_multiple_of(unit) + unit];
        let start = allocation.as_ptr().align_offset(alignment);
        if alignment == HUGE_PAGE {
            prefer_huge_pages(&mut allocation[start..][..len.next_multiple_of(unit)]);
        }
        Self { allocation, start, len }
    }

    /// Makes room for `len` numbers. If it has to grow, the contents are lost.
    pub fn make_room(&mut self, len: usize) {
        if self.len < len {
            *self = Self::zeros(len);
        }
    }
}

/// Strided access to small pages misses the TLB on nearly every row.
fn prefer_huge_pages(_memory: &mut [f32]) {
    #[cfg(target_os = "linux")]
    // SAFETY: the range is ours and page-aligned, and this advice leaves its contents alone.
    unsafe {
        libc::madvise(_memory.as_mut_ptr().cast(), size_of_val(_memory), libc::MADV_HUGEPAGE);
    }
}

impl From<&[f32]> for Buffer {
    fn from(values: &[f32]) -> Self {
        let mut buffer = Self::zeros(values.len());
        buffer.copy_from_slice(values);
        buffer
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self::from(&self[..])
    }

    fn clone_from(&mut self, source: &Self) {
        if self.len == source.len { self.copy_from_slice(source) } else { *self = source.clone() }
    }
}

impl Deref for Buffer {
    type Target = [f32];
    #[inline]
    fn deref(&self) -> &[f32] {
        &self.allocation[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.allocation[self.start..][..self.len]
    }
}

thread_local! {
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Working memory with unspecified contents. It goes back to a per-thread stack, so once a thread has
/// run a plan, running it again allocates nothing.
pub(crate) struct Scratch(Buffer);

impl Scratch {
    /// Enough for pieces of these lengths.
    pub fn holding<const N: usize>(lens: [usize; N]) -> Self {
        let mut buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        buffer.make_room(lens.iter().map(|len| len.next_multiple_of(crate::LANES)).sum());
        Self(buffer)
    }

    /// Cuts consecutive pieces, each starting on a cache line, from scratch made by [`Scratch::holding`].
    pub fn pieces<const N: usize>(&mut self, lens: [usize; N]) -> [&mut [f32]; N] {
        let mut rest = &mut self.0[..];
        lens.map(|len| &mut rest.split_off_mut(..len.next_multiple_of(crate::LANES)).expect("room")[..len])
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.0)));
    }
}
