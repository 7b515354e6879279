//! A shortcut for text as programs write it, whose cells can all be found from bit masks of 64 bytes.
//!
//! It declines whatever needs judgement, and [`Records`](super::records::Records) then reads the same text.

use super::records::Dialect;
use super::separators::{WINDOW, matches, window};
use memchr::{memchr, memchr_iter};
use std::ops::Range;

/// Whole lines with the same number of cells, the same line end, and quotes only around whole cells.
pub(super) struct Grid<'a> {
    text: &'a str,
    /// The byte at which each cell starts, and last the length of the text.
    starts: Vec<u32>,
    pub rows: usize,
    cells_in_row: usize,
    has_returns: bool,
    has_quotes: bool,
}

impl<'a> Grid<'a> {
    /// The rows of a table of `width` columns, unless one is blank, a comment, or of another width.
    pub fn of(text: &'a str, dialect: &Dialect, width: usize) -> Option<Self> {
        let bytes = text.as_bytes();
        if dialect.delimiter == b' ' || !text.ends_with('\n') || u32::try_from(text.len()).is_err() {
            return None;
        }
        let has_quotes = dialect.quotes && memchr(b'"', bytes).is_some();
        let starts = cell_starts(bytes, dialect.delimiter, has_quotes)?;
        let [rows, returns] = [b'\n', b'\r'].map(|byte| memchr_iter(byte, bytes).count());
        let cells_in_row = (starts.len() - 1) / rows;
        if cells_in_row < width.max(1) || rows * cells_in_row != starts.len() - 1 || returns % rows != 0 {
            return None;
        }
        let grid = Self { text, starts, rows, cells_in_row, has_returns: returns > 0, has_quotes };
        let is_regular = |row| {
            let line = &bytes[grid.row_start(row)..grid.row_start(row + 1)];
            line.ends_with(b"\n") && line.ends_with(b"\r\n") == grid.has_returns
        };
        let is_data = |row| {
            let is_blank = |position| text[grid.column(position, row)(0)].trim_start().is_empty();
            !(0..width).all(is_blank)
                && (width..cells_in_row).all(is_blank)
                && dialect.comment.as_ref().is_none_or(|mark| !text[grid.row_start(row)..].starts_with(mark))
        };
        (returns <= rows && (0..rows).all(is_regular) && (0..rows).all(is_data)).then_some(grid)
    }

    pub fn row_start(&self, row: usize) -> usize {
        self.starts[row * self.cells_in_row] as usize
    }

    /// The bytes of a column's cells, inside any quotes, by their row counted from `first_row`.
    #[inline]
    pub fn column(&self, position: usize, first_row: usize) -> impl Fn(usize) -> Range<usize> {
        let (bytes, step, has_quotes) = (self.text.as_bytes(), self.cells_in_row, self.has_quotes);
        let starts = &self.starts[first_row * step + position..];
        let separator = 1 + usize::from(self.has_returns && position + 1 == step);
        #[inline(always)]
        move |row| {
            let (mut start, end) = (starts[row * step] as usize, starts[row * step + 1] as usize - separator);
            if bytes[start] <= b'"' {
                if has_quotes && bytes[start] == b'"' {
                    return start + 1..end - 1;
                }
                while bytes[start] == b' ' {
                    start += 1;
                }
            }
            start..end
        }
    }
}

fn cell_starts(bytes: &[u8], delimiter: u8, has_quotes: bool) -> Option<Vec<u32>> {
    let mut starts = Vec::with_capacity(bytes.len() / 4);
    starts.push(0);
    let mut quoting = Quoting { inside: 0, may_open: 1, has_closed: 0 };
    for base in (0..bytes.len()).step_by(WINDOW) {
        let window = window(&bytes[base..], 0);
        let mut separators =
            matches(&window, [delimiter, b'\n']) & u64::MAX >> (base + WINDOW).saturating_sub(bytes.len());
        if has_quotes {
            separators = quoting.outside(&window, separators)?;
        }
        starts.extend((0..separators.count_ones()).map(|_| {
            let place = separators.trailing_zeros();
            separators &= separators.wrapping_sub(1);
            base as u32 + place + 1
        }));
    }
    Some(starts)
}

/// What one window of bytes passes on to the next.
struct Quoting {
    /// All ones if it ended inside quotes.
    inside: u64,
    /// One if its last byte lets a quote open.
    may_open: u64,
    /// One if its last byte is a closing quote.
    has_closed: u64,
}

impl Quoting {
    /// The separators outside quotes, unless a quote holds a line end or does not enclose its whole cell.
    ///
    /// A doubled quote counts as closing and opening again.
    #[inline]
    fn outside(&mut self, window: &[u8; WINDOW], separators: u64) -> Option<u64> {
        let quotes = matches(window, [b'"']);
        let parity = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |parity, shift| parity ^ parity << shift);
        let (inside, line_ends) = (parity ^ self.inside, matches(window, [b'\n', b'\r']));
        let (opening, closing, separators) = (quotes & inside, quotes & !inside, separators & !inside);
        let may_open = (separators | closing) << 1 | self.may_open;
        let after_closing = closing << 1 | self.has_closed;
        let faults =
            opening & !may_open | after_closing & !(separators | line_ends | opening) | line_ends & inside;
        *self = Self {
            inside: (inside >> 63).wrapping_neg(),
            may_open: (separators | closing) >> 63,
            has_closed: closing >> 63,
        };
        (faults == 0).then_some(separators)
    }
}

#[cfg(test)]
mod tests {
    use super::super::cells::unescaped;
    use super::super::records::{Found, Records};
    use super::*;
    use engine_random::Key;

    #[test]
    fn it_finds_the_cells_that_records_do_or_declines() {
        let cells = ["1.5", "", "été", " b ", "\"q,\"", "\"\"", "\"a\"\"b\"", "a longer cell of text", "#"];
        let (flaws, mut accepted) = (["\"", "\n", "\r", ",", " ", "\"\""], 0);
        for key in (0..20_000).map(Key::new) {
            let mut draws = 0..;
            let mut below = |bound: usize| key.below(draws.next().unwrap(), bound as u64) as usize;
            let (width, end) = (1 + below(4), ["\n", "\r\n", ",\n"][below(3)]);
            let mut text = String::new();
            for _ in 0..=below(8) {
                text += &(Vec::from_iter((0..width).map(|_| cells[below(cells.len())])).join(",") + end);
            }
            for _ in 0..below(3) {
                text.insert_str(text.floor_char_boundary(below(text.len())), flaws[below(flaws.len())]);
            }
            let dialect = Dialect { delimiter: b',', quotes: below(8) > 0, comment: Some("#".into()) };
            let Some(grid) = Grid::of(&text, &dialect, width) else { continue };
            let mut records = Records::new(&text, 0, &dialect);
            for row in 0..grid.rows {
                assert!(records.advance() == Found::Record && records.fits(width), "{text:?}");
                for position in 0..width {
                    assert_eq!(
                        unescaped(&text, grid.column(position, 0)(row)),
                        records.cell(position),
                        "{text:?}"
                    );
                }
            }
            assert_eq!(records.advance(), Found::End, "{text:?}");
            accepted += 1;
        }
        assert!(accepted > 3000, "{accepted}");
    }
}
