//! Plain decimals of up to 16 characters, which are most cells of a large table.
//!
//! A general parser branches on each digit, and mispredicts about once a cell. This takes all 16 bytes at
//! once. It gives the same correctly rounded value: both sides of its one division are exact.

use std::ops::Range;
use wide::u8x16;

const fn repeated(byte: u8) -> u128 {
    u128::from_le_bytes([byte; 16])
}

/// For each place of the decimal mark among the 16 bytes, and last for none: the bytes before it, those
/// after it, and the divisor.
static MARKS: [(u128, u128, f64); 17] = {
    let mut marks = [(0, u128::MAX, 1.0); 17];
    let mut place = 0;
    while place < 16 {
        let after = u128::MAX.unbounded_shl(8 * (place + 1));
        marks[place as usize] = (!(u128::MAX << (8 * place)), after, 10u64.pow(15 - place) as f64);
        place += 1;
    }
    marks
};

/// The value of `bytes[cell]` if it is digits with at most a minus and a decimal `mark`. It also declines
/// long cells and those that end in the first 16 bytes.
#[inline]
pub(super) fn parse(bytes: &[u8], cell: Range<usize>, mark: u8) -> Option<f64> {
    let window = *bytes.get(..cell.end)?.last_chunk::<16>()?;
    let negative = *bytes.get(cell.start)? == b'-';
    let padding = 16usize.wrapping_sub(cell.len()).wrapping_add(negative.into());
    if padding > 15 {
        return None;
    }
    let marks = u8x16::from_array(window).simd_eq(u8x16::splat(mark)).to_bitmask() >> padding << padding;
    let (before, after, divisor) = MARKS[(marks | 1 << 16).trailing_zeros() as usize];
    let digits = (u128::from_le_bytes(window) ^ repeated(b'0')) & !MARKS[padding].0;
    let digits = (digits & before) << 8 | digits & after;
    let has_others = (digits.wrapping_add(repeated(0x7f - 9)) | digits) & repeated(0x80) != 0;
    if has_others | (marks >> 15 != 0) {
        return None;
    }
    let whole = eight_digits(digits as u64) * 100_000_000 + eight_digits((digits >> 64) as u64);
    Some(f64::from_bits((whole as i64 as f64 / divisor).to_bits() | u64::from(negative) << 63))
}

/// Joins neighbouring digits, then pairs, then fours. The first digit is in the lowest byte.
#[inline]
fn eight_digits(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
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
