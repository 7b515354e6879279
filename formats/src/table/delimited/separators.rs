use wide::u8x16;

pub(super) const WINDOW: usize = u64::BITS as usize;

/// The first bytes, with `padding` after them if there are too few.
#[inline]
pub(super) fn window(bytes: &[u8], padding: u8) -> [u8; WINDOW] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [padding; WINDOW];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    })
}

/// A bit for each byte that is one of `wanted`.
#[inline(always)]
pub(super) fn matches<const N: usize>(window: &[u8; WINDOW], wanted: [u8; N]) -> u64 {
    let bits = |sixteen: &[u8; 16]| {
        let is = |byte| u8x16::from_array(*sixteen).simd_eq(u8x16::splat(byte));
        u64::from(wanted.iter().fold(u8x16::splat(0), |any, &byte| any | is(byte)).to_bitmask())
    };
    window.as_chunks().0.iter().rfold(0, |found, sixteen| found << 16 | bits(sixteen))
}

/// Finds delimiters and line ends 64 bytes at a time. Most cells are too short for a search of their own.
pub(super) struct Separators<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// A bit for each separator in the 64 bytes from `base`.
    found: u64,
    base: usize,
}

impl<'a> Separators<'a> {
    pub fn new(bytes: &'a [u8], delimiter: u8) -> Self {
        let mut separators = Self { bytes, delimiter, found: 0, base: 0 };
        separators.load(0);
        separators
    }

    /// The first separator at or after `at`, or the end of the text. `at` must not go back.
    #[inline]
    pub fn next(&mut self, mut at: usize) -> usize {
        loop {
            let ahead = self.found.unbounded_shr((at - self.base).min(WINDOW) as u32);
            if ahead != 0 {
                return at + ahead.trailing_zeros() as usize;
            }
            at = at.max(self.base + WINDOW);
            self.load(at);
        }
    }

    #[inline]
    fn load(&mut self, base: usize) {
        self.found = matches(&window(&self.bytes[base..], b'\n'), [self.delimiter, b'\n', b'\r']);
        self.base = base;
    }
}
