//! The values of a Parquet column, as cells.

use crate::table::categories::ShortName;
use crate::table::rows::{Cell, Cells};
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
            Self::Itself if !is_exact(value) => Cell::Raw(value.to_string().into()),
            Self::Itself => Cell::Number(value as i64 as f64),
            Self::Days => Cell::Date(number() * 86_400.0),
            Self::Nanoseconds => Cell::Date((value as i64 / 1000) as f64 / 1e6),
            Self::Ticks(per_second) => Cell::Date(number() / per_second),
            Self::Parts(per_one) => Cell::Number(number() / per_one),
        }
    }
}

/// Whether an `f64` holds it.
fn is_exact(value: i128) -> bool {
    value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS
}

fn float(value: f64) -> Cell<'static> {
    if value.is_nan() { Cell::MISSING } else { Cell::Number(value) }
}

pub(super) fn of_bytes(column: &ColumnDescriptor) -> impl Fn(&[u8]) -> Cell + use<> {
    let (whole, is_half) =
        (Whole::of(column), matches!(column.logical_type_ref(), Some(LogicalType::Float16)));
    move |bytes| match (whole, bytes) {
        (Whole::Parts(_), _) => {
            let negative = bytes.first().is_some_and(|first| first & 0x80 != 0);
            whole.cell(bytes.iter().fold(-i128::from(negative), |value, &byte| value << 8 | i128::from(byte)))
        }
        (_, &[low, high]) if is_half => float(half::f16::from_le_bytes([low, high]).to_f64()),
        _ => str::from_utf8(bytes)
            .map_or(Cell::Unsupported("binary data or damaged text"), |text| Cell::Raw(text.into())),
    }
}

/// Some rows of a column. Plain numbers need no cell each.
pub(super) enum Values<'a> {
    Cells(&'a [Cell<'a>]),
    /// NaN where a row has none.
    Numbers(&'a [f64]),
}

impl Cells for Values<'_> {
    fn cell(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Cells(cells) => cells.cell(row),
            Self::Numbers(numbers) => float(numbers[row]),
        }
    }

    #[inline]
    fn plain_number(&self, row: usize, mark: u8) -> Option<f64> {
        match self {
            Self::Cells(cells) => cells.plain_number(row, mark),
            Self::Numbers(numbers) => Some(numbers[row]).filter(|number| number.is_finite()),
        }
    }

    #[inline]
    fn short_name(&self, row: usize) -> Option<ShortName> {
        match self {
            Self::Cells(cells) => cells.short_name(row),
            Self::Numbers(_) => None,
        }
    }
}

/// Shows `take` the next `rows` values of a column.
pub(super) fn with_values<R>(
    reader: &mut ColumnReader,
    column: &ColumnDescriptor,
    rows: usize,
    take: impl FnOnce(Values) -> R,
) -> Result<R> {
    let (whole, of_bytes) = (Whole::of(column), of_bytes(column));
    let unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    Ok(match reader {
        ColumnReader::BoolColumnReader(reader) => Decoded::read(reader, rows)?
            .cells(take, |&value| Cell::Raw(if value { "true" } else { "false" }.into())),
        ColumnReader::Int32ColumnReader(reader) => {
            Decoded::read(reader, rows)?
                .wholes(take, whole, |&value| if unsigned { (value as u32).into() } else { value.into() })
        }
        ColumnReader::Int64ColumnReader(reader) => {
            Decoded::read(reader, rows)?
                .wholes(take, whole, |&value| if unsigned { (value as u64).into() } else { value.into() })
        }
        ColumnReader::Int96ColumnReader(reader) => {
            Decoded::read(reader, rows)?.cells(take, |value| Cell::Date(value.to_micros() as f64 / 1e6))
        }
        ColumnReader::FloatColumnReader(reader) => {
            Decoded::read(reader, rows)?.numbers(take, |&value| value.into())
        }
        ColumnReader::DoubleColumnReader(reader) => {
            Decoded::read(reader, rows)?.numbers(take, |&value| value)
        }
        ColumnReader::ByteArrayColumnReader(reader) => {
            Decoded::read(reader, rows)?.cells(take, |value| of_bytes(value.data()))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            Decoded::read(reader, rows)?.cells(take, |value| of_bytes(value.data()))
        }
    })
}

/// Rows as the library gives them.
pub(super) struct Decoded<T> {
    values: Vec<T>,
    /// Zero for each row that has no value. Empty if all have one.
    levels: Vec<i16>,
}

impl<T> Decoded<T> {
    pub fn read(reader: &mut ColumnReaderImpl<impl DataType<T = T>>, rows: usize) -> Result<Self> {
        let (mut levels, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        if reader.read_records(rows, Some(&mut levels), None, &mut values)?.0 < rows {
            return Err(ParquetError::General("it ends before the other columns".into()));
        }
        if values.len() == rows {
            levels.clear();
        }
        Ok(Self { values, levels })
    }

    /// An item for each row.
    pub fn map<'a, U: Clone>(&'a self, missing: U, item: impl Fn(&'a T) -> U) -> Vec<U> {
        let mut items = self.values.iter().map(item);
        if self.levels.is_empty() {
            return items.collect();
        }
        let next =
            |&level: &i16| if level == 0 { None } else { items.next() }.unwrap_or_else(|| missing.clone());
        self.levels.iter().map(next).collect()
    }

    fn cells<R>(&self, take: impl FnOnce(Values) -> R, cell: impl Fn(&T) -> Cell) -> R {
        take(Values::Cells(&self.map(Cell::MISSING, cell)))
    }

    fn numbers<R>(&self, take: impl FnOnce(Values) -> R, number: impl Fn(&T) -> f64) -> R {
        take(Values::Numbers(&self.map(f64::NAN, number)))
    }

    fn wholes<R>(&self, take: impl FnOnce(Values) -> R, whole: Whole, value: impl Fn(&T) -> i128) -> R {
        if matches!(whole, Whole::Itself) && self.values.iter().all(|it| is_exact(value(it))) {
            self.numbers(take, |it| value(it) as i64 as f64)
        } else {
            self.cells(take, |it| whole.cell(value(it)))
        }
    }
}
