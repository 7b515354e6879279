//! Parquet files with flat columns. A nested column is an error only if it is read.

use super::block::Converter;
use super::rows::{Cell, Emit, Rows, Visit};
use crate::{Error, Result, map_in_order};
use ::parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use ::parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use ::parquet::data_type::DataType;
use ::parquet::errors::{ParquetError, Result as ParquetResult};
use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use std::fs::File;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

const BATCH_ROWS: usize = 1024;

pub(super) struct Parquet {
    path: PathBuf,
    names: Vec<String>,
    /// For each top-level field, its column's index and type, unless it is nested.
    leaves: Vec<Option<(usize, ColumnDescPtr)>>,
    group_rows: Vec<usize>,
}

impl Parquet {
    pub fn open(path: &Path) -> Result<Self> {
        let reader = reader(path).map_err(Error::in_file(path))?;
        let schema = reader.metadata().file_metadata().schema_descr();
        let fields = schema.root_schema().get_fields();
        let mut leaves = vec![None; fields.len()];
        for (index, column) in schema.columns().iter().enumerate() {
            let field = schema.get_column_root_idx(index);
            if fields[field].is_primitive() && column.max_rep_level() == 0 {
                leaves[field] = Some((index, column.clone()));
            }
        }
        // pandas stores its row labels under this name; they are the same as a CSV's unnamed first column.
        let names =
            fields.iter().map(|field| field.name().replace("__index_level_0__", "unnamed_index")).collect();
        let group_rows =
            reader.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as usize).collect();
        Ok(Self { path: path.into(), names, leaves, group_rows })
    }

    /// Shows `visit` each row of a row group, with the fields that are `wanted`, until it breaks or fails.
    fn walk(
        &self,
        group: usize,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(u64, &[Cell]) -> std::result::Result<ControlFlow<()>, String>,
    ) -> Result<ControlFlow<()>> {
        // Readers of one open file share its position, so each group opens the file anew.
        let file = reader(&self.path).map_err(Error::in_file(&self.path))?;
        let row_group = file.get_row_group(group).map_err(Error::in_file(&self.path))?;
        let in_column = |field: usize| {
            move |error| Error::new(&self.path, format!("column `{}`: {error}", self.names[field]))
        };
        let mut readers = Vec::new();
        for (field, leaf) in self.leaves.iter().enumerate().filter(|(field, _)| wanted(*field)) {
            if let Some((index, column)) = leaf {
                readers.push((field, column, row_group.get_column_reader(*index).map_err(in_column(field))?));
            }
        }
        let first_row = self.group_rows[..group].iter().sum::<usize>() + 1;
        let width = self.names.len();
        let mut cells = vec![Cell::Unsupported("lists or records"); BATCH_ROWS * width];
        for start in (0..self.group_rows[group]).step_by(BATCH_ROWS) {
            let rows = BATCH_ROWS.min(self.group_rows[group] - start);
            for (field, column, reader) in &mut readers {
                let out = cells[*field..].iter_mut().step_by(width).take(rows);
                read_column(reader, column, out).map_err(in_column(*field))?;
            }
            for (row, cells) in ((first_row + start) as u64..).zip(cells.chunks(width.max(1)).take(rows)) {
                if visit(row, cells).map_err(|cause| self.fault(row, cause))?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn reader(path: &Path) -> ParquetResult<SerializedFileReader<File>> {
    SerializedFileReader::new(File::open(path)?)
}

fn read_column<'a>(
    reader: &mut ColumnReader,
    column: &ColumnDescriptor,
    out: impl ExactSizeIterator<Item = &'a mut Cell<'static>>,
) -> ParquetResult<()> {
    let float = |value: f64| if value.is_nan() { Cell::MISSING } else { Cell::Number(value) };
    let bytes = |bytes: &[u8]| match (column.logical_type_ref(), bytes) {
        _ if column.converted_type() == ConvertedType::DECIMAL => {
            let negative = bytes.first().is_some_and(|first| first & 0x80 != 0);
            whole(
                bytes.iter().fold(-i128::from(negative), |value, &byte| value << 8 | i128::from(byte)),
                column,
            )
        }
        (Some(LogicalType::Float16), &[low, high]) => float(half::f16::from_le_bytes([low, high]).to_f64()),
        _ => str::from_utf8(bytes)
            .map_or(Cell::Unsupported("binary data"), |text| Cell::Raw(text.to_owned().into())),
    };
    let unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    match reader {
        ColumnReader::BoolColumnReader(reader) => {
            read(reader, out, |&value| Cell::Raw(if value { "true" } else { "false" }.into()))
        }
        ColumnReader::Int32ColumnReader(reader) => read(reader, out, |&value| {
            whole(if unsigned { (value as u32).into() } else { value.into() }, column)
        }),
        ColumnReader::Int64ColumnReader(reader) => read(reader, out, |&value| {
            whole(if unsigned { (value as u64).into() } else { value.into() }, column)
        }),
        ColumnReader::Int96ColumnReader(reader) => {
            read(reader, out, |value| Cell::Date(value.to_micros() as f64 / 1e6))
        }
        ColumnReader::FloatColumnReader(reader) => read(reader, out, |&value| float(value.into())),
        ColumnReader::DoubleColumnReader(reader) => read(reader, out, |&value| float(value)),
        ColumnReader::ByteArrayColumnReader(reader) => read(reader, out, |value| bytes(value.data())),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => read(reader, out, |value| bytes(value.data())),
    }
}

/// What a stored whole number stands for.
fn whole(value: i128, column: &ColumnDescriptor) -> Cell<'static> {
    let number = || i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64);
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(timestamp)), _) if timestamp.unit == TimeUnit::NANOS => {
            Cell::Date((value / 1000) as f64 / 1e6)
        }
        (_, ConvertedType::TIMESTAMP_MICROS) => Cell::Date(number() / 1e6),
        (_, ConvertedType::TIMESTAMP_MILLIS) => Cell::Date(number() / 1e3),
        (_, ConvertedType::DATE) => Cell::Date(number() * 86_400.0),
        (_, ConvertedType::DECIMAL) => {
            Cell::Number(number() / (0..column.type_scale().min(76)).fold(1.0, |power, _| power * 10.0))
        }
        // As text, an ID keeps the digits that an `f64` would lose.
        _ if value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS => Cell::Raw(value.to_string().into()),
        _ => Cell::Number(number()),
    }
}

fn read<'a, T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    out: impl ExactSizeIterator<Item = &'a mut Cell<'static>>,
    cell: impl Fn(&T::T) -> Cell<'static>,
) -> ParquetResult<()> {
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (rows, ..) = reader.read_records(out.len(), Some(&mut levels), None, &mut values)?;
    if rows < out.len() {
        return Err(ParquetError::General("it ends before the other columns".into()));
    }
    let mut values = values.iter();
    for (row, out) in out.enumerate() {
        // A column that cannot have nulls has no levels.
        let value = if levels.get(row) == Some(&0) { None } else { values.next() };
        *out = value.map_or(Cell::MISSING, &cell);
    }
    Ok(())
}

impl Rows for Parquet {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn describe(&self) -> String {
        "Parquet".into()
    }

    fn fault(&self, row: u64, cause: String) -> Error {
        Error::new(&self.path, format!("row {row}: {cause}"))
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        for group in 0..self.group_rows.len() {
            if self.walk(group, |_| true, |row, cells| Ok(visit(row, cells)))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn read(&self, converter: &Converter, emit: &mut Emit) -> Result<()> {
        let convert = |group| {
            let mut block = converter.block();
            let push = |_, cells: &[Cell]| converter.push(&mut block, cells).map(ControlFlow::Continue);
            self.walk(group, |field| converter.reads(field), push).map(|_| block)
        };
        map_in_order(0..self.group_rows.len(), 1, convert, |block| emit(block?))
    }
}
