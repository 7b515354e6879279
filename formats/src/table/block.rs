//! Cells to numbers. Each thread fills a block of its own, and blocks are merged in file order.

use super::number::NumberFormat;
use super::rows::{Cell, Row};
use super::{Kind, Options, date};
use crate::compose_accents;
use indexmap::IndexSet;
use std::borrow::Cow;

/// Whether a trimmed cell means "no value" in a column of this kind.
pub(super) fn is_missing(cell: &str, kind: Kind, options: &Options) -> bool {
    if cell.is_empty() || kind == Kind::Text {
        return cell.is_empty();
    }
    match &options.missing {
        Some(markers) => markers.iter().any(|marker| marker == cell),
        None => match cell {
            "NA" | "N/A" | "n/a" | "#N/A" | "<NA>" | "NaN" | "nan" | "null" | "NULL" | "Null" | "?"
            | "\\N" => true,
            // These are often real categories.
            "None" | "none" | "na" | "NaT" | "-" | "." => kind != Kind::Category,
            _ => false,
        },
    }
}

/// How one column's cells are converted.
pub(super) enum Parser {
    Number(NumberFormat),
    Date { day_first: bool },
    Category,
    Text,
}

/// Strings stored end to end.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    text: String,
    ends: Vec<usize>,
}

impl Labels {
    /// The string that a cell stands for, or `None` if it has no value.
    pub fn get(&self, cell: f64) -> Option<&str> {
        (!cell.is_nan()).then(|| self.at(cell as usize))
    }

    /// The strings, in the order in which the file first has them.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.ends.len()).map(|index| self.at(index))
    }

    fn at(&self, index: usize) -> &str {
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    fn push(&mut self, label: &str) -> usize {
        self.text.push_str(label);
        self.ends.push(self.text.len());
        self.ends.len() - 1
    }
}

/// The strings of one column. The order of the set is that of insertion, so hashing decides nothing.
#[derive(Default)]
struct Dictionary {
    categories: IndexSet<Box<str>, foldhash::fast::RandomState>,
    texts: Labels,
}

impl Dictionary {
    fn category(&mut self, name: &str) -> usize {
        self.categories.get_index_of(name).unwrap_or_else(|| self.categories.insert_full(name.into()).0)
    }
}

/// Converted rows, whose strings are numbered within the block.
pub(super) struct Block {
    cells: Vec<f64>,
    dictionaries: Vec<Dictionary>,
    rows: usize,
}

impl Block {
    pub fn rows(&self) -> usize {
        self.rows
    }
}

/// Converts the rows of one file.
pub(super) struct Converter<'a> {
    /// Each wanted column's name, its position in the file and its parser.
    columns: Vec<(&'a str, usize, Parser)>,
    options: &'a Options,
}

impl<'a> Converter<'a> {
    pub fn new(columns: Vec<(&'a str, usize, Parser)>, options: &'a Options) -> Self {
        Self { columns, options }
    }

    pub fn block(&self) -> Block {
        Block {
            cells: Vec::new(),
            dictionaries: self.columns.iter().map(|_| Dictionary::default()).collect(),
            rows: 0,
        }
    }

    /// Whether `row` is like a row of this table: it converts, and has a number if the table has any.
    pub fn accepts(&self, row: &impl Row) -> bool {
        let mut block = self.block();
        let is_number =
            |(column, cell): (&(_, _, Parser), &f64)| matches!(column.2, Parser::Number(_)) && !cell.is_nan();
        self.push(&mut block, row).is_ok()
            && self.columns.iter().zip(&block.cells).any(is_number) == self.has_numbers()
    }

    pub fn reads(&self, position: usize) -> bool {
        self.columns.iter().any(|column| column.1 == position)
    }

    pub fn has_numbers(&self) -> bool {
        self.columns.iter().any(|(_, _, parser)| matches!(parser, Parser::Number(_)))
    }

    pub fn push(&self, block: &mut Block, row: &(impl Row + ?Sized)) -> Result<(), String> {
        for ((name, position, parser), dictionary) in self.columns.iter().zip(&mut block.dictionaries) {
            let plain = match parser {
                // A marker of the user's may itself be a number, such as -999.
                Parser::Number(format) if self.options.missing.is_none() && format.unit.is_empty() => {
                    row.plain_number(*position, format.decimal as u8)
                }
                _ => None,
            };
            block.cells.push(match plain {
                Some(value) => value,
                None => self
                    .convert(&row.cell(*position), parser, dictionary)
                    .map_err(|cause| format!("column `{name}`: {cause}"))?,
            });
        }
        block.rows += 1;
        Ok(())
    }

    #[inline]
    fn convert(&self, cell: &Cell, parser: &Parser, dictionary: &mut Dictionary) -> Result<f64, String> {
        match (cell, parser) {
            (Cell::Raw(text), _) => self.convert_text(text, parser, dictionary),
            (Cell::Number(value), Parser::Number(_)) if value.is_finite() => {
                Ok(if is_missing(&cell.text(), Kind::Number, self.options) { f64::NAN } else { *value })
            }
            (Cell::Date(value), Parser::Date { .. }) => Ok(*value),
            (Cell::List(items), Parser::Text) => Ok(dictionary.texts.push(items) as f64),
            (Cell::List(_), _) => {
                Err("it holds lists, which only a \"multi_label\" target can; `drop` the column".into())
            }
            (Cell::Unsupported(what), _) => {
                Err(format!("it holds {what}, which cannot be read; `drop` the column"))
            }
            _ => self.convert_text(&cell.text(), parser, dictionary),
        }
    }

    fn convert_text(&self, text: &str, parser: &Parser, dictionary: &mut Dictionary) -> Result<f64, String> {
        let tidy = matches!(text.as_bytes(), [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~']);
        let text = if tidy { text } else { text.trim() };
        let missing = |kind| is_missing(text, kind, self.options);
        let (value, what) = match parser {
            Parser::Number(_) if self.options.missing.is_some() && missing(Kind::Number) => {
                return Ok(f64::NAN);
            }
            Parser::Number(format) if format.unit == "%" => (format.parse_percentage(text), "percentage"),
            Parser::Number(format) => (format.parse(text), "number"),
            Parser::Date { day_first } => (date::parse(text, *day_first), "date"),
            Parser::Category if missing(Kind::Category) => return Ok(f64::NAN),
            Parser::Category => return Ok(dictionary.category(text) as f64),
            Parser::Text if missing(Kind::Text) => return Ok(f64::NAN),
            Parser::Text => return Ok(dictionary.texts.push(text) as f64),
        };
        value.or_else(|| missing(Kind::Number).then_some(f64::NAN)).ok_or_else(|| misfit(text, what))
    }
}

#[cold]
fn misfit(cell: &str, what: &str) -> String {
    let shown: String = cell
        .chars()
        .take(40)
        .flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] })
        .collect();
    format!(
        "`{shown}` is not a {what} like the column's other cells; correct it, list it in `missing`, \
         or make the column a \"category\" in `types`"
    )
}

/// Joins the blocks' dictionaries into one for each column.
pub(super) struct Merger {
    columns: Vec<(Kind, Dictionary)>,
}

impl Merger {
    pub fn new(kinds: impl Iterator<Item = Kind>) -> Self {
        Self { columns: kinds.map(|kind| (kind, Dictionary::default())).collect() }
    }

    pub fn merge(&mut self, mut block: Block) -> Vec<f64> {
        let width = self.columns.len();
        for (column, ((kind, all), local)) in self.columns.iter_mut().zip(&block.dictionaries).enumerate() {
            let indices: Vec<usize> = match kind {
                Kind::Category => {
                    local.categories.iter().map(|name| all.category(&canonical(name))).collect()
                }
                Kind::Text => local.texts.iter().map(|text| all.texts.push(text)).collect(),
                Kind::Number | Kind::Date => continue,
            };
            for cell in block.cells.iter_mut().skip(column).step_by(width).filter(|cell| !cell.is_nan()) {
                *cell = indices[*cell as usize] as f64;
            }
        }
        block.cells
    }

    /// The string that a merged cell stands for, if any.
    pub fn label(&self, column: usize, cell: f64) -> Option<&str> {
        match &self.columns[column] {
            (Kind::Category, all) if !cell.is_nan() => Some(&all.categories[cell as usize]),
            (Kind::Text, all) => all.texts.get(cell),
            _ => None,
        }
    }

    pub fn finish(self) -> Vec<Labels> {
        let labels = self.columns.into_iter().map(|(_, Dictionary { categories, mut texts })| {
            for name in &categories {
                texts.push(name);
            }
            texts
        });
        labels.collect()
    }
}

/// One spelling for a category: accents composed, spaces plain, and `1.0`, as pandas writes 1 beside gaps, as `1`.
fn canonical(name: &str) -> Cow<'_, str> {
    match name.strip_suffix(".0") {
        Some(whole) if whole.parse::<i64>().is_ok() => whole.into(),
        _ if name.contains('\u{a0}') => compose_accents(name).replace('\u{a0}', " ").into(),
        _ => compose_accents(name),
    }
}
