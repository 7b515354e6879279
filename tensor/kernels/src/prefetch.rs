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

/// Asks for one cache line.
#[inline(always)]
pub(crate) fn prefetch_line(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}
