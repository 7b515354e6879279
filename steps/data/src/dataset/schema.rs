//! `dataset.json`: where each column lies in `columns.bin`, and each split in `splits.bin`.

use crate::Reading;
use crate::Tokenizer;
use engine_formats::image::MaskStyle;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

pub(super) const SCHEMA_FILE: &str = "dataset.json";
pub(super) const COLUMNS_FILE: &str = "columns.bin";
pub(super) const SPLITS_FILE: &str = "splits.bin";
pub(super) const FORMAT: u32 = 1;

// Columns that the data does not name have fixed names, so that a model of one dataset fits another.
pub(crate) const IMAGE: &str = "image";
pub(crate) const LABEL: &str = "label";
pub(crate) const TEXT: &str = "text";
pub(crate) const FILE: &str = "file";

/// In a stored mask: a pixel that counts in no loss and no metric.
pub(crate) const IGNORED_PIXEL: u8 = u8::MAX;

/// From this size on, the values of an array may owe most of it to an offset, and are stored as `f64`.
pub(crate) const LARGE_OFFSET: f64 = 1000.0;

/// What a model is to learn from a dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// One class for each example.
    Classification,
    /// Any number of labels for each example.
    MultiLabel,
    /// One or more numbers for each example.
    Regression,
    /// One class for each pixel.
    Segmentation,
    /// One token for each position.
    NextToken,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Schema {
    pub format: u32,
    pub rows: usize,
    pub task: Option<Task>,
    /// How the table that it came from was read, for new input in the same form.
    pub reading: Option<Reading>,
    /// The column that splits must follow, so that later ones keep the future out of `train` too.
    pub time: Option<String>,
    /// Whether identical rows are separate examples, and never copies.
    #[serde(default)]
    pub independent_rows: bool,
    /// The rows of each file that was read, in order.
    #[serde(default)]
    pub sources: Vec<Range<usize>>,
    pub columns: Vec<Column>,
    /// Ranges of the row numbers in `splits.bin`.
    pub splits: BTreeMap<String, Range<usize>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    pub role: Role,
    #[serde(flatten)]
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Input,
    Target,
    /// Kept for people, such as an image's file name.
    Note,
}

/// Bytes of `columns.bin`.
pub(crate) type Span = Range<usize>;

/// One `f64` for each row, NaN where there is no value, counted in `f64`s from the start of the file.
///
/// A table's cells lie row by row, so that it can be written as it is read and a row is one cache miss.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Cells {
    pub first: usize,
    pub stride: usize,
}

impl Cells {
    /// The cells that fill a span.
    pub fn in_span(span: &Span) -> Self {
        Self { first: span.start / size_of::<f64>(), stride: 1 }
    }
}

/// Lists of different lengths: their items end to end, and the `u64` index at which each ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lists {
    pub items: Span,
    pub ends: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Storage {
    Number {
        cells: Cells,
    },
    /// Seconds since 1970.
    Date {
        cells: Cells,
    },
    /// Cells index `names`. If those are `declared`, their order is the classes' order.
    Category {
        cells: Cells,
        names: Lists,
        declared: bool,
    },
    /// Cells index `texts`.
    Text {
        cells: Cells,
        texts: Lists,
    },
    /// Bytes, as height x width x channels.
    Image {
        shape: [usize; 3],
        pixels: Span,
    },
    /// A byte for each pixel, which indexes `labels`.
    Mask {
        shape: [usize; 2],
        labels: Vec<String>,
        /// How the files showed those classes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        style: Option<MaskStyle>,
        pixels: Span,
    },
    /// `f32`s that are used as they are. `labels` names them if they say which labels apply.
    Array {
        shape: Vec<usize>,
        labels: Vec<String>,
        values: Span,
    },
    /// Arrays of `f64`: a regression's targets, or inputs that may have a large offset.
    Doubles {
        shape: Vec<usize>,
        values: Span,
    },
    /// `u32` token IDs, the same number in each row.
    Tokens {
        length: usize,
        vocabulary: usize,
        ids: Span,
    },
    /// Each row is a long text with its tokens, which a loader cuts into windows.
    Document {
        context: usize,
        tokenizer: Tokenizer,
        tokenizer_file: Span,
        texts: Lists,
        ids: Lists,
    },
}

impl Storage {
    /// What the column holds, for messages.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Number { .. } => "numbers",
            Self::Date { .. } => "dates",
            Self::Category { .. } => "categories",
            Self::Text { .. } => "text",
            Self::Image { .. } => "images",
            Self::Mask { .. } => "masks",
            Self::Array { .. } | Self::Doubles { .. } => "arrays",
            Self::Tokens { .. } => "token IDs",
            Self::Document { .. } => "documents",
        }
    }

    pub fn cells(&self) -> Option<Cells> {
        match self {
            Self::Number { cells }
            | Self::Date { cells }
            | Self::Category { cells, .. }
            | Self::Text { cells, .. } => Some(*cells),
            _ => None,
        }
    }

    /// The numbers in each row of a column of arrays.
    pub fn array_width(&self) -> Option<usize> {
        match self {
            Self::Array { shape, .. } | Self::Doubles { shape, .. } => Some(shape.iter().product()),
            _ => None,
        }
    }

    /// For a column whose rows all have one size: their bytes, and that size.
    pub fn block(&self) -> Option<(&Span, usize)> {
        let bytes =
            |shape: &[usize], item: usize| shape.iter().fold(item, |bytes, &size| bytes.saturating_mul(size));
        match self {
            Self::Image { shape, pixels } => Some((pixels, bytes(shape, 1))),
            Self::Mask { shape, pixels, .. } => Some((pixels, bytes(shape, 1))),
            Self::Array { shape, values, .. } => Some((values, bytes(shape, size_of::<f32>()))),
            Self::Doubles { shape, values } => Some((values, bytes(shape, size_of::<f64>()))),
            Self::Tokens { length, ids, .. } => Some((ids, bytes(&[*length], size_of::<u32>()))),
            _ => None,
        }
    }

    /// Whether `rows` rows of this column lie within a file of `size` bytes.
    pub(super) fn fits(&self, rows: usize, size: usize) -> bool {
        let inside = |span: &Span| {
            span.start <= span.end && span.end <= size && span.start.is_multiple_of(size_of::<u64>())
        };
        let lists = |lists: &Lists| inside(&lists.items) && inside(&lists.ends);
        let last_cell =
            |cells: Cells| cells.stride.saturating_mul(rows.saturating_sub(1)).saturating_add(cells.first);
        self.cells().is_none_or(|cells| last_cell(cells) < size / size_of::<f64>())
            && self
                .block()
                .is_none_or(|(span, row)| inside(span) && row > 0 && span.len() == row.saturating_mul(rows))
            && match self {
                Self::Category { names: strings, .. } | Self::Text { texts: strings, .. } => lists(strings),
                Self::Document { context, tokenizer_file, texts, ids, .. } => {
                    *context > 0 && inside(tokenizer_file) && lists(texts) && lists(ids)
                }
                _ => true,
            }
    }
}
