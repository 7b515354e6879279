use wide::u8x16;

const WINDOW: usize = u64::BITS as usize;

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
        let rest = &self.bytes[base..];
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [b'\n'; WINDOW];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let bits = |sixteen: &[u8; 16]| {
            let is = |byte| u8x16::from_array(*sixteen).simd_eq(u8x16::splat(byte));
            u64::from((is(self.delimiter) | is(b'\n') | is(b'\r')).to_bitmask())
        };
        self.found = window.as_chunks().0.iter().rfold(0, |found, sixteen| found << 16 | bits(sixteen));
        self.base = base;
    }
}
