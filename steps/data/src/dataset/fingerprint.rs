//! Hashes of what rows hold. They do not depend on the dataset that a row is in, and models store them.

use super::Dataset;
use super::schema::{Cells, Column, Lists, Role, Storage};
use crate::Split;
use engine_core::Result;
use engine_random::Key;
use xxhash_rust::xxh3::xxh3_64;

/// People write a shorter text, such as `no comment`, independently of each other.
const DISTINCTIVE_TEXT_BYTES: usize = 20;
/// An array with more numbers than this counts as one value, as an image does.
const SMALL_ARRAY: usize = 1 << 14;
/// No category or whole number counts as rarer than these, as one often fixes others: a shop has one city.
const RAREST_CATEGORY: f64 = 1.0 / 8.0;
const RAREST_WHOLE_NUMBER: f64 = 1.0 / 64.0;

/// Fewer measurements than this may only be a place's coordinates.
const LEAST_MEASUREMENTS: usize = 3;
/// The rows that tell whether a column has fractions.
const SAMPLED_ROWS: usize = 256;

/// Reads some columns of a dataset as hashes.
pub(super) struct Fingerprinter<'a> {
    dataset: &'a Dataset,
    columns: Vec<(Role, Values<'a>)>,
}

enum Values<'a> {
    Numbers(Cells),
    Dates(Cells),
    /// With the hash of each category's name.
    Categories(Cells, Vec<u64>),
    Texts(Cells, &'a Lists),
    Documents(&'a Lists),
    /// With the bytes in a row.
    Block(&'a [u8], usize),
    Floats(&'a [f32], usize),
    Doubles(&'a [f64], usize),
    Tokens(&'a [u32], usize),
}

/// What one of a row's inputs says about whether an identical row is a copy.
#[derive(Clone, Copy)]
pub(super) enum Clue {
    /// It says the more, the smaller the share of rows that have it, down to `rarest`.
    Value { hash: u64, rarest: f64 },
    /// An image or a sentence, which does not repeat by chance.
    Conclusive,
}

impl<'a> Fingerprinter<'a> {
    pub fn new(dataset: &'a Dataset, names: &[String]) -> Result<Self> {
        let read =
            |name: &String| dataset.column(name).map(|column| (column.role, Values::of(dataset, column)));
        Ok(Self { dataset, columns: names.iter().map(read).collect::<Result<_>>()? })
    }

    pub fn dataset(&self) -> &'a Dataset {
        self.dataset
    }

    /// The hash of all of a row's values.
    pub fn content(&self, row: u32) -> u64 {
        self.inputs(row).wrapping_add(self.target(row))
    }

    /// The hash of all but its target.
    pub fn inputs(&self, row: u32) -> u64 {
        self.hash(row, false)
    }

    pub fn target(&self, row: u32) -> u64 {
        self.hash(row, true)
    }

    /// A sum of keyed terms, which unlike a chain the processor works on side by side.
    fn hash(&self, row: u32, of_target: bool) -> u64 {
        let wanted =
            self.columns.iter().zip(0..).filter(|((role, _), _)| (*role == Role::Target) == of_target);
        wanted
            .map(|((_, values), position)| Key::new(self.value(values, row)).bits(position))
            .fold(0, u64::wrapping_add)
    }

    /// A row's clues, in an order that is the same for every row.
    pub fn clues(&self, row: u32) -> impl Iterator<Item = Clue> {
        let inputs = self.columns.iter().filter(|(role, _)| *role == Role::Input);
        inputs.flat_map(move |(_, values)| (0..values.clue_count()).map(move |at| self.clue(values, row, at)))
    }

    /// The running text of a row, if that is what the dataset holds.
    pub fn document(&self, row: u32) -> Option<&'a str> {
        match self.columns.first()? {
            (_, Values::Documents(texts)) => Some(self.dataset.string(texts, row as usize)),
            _ => None,
        }
    }

    #[inline]
    fn value(&self, values: &Values, row: u32) -> u64 {
        let (cell, at) = (|cells: &Cells| self.dataset.cell_reader()(*cells, row), row as usize);
        match values {
            Values::Numbers(cells) | Values::Dates(cells) => number(cell(cells)),
            Values::Categories(cells, names) => {
                names.get(cell(cells) as usize).filter(|_| !cell(cells).is_nan()).copied().unwrap_or(0)
            }
            Values::Texts(cells, texts) => xxh3_64(self.text(cell(cells), texts)),
            Values::Documents(texts) => xxh3_64(self.dataset.list(texts, at)),
            Values::Block(bytes, size) => xxh3_64(&bytes[at * size..][..*size]),
            Values::Floats(floats, size) => xxh3_64(bytemuck::cast_slice(&floats[at * size..][..*size])),
            Values::Doubles(doubles, size) => xxh3_64(bytemuck::cast_slice(&doubles[at * size..][..*size])),
            Values::Tokens(ids, size) => xxh3_64(bytemuck::cast_slice(&ids[at * size..][..*size])),
        }
    }

    fn clue(&self, values: &Values, row: u32, index: usize) -> Clue {
        let (cell, at) = (|cells: &Cells| self.dataset.cell_reader()(*cells, row), row as usize);
        let of_number = |value: f64| Clue::Value {
            hash: number(value),
            rarest: if value.fract().abs() > 0.0 { 0.0 } else { RAREST_WHOLE_NUMBER },
        };
        match values {
            Values::Numbers(cells) => of_number(cell(cells)),
            Values::Floats(floats, size) => of_number(floats[at * size + index].into()),
            Values::Doubles(doubles, size) => of_number(doubles[at * size + index]),
            Values::Tokens(ids, size) => {
                Clue::Value { hash: ids[at * size + index].into(), rarest: RAREST_CATEGORY }
            }
            Values::Dates(_) => Clue::Value { hash: self.value(values, row), rarest: 0.0 },
            Values::Documents(_) => Clue::Conclusive,
            Values::Texts(cells, texts) if self.text(cell(cells), texts).len() >= DISTINCTIVE_TEXT_BYTES => {
                Clue::Conclusive
            }
            Values::Block(bytes, size) if !is_blank(&bytes[at * size..][..*size]) => Clue::Conclusive,
            _ => Clue::Value { hash: self.value(values, row), rarest: RAREST_CATEGORY },
        }
    }

    fn text(&self, cell: f64, texts: &Lists) -> &[u8] {
        if cell.is_nan() { &[] } else { self.dataset.list(texts, cell as usize) }
    }
}

impl<'a> Values<'a> {
    fn of(dataset: &'a Dataset, column: &'a Column) -> Self {
        let (span, size) = column.storage.block().map_or((0..0, 0), |(span, size)| (span.clone(), size));
        let small = (size <= SMALL_ARRAY * size_of::<f32>()).then_some(size / size_of::<f32>());
        match (&column.storage, small) {
            (Storage::Number { cells }, _) => Self::Numbers(*cells),
            (Storage::Date { cells }, _) => Self::Dates(*cells),
            (Storage::Category { cells, names, .. }, _) => Self::Categories(
                *cells,
                dataset.strings(names).map(|name| xxh3_64(name.as_bytes())).collect(),
            ),
            (Storage::Text { cells, texts }, _) => Self::Texts(*cells, texts),
            (Storage::Document { texts, .. }, _) => Self::Documents(texts),
            (Storage::Array { shape, .. }, Some(width)) if shape.len() < 3 => {
                Self::Floats(dataset.slice(&span), width)
            }
            (Storage::Doubles { .. }, _) if size <= SMALL_ARRAY * size_of::<f64>() => {
                Self::Doubles(dataset.slice(&span), size / size_of::<f64>())
            }
            (Storage::Tokens { .. }, Some(length)) => Self::Tokens(dataset.slice(&span), length),
            _ => Self::Block(dataset.slice(&span), size),
        }
    }

    fn clue_count(&self) -> usize {
        match self {
            Self::Floats(_, count) | Self::Doubles(_, count) | Self::Tokens(_, count) => *count,
            _ => 1,
        }
    }
}

/// The columns in which two rows of a split must agree to be the same example: the inputs, the target and the time.
/// A column that only names or numbers the rows is left out, as a copy may have got a new name.
pub(super) fn identifying_columns(split: &Split) -> Vec<String> {
    let dataset = split.dataset();
    let counts = |column: &&Column| match (column.role, &column.storage) {
        _ if dataset.time() == Some(&column.name) => true,
        (Role::Input, Storage::Number { cells }) => !dataset.counts_rows(&column.name, *cells),
        (Role::Input, Storage::Category { cells, names, .. }) => !are_names(split, *cells, names),
        (role, _) => role != Role::Note,
    };
    dataset.columns().iter().filter(counts).map(|column| column.name.clone()).collect()
}

/// Parts of the [`identifying_columns`] that may tell a copy although another column differs, such as a count of
/// likes: each text, each image, and the measurements together. Each part has the target and the time too.
pub(super) fn telling_parts(split: &Split, identifying: &[String]) -> Vec<Vec<String>> {
    let dataset = split.dataset();
    let columns = dataset.columns().iter().filter(|column| identifying.contains(&column.name));
    let (inputs, shared): (Vec<_>, Vec<_>) =
        columns.partition(|column| column.role == Role::Input && dataset.time() != Some(&column.name));
    let has_fractions = |cells: Cells| {
        let rows = split.rows().iter().step_by(split.len().div_ceil(SAMPLED_ROWS).max(1));
        rows.map(|&row| dataset.cell_reader()(cells, row)).any(|value| value.fract().abs() > 0.0)
    };
    let (mut parts, mut measurements) = (Vec::new(), Vec::new());
    for &column in &inputs {
        match column.storage {
            Storage::Text { .. } | Storage::Image { .. } => parts.push(vec![column]),
            Storage::Number { cells } if has_fractions(cells) => measurements.push(column),
            _ => {}
        }
    }
    parts.extend((measurements.len() >= LEAST_MEASUREMENTS).then_some(measurements));
    parts.retain(|part| part.len() < inputs.len() && !dataset.has_independent_rows());
    parts.iter().map(|part| part.iter().chain(&shared).map(|column| column.name.clone()).collect()).collect()
}

/// Whether nearly every row has a category of its own.
fn are_names(split: &Split, cells: Cells, names: &Lists) -> bool {
    let is_most = |count: usize| count * 10 > split.len() * 9;
    is_most(split.dataset().list_count(names))
        && is_most(split.category_counts(cells, names).iter().filter(|&&count| count > 0).count())
}

/// Stretches of about 100 words. Where one ends depends on the words alone, so texts that overlap share theirs.
pub(super) fn passages(text: &str) -> impl Iterator<Item = u64> {
    const LEAST_BYTES: usize = 256;
    let (mut words, mut rest) = (text.split_inclusive([' ', '\n', '。']), text);
    std::iter::from_fn(move || {
        let (mut length, passage) = (0, rest);
        for word in words.by_ref() {
            length += word.len();
            if length >= LEAST_BYTES && xxh3_64(&passage.as_bytes()[length - 32..length]).is_multiple_of(64) {
                break;
            }
        }
        rest = &rest[length..];
        (length > 0).then(|| xxh3_64(&passage.as_bytes()[..length]))
    })
}

/// Every missing value is the same, as are both zeros, and a fraction and what a file of `f32` keeps of it.
fn number(value: f64) -> u64 {
    // Beyond this an `f32` would merge whole numbers.
    let value =
        if value.abs() < f64::from(1 << f32::MANTISSA_DIGITS) { f64::from(value as f32) } else { value };
    if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() }
}

/// Whether one colour or one number fills a block, as in a tile of background.
fn is_blank(bytes: &[u8]) -> bool {
    // A whole number of grey pixels, RGB pixels and floats.
    const PERIOD: usize = 12;
    bytes.get(PERIOD..).is_some_and(|shifted| !shifted.is_empty() && bytes.starts_with(shifted))
}
