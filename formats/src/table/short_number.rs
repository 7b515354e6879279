//! Plain decimals of up to 16 characters, which are most cells of a large table.
//!
//! A general parser branches on each digit, and mispredicts about once a cell. This takes all 16 bytes at
//! once. It gives the same correctly rounded value: both sides of its one division are exact.

use bytemuck::cast;
use std::ops::Range;
use wide::{i16x8, u8x16, u16x8};

/// For each place among 16 bytes, and one past them: a mask of the bytes from there on.
static FROM: [[u8; 16]; 17] = {
    let (mut masks, mut place) = ([[0; 16]; 17], 0);
    while place < 16 {
        masks[place] = (u128::MAX << (8 * place)).to_le_bytes();
        place += 1;
    }
    masks
};

/// By the place at which the fraction starts, which is 0 if there is none.
static DIVISORS: [f64; 16] =
    [1.0, 1e15, 1e14, 1e13, 1e12, 1e11, 1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1];

/// The value of `bytes[cell]` if it is digits with at most a minus and a decimal `mark`. It also declines
/// long cells and those that end in the first 17 bytes.
#[inline(always)]
pub(super) fn parse(bytes: &[u8], cell: Range<usize>, mark: u8) -> Option<f64> {
    let window = bytes.get(..cell.end)?.last_chunk::<17>()?;
    let negative = *bytes.get(cell.start)? == b'-';
    let padding = (cell.start + 16 + usize::from(negative)).wrapping_sub(cell.end);
    if padding > 15 {
        return None;
    }
    let (shifted, in_place) =
        (u8x16::from_array(*window.first_chunk()?), u8x16::from_array(*window.last_chunk()?));
    let from = |place: usize| u8x16::from_array(FROM[place]);
    let marks = (in_place.simd_eq(u8x16::splat(mark)) & from(padding)).to_bitmask();
    let fraction = (marks << 1 | 1).ilog2() as usize;
    let divisor = *DIVISORS.get(fraction)?;
    // The digits before the mark move up into its place.
    let joined = from(fraction).bitselect(in_place, shifted);
    let digits = (joined ^ u8x16::splat(b'0')) & from(padding + usize::from(marks != 0));
    if !digits.max(u8x16::splat(9)).simd_eq(u8x16::splat(9)).all() {
        return None;
    }
    Some(f64::from_bits((whole(digits) as f64 / divisor).to_bits() | u64::from(negative) << 63))
}

/// Joins neighbouring digits, then pairs, fours and eights. The first digit is in the lowest byte.
#[inline(always)]
fn whole(digits: u8x16) -> i64 {
    let weights = |first: i16| i16x8::from_array([first, 1, first, 1, first, 1, first, 1]);
    let pairs: i16x8 = cast((cast::<_, u16x8>(digits) * u16x8::splat(10 << 8 | 1)) >> 8u32);
    let fours = i16x8::from_i32x8_saturate(cast([pairs.dot(weights(100)); 2]));
    let [high, low, ..] = fours.dot(weights(10_000)).to_array();
    i64::from(high) * 100_000_000 + i64::from(low)
}

#[cfg(test)]
mod tests {
    use super::*;
    use engine_random::Key;

    #[test]
    fn it_agrees_with_the_standard_library_to_the_bit_or_declines() {
        let (pieces, mut accepted) = (b"0123456789012345678901234567899..-:/ e\xfa", 0);
        for key in (0..100_000).map(Key::new) {
            let bytes = Vec::from_iter((0..40).map(|at| pieces[key.below(at, pieces.len() as u64) as usize]));
            let cell = 20..20 + key.below(40, 20) as usize;
            let text = String::from_utf8_lossy(&bytes[cell.clone()]);
            let expected = text.parse::<f64>().ok().map(f64::to_bits);
            match parse(&bytes, cell, b'.') {
                Some(value) => {
                    assert_eq!(Some(value.to_bits()), expected, "{text}");
                    accepted += 1;
                }
                None => assert!(
                    expected.is_none() || text.len() > 16 || text.contains('e') || text.ends_with('.'),
                    "{text}"
                ),
            }
        }
        assert!(accepted > 20_000, "{accepted}");
    }
}
