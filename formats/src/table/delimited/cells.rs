use crate::table::categories::ShortName;
use crate::table::number::parse_plain;
use crate::table::rows::{Cell, Cells};
use crate::table::short_number;
use std::borrow::Cow;
use std::ops::Range;

/// The text of the cell at `span`, which lies inside any quotes.
#[inline]
pub(super) fn unescaped(text: &str, span: Range<usize>) -> Cow<'_, str> {
    let (is_quoted, cell) = (text[..span.start].ends_with('"'), &text[span]);
    if !is_quoted || memchr::memchr(b'"', cell.as_bytes()).is_none() {
        return cell.into();
    }
    let (mut plain, mut start) = (String::with_capacity(cell.len()), 0);
    for first in memchr::memchr_iter(b'"', cell.as_bytes()).step_by(2) {
        plain.push_str(&cell[start..=first]);
        start = first + 2;
    }
    (plain + &cell[start..]).into()
}

/// A column whose cells are stretches of a text.
pub(super) struct Spans<'a, S> {
    pub text: &'a str,
    pub span_of: S,
}

impl<S: Fn(usize) -> Range<usize>> Cells for Spans<'_, S> {
    #[inline]
    fn cell(&self, row: usize) -> Cell<'_> {
        Cell::Raw(unescaped(self.text, (self.span_of)(row)))
    }

    #[inline(always)]
    fn plain_number(&self, row: usize, mark: u8) -> Option<f64> {
        let (bytes, span) = (self.text.as_bytes(), (self.span_of)(row));
        // A leading zero may mark a code. Both bytes are compared at once, as many cells are a plain 0.
        if matches!(
            bytes.get(span.start..)?.first_chunk().map(|&two| u16::from_be_bytes(two)),
            Some(0x3030..=0x3039)
        ) {
            return None;
        }
        short_number::parse(bytes, span.clone(), mark)
            .or_else(|| parse_plain(bytes.get(span).filter(|_| mark == b'.')?))
    }

    #[inline(always)]
    fn short_name(&self, row: usize) -> Option<ShortName> {
        ShortName::within(self.text.as_bytes(), (self.span_of)(row))
    }
}
