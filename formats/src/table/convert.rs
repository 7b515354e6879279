//! Cells to numbers, a column at a time, so that each loop does one kind of work.

use super::block::Block;
use super::categories::Categories;
use super::missing::Markers;
use super::number::{NumberFormat, Written, either_mark, is_scale};
use super::rows::{Cell, Cells};
use super::{Kind, Labels, date};
use std::collections::BTreeSet;
use std::sync::RwLock;

/// How one column's cells are converted.
pub(super) enum Parser {
    Number(NumberFormat),
    /// The order is unknown if the first rows did not show it.
    Date {
        day_first: Option<bool>,
    },
    Category,
    Text,
}

/// A cell that cannot be converted: its row among those that were given, and the cause.
pub(super) type Misfit = (usize, String);

/// A column that is wanted.
pub(super) struct Column<'a> {
    pub name: &'a str,
    /// Its position in the file.
    pub position: usize,
    pub parser: Parser,
    /// Whether a cell that may be a code is an error: `007` among numbers, and `NA` among categories.
    pub refuses_codes: bool,
    pub categories: &'a RwLock<Categories>,
    pub markers: &'a Markers,
    /// Some of the words in its first rows.
    pub first_words: &'a BTreeSet<String>,
}

/// Converts the rows of one file.
pub(super) struct Converter<'a> {
    pub columns: Vec<Column<'a>>,
}

impl Converter<'_> {
    pub fn block(&self) -> Block {
        Block::new(self.columns.len())
    }

    /// How many rows to convert at a time, for them to stay in the cache from one column to the next.
    pub fn batch_rows(width: usize) -> usize {
        (4096 / width.max(1)).max(8)
    }

    pub fn has_numbers(&self) -> bool {
        self.columns.iter().any(|column| matches!(column.parser, Parser::Number(_)))
    }

    /// Whether a row is like one of this table: it converts, and has a number if the table has any.
    pub fn accepts<C: Cells>(&self, cells_at: impl Fn(usize) -> C) -> bool {
        let mut block = self.block();
        let is_number =
            |(column, cell): (&Column, &f64)| matches!(column.parser, Parser::Number(_)) && !cell.is_nan();
        self.push(&mut block, 1, cells_at).is_ok()
            && self.columns.iter().zip(&block.cells).any(is_number) == self.has_numbers()
    }

    /// Whether one of a row's categories is known from the first rows.
    pub fn recognises<C: Cells>(&self, cells_at: impl Fn(usize) -> C) -> bool {
        let mut categories = self.columns.iter().filter(|column| matches!(column.parser, Parser::Category));
        categories.any(|column| column.first_words.contains(cells_at(column.position).cell(0).text().trim()))
    }

    /// Adds rows, whose columns `cells_at` gives by their position in the file. Of several misfits it
    /// reports the first in reading order.
    pub fn push<C: Cells>(
        &self,
        block: &mut Block,
        mut rows: usize,
        cells_at: impl Fn(usize) -> C,
    ) -> Result<(), Misfit> {
        let (start, width, mut first) = (block.cells.len(), self.columns.len(), None);
        block.cells.resize(start + rows * width, 0.0);
        block.rows += rows;
        for (index, (column, strings)) in self.columns.iter().zip(&mut block.strings).enumerate() {
            let out = block.cells[start..].iter_mut().skip(index).step_by(width).take(rows);
            if let Err(misfit) = column.convert(&cells_at(column.position), out, strings) {
                rows = first.insert(misfit).0;
            }
        }
        first.map_or(Ok(()), Err)
    }
}

impl Column<'_> {
    /// Writes a number for each cell, and adds texts and new categories to `strings`.
    pub fn convert<'a>(
        &self,
        cells: &impl Cells,
        out: impl Iterator<Item = &'a mut f64>,
        strings: &mut Labels,
    ) -> Result<(), Misfit> {
        // While names are being added, all count as new, which gives the same numbers in the end.
        let known =
            matches!(self.parser, Parser::Category).then(|| self.categories.try_read().ok()).flatten();
        let in_full = |row| self.convert_cell(&cells.cell(row), known.as_deref(), strings);
        match (&self.parser, &known) {
            (Parser::Number(format), _) if !is_scale(&format.unit) && !self.markers.have_digits() => {
                let mark = format.plain_mark();
                self.fill(out, |row| cells.plain_number(row, mark), in_full)
            }
            (_, Some(known)) => self.fill(out, |row| known.find_short(cells.short_name(row)?), in_full),
            _ => self.fill(out, |_| None, in_full),
        }
    }

    #[inline(never)]
    fn fill<'a>(
        &self,
        out: impl Iterator<Item = &'a mut f64>,
        shortcut: impl Fn(usize) -> Option<f64>,
        mut in_full: impl FnMut(usize) -> Result<f64, String>,
    ) -> Result<(), Misfit> {
        for (row, out) in out.enumerate() {
            *out = match shortcut(row) {
                Some(value) => value,
                None => in_full(row).map_err(|cause| (row, format!("column `{}`: {cause}", self.name)))?,
            };
        }
        Ok(())
    }

    #[inline(never)]
    fn convert_cell(
        &self,
        cell: &Cell,
        known: Option<&Categories>,
        strings: &mut Labels,
    ) -> Result<f64, String> {
        match (cell, &self.parser) {
            (Cell::Number(value), Parser::Number(_)) if value.is_finite() => Ok(self.unless_marker(*value)),
            (Cell::Date(value), Parser::Date { .. }) => Ok(*value),
            (Cell::List(items), Parser::Text) => Ok(strings.push(items) as f64),
            (Cell::List(_), _) => {
                Err("it holds lists, which only a \"multi_label\" target can; `drop` the column".into())
            }
            (Cell::Unsupported(what), _) if *what == Cell::EMBEDDED_FILES => Err(format!(
                "it holds {what}, which cannot be read; save images in a folder for each class, or beside \
                 a table that names their files"
            )),
            (Cell::Unsupported(what), _) => {
                Err(format!("it holds {what}, which cannot be read; `drop` the column"))
            }
            _ => self.convert_text(&cell.text(), known, strings),
        }
    }

    fn convert_text(
        &self,
        text: &str,
        known: Option<&Categories>,
        strings: &mut Labels,
    ) -> Result<f64, String> {
        let tidy = matches!(text.as_bytes(), [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~']);
        let text = if tidy { text } else { text.trim() };
        let missing = |kind| self.markers.contain(text, kind);
        let value = match &self.parser {
            _ if text.is_empty() => return Ok(f64::NAN),
            Parser::Number(_) if self.markers.are_given() && missing(Kind::Number) => None,
            Parser::Number(format) if format.is_doubtful(text) => return Err(either_mark(text)),
            Parser::Number(_)
                if self.refuses_codes && Written::split(text).is_some_and(|cell| cell.is_zero_padded()) =>
            {
                return Err(format!(
                    "`{text}` may be a code or a number; make the column a \"category\" or a \"number\" in `types`"
                ));
            }
            Parser::Number(format) => format.parse(text).map(|value| self.unless_marker(value)),
            Parser::Date { day_first: None } if date::needs_order(text) => {
                return Err(date::either_order(text));
            }
            Parser::Date { day_first } => {
                let moment = date::parse(text, day_first.unwrap_or(false));
                moment.and_then(|moment| date::either_century(text, moment)).map_or(Ok(moment), Err)?
            }
            Parser::Category if self.refuses_codes && text == "NA" => return Err(self.either_na()),
            Parser::Category if missing(Kind::Category) => Some(f64::NAN),
            Parser::Category => known.and_then(|known| known.find(text)).or_else(|| {
                strings.push(text);
                Some(-1.0)
            }),
            Parser::Text => Some(strings.push(text) as f64),
        };
        value.or_else(|| missing(Kind::Number).then_some(f64::NAN)).ok_or_else(|| self.misfit(text))
    }

    fn unless_marker(&self, value: f64) -> f64 {
        if self.markers.numbers.contains(&value) { f64::NAN } else { value }
    }

    #[cold]
    fn either_na(&self) -> String {
        let name = self.name;
        format!(
            "`NA` may be a code like the other cells, or no value; set `missing` to {{{name:?}: []}} to keep \
             it, or to {{{name:?}: [\"NA\"]}}"
        )
    }

    #[cold]
    fn misfit(&self, cell: &str) -> String {
        let shown: String = cell
            .chars()
            .take(40)
            .flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] })
            .collect();
        let what = match &self.parser {
            Parser::Number(format) => match format.unit.as_str() {
                "" if Written::split(cell).is_some_and(|cell| cell.unit.contains(|c| !"+-.".contains(c))) => {
                    "a bare number, which the column holds (see `units`)".into()
                }
                "" => "a number like the column's other cells".into(),
                "%" => "a percentage, which the column holds (see `units`)".into(),
                unit => format!("a number in `{unit}`, the column's unit (see `units`)"),
            },
            _ => "a date like the column's other cells, or like 2024-03-25 13:30".to_owned(),
        };
        format!(
            "`{shown}` is not {what}; correct it, list it in `missing`, or make the column a \"category\" in `types`"
        )
    }
}
