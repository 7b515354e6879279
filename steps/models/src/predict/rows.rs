//! Rows of predictions as CSV or JSON Lines.

use engine_formats::spreadsheet::csv_cell;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How predictions are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// A header, and a line for each example.
    #[default]
    Csv,
    /// An object on a line for each example.
    Jsonl,
}

impl Format {
    /// The usual extension of its files.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Jsonl => "jsonl",
        }
    }
}

/// Takes cell after cell, and ends a row whenever it has one for each column.
pub(super) struct Rows<'a> {
    format: Format,
    columns: &'a [String],
    /// How many it has been given.
    pub cells: usize,
    pub bytes: Vec<u8>,
}

impl<'a> Rows<'a> {
    pub fn new(format: Format, columns: &'a [String]) -> Self {
        Self { format, columns, cells: 0, bytes: Vec::new() }
    }

    /// What comes before the first row.
    pub fn header(mut self) -> Vec<u8> {
        if self.format == Format::Csv {
            self.columns.iter().for_each(|name| self.text(name));
        }
        self.bytes
    }

    /// A finite number, in the fewest digits that tell it from every other.
    pub fn number(&mut self, value: f32) {
        self.cell(|bytes| json(bytes, &value));
    }

    /// The same for an `f64`.
    pub fn exact_number(&mut self, value: f64) {
        self.cell(|bytes| json(bytes, &value));
    }

    pub fn text(&mut self, text: &str) {
        match self.format {
            Format::Jsonl => self.cell(|bytes| json(bytes, text)),
            Format::Csv => self.cell(|bytes| bytes.extend(csv_cell(text).bytes())),
        }
    }

    pub fn list(&mut self, items: &[&str]) {
        match self.format {
            Format::Jsonl => self.cell(|bytes| json(bytes, items)),
            Format::Csv => self.text(&items.join(";")),
        }
    }

    fn cell(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let (is_object, column) = (self.format == Format::Jsonl, self.cells % self.columns.len());
        if is_object {
            self.bytes.extend((column == 0).then_some(b'{'));
            json(&mut self.bytes, &self.columns[column]);
            self.bytes.push(b':');
        }
        write(&mut self.bytes);
        self.cells += 1;
        self.bytes.extend_from_slice(match (self.cells % self.columns.len(), is_object) {
            (0, true) => b"}\n",
            (0, false) => b"\n",
            _ => b",",
        });
    }
}

fn json(bytes: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(bytes, value).expect("memory can be written");
}
