//! Asking for memory ahead of time, so that it arrives while other work goes on.

use std::ops::Range;

use crate::{LANES, share};

/// Asks for the `part`-th of `parts` of `range`, counted from `start`, to be brought into the second-level
/// cache. It reads nothing, so any address will do.
#[inline]
pub(crate) fn prefetch(start: *const f32, range: &Range<usize>, [parts, part]: [usize; 2]) {
    for line in share(range.len() / LANES, parts, part) {
        prefetch_line(start.wrapping_add(range.start + line * LANES));
    }
}

/// Cache lines along two axes, which are asked for a part at a time.
pub(crate) struct Grid {
    start: *const f32,
    /// The count and the stride of each. The outer one's count is of what is left.
    outer: (usize, usize),
    inner: (usize, usize),
    position: usize,
    at_once: usize,
}

impl Grid {
    #[inline]
    pub fn new(start: *const f32, [one, other]: [(usize, usize); 2], parts: usize) -> Self {
        let (outer, inner) = if one.1 > other.1 { (one, other) } else { (other, one) };
        Self { start, outer, inner, position: 0, at_once: (one.0 * other.0).div_ceil(parts) }
    }

    /// Asks for the next part, if one is left.
    #[inline]
    pub fn advance(&mut self) {
        for _ in 0..self.at_once {
            if self.outer.0 == 0 {
                return;
            }
            prefetch_line(self.start.wrapping_add(self.position.wrapping_mul(self.inner.1)));
            self.position += 1;
            if self.position == self.inner.0 {
                (self.start, self.position, self.outer.0) =
                    (self.start.wrapping_add(self.outer.1), 0, self.outer.0 - 1);
            }
        }
    }
}

/// Asks for one cache line.
#[inline(always)]
pub(crate) fn prefetch_line(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}
