//! The values of a Parquet column, as cells.

use crate::table::rows::Cell;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

/// What a stored whole number stands for.
#[derive(Clone, Copy)]
enum Whole {
    Itself,
    Days,
    Nanoseconds,
    /// So many make a second.
    Ticks(f64),
    /// So many make one.
    Parts(f64),
}

impl Whole {
    fn of(column: &ColumnDescriptor) -> Self {
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(timestamp)), _) if timestamp.unit == TimeUnit::NANOS => {
                Self::Nanoseconds
            }
            (_, ConvertedType::TIMESTAMP_MICROS) => Self::Ticks(1e6),
            (_, ConvertedType::TIMESTAMP_MILLIS) => Self::Ticks(1e3),
            (_, ConvertedType::DATE) => Self::Days,
            (_, ConvertedType::DECIMAL) => {
                Self::Parts((0..column.type_scale().min(76)).fold(1.0, |power, _| power * 10.0))
            }
            _ => Self::Itself,
        }
    }

    #[inline]
    fn cell(self, value: i128) -> Cell<'static> {
        let number = || i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64);
        match self {
            // As text, an ID keeps the digits that an `f64` would lose.
            Self::Itself if value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS => {
                Cell::Raw(value.to_string().into())
            }
            Self::Itself => Cell::Number(value as i64 as f64),
            Self::Days => Cell::Date(number() * 86_400.0),
            Self::Nanoseconds => Cell::Date((value as i64 / 1000) as f64 / 1e6),
            Self::Ticks(per_second) => Cell::Date(number() / per_second),
            Self::Parts(per_one) => Cell::Number(number() / per_one),
        }
    }
}

fn float(value: f64) -> Cell<'static> {
    if value.is_nan() { Cell::MISSING } else { Cell::Number(value) }
}

fn from_bytes<'a>(bytes: &'a [u8], whole: Whole, is_half: bool) -> Cell<'a> {
    match (whole, bytes) {
        (Whole::Parts(_), _) => {
            let negative = bytes.first().is_some_and(|first| first & 0x80 != 0);
            whole.cell(bytes.iter().fold(-i128::from(negative), |value, &byte| value << 8 | i128::from(byte)))
        }
        (_, &[low, high]) if is_half => float(half::f16::from_le_bytes([low, high]).to_f64()),
        _ => str::from_utf8(bytes).map_or(Cell::Unsupported("binary data"), |text| Cell::Raw(text.into())),
    }
}

/// Shows `take` the next `rows` cells of a column.
pub(super) fn with_cells<R>(
    reader: &mut ColumnReader,
    column: &ColumnDescriptor,
    rows: usize,
    take: impl FnOnce(&[Cell]) -> R,
) -> Result<R> {
    let (whole, is_half) =
        (Whole::of(column), matches!(column.logical_type_ref(), Some(LogicalType::Float16)));
    let unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    match reader {
        ColumnReader::BoolColumnReader(reader) => {
            read(reader, rows, take, |&value| Cell::Raw(if value { "true" } else { "false" }.into()))
        }
        ColumnReader::Int32ColumnReader(reader) => read(reader, rows, take, |&value| {
            whole.cell(if unsigned { (value as u32).into() } else { value.into() })
        }),
        ColumnReader::Int64ColumnReader(reader) => read(reader, rows, take, |&value| {
            whole.cell(if unsigned { (value as u64).into() } else { value.into() })
        }),
        ColumnReader::Int96ColumnReader(reader) => {
            read(reader, rows, take, |value| Cell::Date(value.to_micros() as f64 / 1e6))
        }
        ColumnReader::FloatColumnReader(reader) => read(reader, rows, take, |&value| float(value.into())),
        ColumnReader::DoubleColumnReader(reader) => read(reader, rows, take, |&value| float(value)),
        ColumnReader::ByteArrayColumnReader(reader) => {
            read(reader, rows, take, |value| from_bytes(value.data(), whole, is_half))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            read(reader, rows, take, |value| from_bytes(value.data(), whole, is_half))
        }
    }
}

fn read<T: DataType, R>(
    reader: &mut ColumnReaderImpl<T>,
    rows: usize,
    take: impl FnOnce(&[Cell]) -> R,
    cell: impl Fn(&T::T) -> Cell,
) -> Result<R> {
    let (mut levels, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
    if reader.read_records(rows, Some(&mut levels), None, &mut values)?.0 < rows {
        return Err(ParquetError::General("it ends before the other columns".into()));
    }
    let mut cells = values.iter().map(cell);
    let cells: Vec<Cell> = if values.len() == rows {
        cells.collect()
    } else {
        let next = |&level: &i16| if level == 0 { None } else { cells.next() }.unwrap_or(Cell::MISSING);
        levels.iter().map(next).collect()
    };
    Ok(take(&cells))
}
