//! A column chunk of strings whose pages hold only codes. Each string is converted once, and not once for each row.

use bytes::Bytes;
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int32Type;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescriptor, Type};

use super::values;
use crate::table::Labels;
use crate::table::convert::{Column, Misfit, Parser};
use crate::table::rows::Cell;

/// Stands for a number that is not known yet. The converter gives it for a new category too.
const UNKNOWN: f64 = -1.0;

pub(super) struct Coded {
    reader: ColumnReaderImpl<Int32Type>,
    /// The cell of each code, and last that of a row without one.
    cells: Vec<Cell<'static>>,
    /// What each of them was converted to.
    numbers: Vec<f64>,
}

fn has_codes(encoding: Encoding) -> bool {
    matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
}

fn damaged() -> ParquetError {
    ParquetError::General("its dictionary is damaged".into())
}

impl Coded {
    /// A writer whose dictionary gets full goes on in plain pages, and says so in the metadata.
    pub fn suits(chunk: &ColumnChunkMetaData) -> bool {
        let encodings = chunk.page_encoding_stats_mask().unwrap_or(chunk.encodings_mask());
        #[expect(deprecated, reason = "old files have it")]
        let mut of_values =
            encodings.encodings().filter(|it| !matches!(it, Encoding::RLE | Encoding::BIT_PACKED));
        chunk.column_type() == PhysicalType::BYTE_ARRAY
            && of_values.next().is_some_and(has_codes)
            && of_values.all(has_codes)
    }

    /// The library gives no codes, so it gets a dictionary in which each code stands for itself. `None` if the
    /// pages have no dictionary.
    pub fn open(column: &ColumnDescriptor, mut pages: Box<dyn PageReader>) -> Result<Option<Self>> {
        let Some(Page::DictionaryPage { buf, num_values, encoding, .. }) = pages.get_next_page()? else {
            return Ok(None);
        };
        let (mut rest, mut cells, cell) = (&buf[..], Vec::new(), values::of_bytes(column));
        for _ in 0..num_values {
            let (len, after) = rest.split_first_chunk().ok_or_else(damaged)?;
            let bytes;
            (bytes, rest) = after.split_at_checked(u32::from_le_bytes(*len) as usize).ok_or_else(damaged)?;
            cells.push(cell(bytes).owned());
        }
        cells.push(Cell::MISSING);
        let buf = Bytes::from_iter((0..num_values).flat_map(u32::to_le_bytes));
        let first = Some(Page::DictionaryPage { buf, num_values, encoding, is_sorted: false });
        let whole = Type::primitive_type_builder(column.name(), PhysicalType::INT32).build()?;
        let column = ColumnDescriptor::new(whole.into(), column.max_def_level(), 0, column.path().clone());
        let reader = ColumnReaderImpl::new(column.into(), Box::new(CodePages { first, pages }));
        Ok(Some(Self { reader, numbers: vec![UNKNOWN; cells.len()], cells }))
    }

    /// As [`Column::convert`], for the next rows.
    pub fn convert(
        &mut self,
        column: &Column,
        out: &mut [f64],
        strings: &mut Labels,
    ) -> Result<std::result::Result<(), Misfit>> {
        let codes = values::Decoded::read(&mut self.reader, out.len())?
            .map(self.cells.len() - 1, |&code| code as usize);
        out.iter_mut().zip(&codes).for_each(|(out, &code)| *out = self.numbers[code]);
        let rows = Vec::from_iter((0..out.len()).filter(|&row| out[row] == UNKNOWN));
        let (cells, mut found) = (
            Vec::from_iter(rows.iter().map(|&row| self.cells[codes[row]].borrowed())),
            vec![0.0; rows.len()],
        );
        if let Err((at, cause)) = column.convert(&&cells[..], found.iter_mut(), strings) {
            return Ok(Err((rows[at], cause)));
        }
        for (row, number) in rows.into_iter().zip(found) {
            out[row] = number;
            // Each row has a text of its own.
            if !matches!(column.parser, Parser::Text) {
                self.numbers[codes[row]] = number;
            }
        }
        Ok(Ok(()))
    }
}

/// The pages of codes, after another dictionary.
struct CodePages {
    first: Option<Page>,
    pages: Box<dyn PageReader>,
}

impl PageReader for CodePages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.first.is_some() {
            return Ok(self.first.take());
        }
        match self.pages.get_next_page()? {
            Some(page) if !page.is_data_page() || !has_codes(page.encoding()) => Err(damaged()),
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for CodePages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
