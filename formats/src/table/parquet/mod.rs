//! Parquet files with flat columns. A nested column is an error only if it is read.

mod dictionary;
mod guard;
mod pages;
mod values;

use super::Labels;
use super::block::Block;
use super::convert::{Column, Converter};
use super::rows::{Cell, Cells, Emit, Rows, Visit};
use crate::{Error, Result, map_in_order};
use ::parquet::column::reader::ColumnReader;
use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::schema::types::ColumnDescPtr;
use dictionary::Coded;
use guard::guarded;
use pages::Pages;
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use values::Values;

/// Cells that are decoded at a time, over all columns.
const BATCH_CELLS: usize = 1 << 17;

pub(super) struct Parquet {
    path: PathBuf,
    file: SerializedFileReader<Pages>,
    names: Vec<String>,
    /// For each top-level field, its column's index and type, unless it is nested.
    leaves: Vec<Option<(usize, ColumnDescPtr)>>,
}

/// Rows of one row group.
#[derive(Clone, Copy)]
struct Batch {
    group: usize,
    /// The first row's number in the file, from 1.
    first: u64,
    rows: usize,
}

/// Reads one field, batch after batch.
struct Cursor<'a> {
    parquet: &'a Parquet,
    field: usize,
    reader: Option<(usize, ColumnReader)>,
    /// The row group that is being converted, and its reader if it has only codes.
    coded: Option<(usize, Option<Coded>)>,
}

impl Parquet {
    pub fn open(path: &Path) -> Result<Self> {
        let file = guarded(|| SerializedFileReader::new(Pages(path.into()))).map_err(Error::in_file(path))?;
        let schema = file.metadata().file_metadata().schema_descr();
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
        Ok(Self { path: path.into(), file, names, leaves })
    }

    fn batches(&self, most_rows: usize) -> impl Iterator<Item = Batch> + Send {
        let groups = self.file.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as usize);
        let sizes = groups.enumerate().flat_map(move |(group, rows)| {
            (0..rows).step_by(most_rows).map(move |start| (group, most_rows.min(rows - start)))
        });
        sizes.scan(1, |next, (group, rows)| {
            Some(Batch { group, first: std::mem::replace(next, *next + rows as u64), rows })
        })
    }

    /// Names the file and the column in what goes wrong.
    fn reading<T>(&self, field: usize, read: impl FnOnce() -> ::parquet::errors::Result<T>) -> Result<T> {
        guarded(read)
            .map_err(|error| Error::new(&self.path, format!("column `{}`: {error}", self.names[field])))
    }

    fn coded(&self, field: usize, group: usize) -> Result<Option<Coded>> {
        let Some((index, column)) = &self.leaves[field] else { return Ok(None) };
        self.reading(field, || {
            let group = self.file.get_row_group(group)?;
            if !Coded::suits(group.metadata().column(*index)) {
                return Ok(None);
            }
            Coded::open(column, group.get_column_page_reader(*index)?)
        })
    }

    fn cursor(&self, field: usize) -> Cursor<'_> {
        Cursor { parquet: self, field, reader: None, coded: None }
    }
}

impl Cursor<'_> {
    fn with_values<R>(&mut self, batch: Batch, take: impl FnOnce(Values) -> R) -> Result<R> {
        let Parquet { file, leaves, .. } = self.parquet;
        let Some((index, column)) = &leaves[self.field] else {
            // That is how Hugging Face stores images and sound.
            let field = &file.metadata().file_metadata().schema().get_fields()[self.field];
            let has_files =
                field.is_group() && field.get_fields().iter().any(|inner| inner.name() == "bytes");
            let what = if has_files { Cell::EMBEDDED_FILES } else { "lists or records" };
            return Ok(take(Values::Cells(&vec![Cell::Unsupported(what); batch.rows])));
        };
        let read = || {
            let reader = match self.reader.take().filter(|(group, _)| *group == batch.group) {
                Some((_, reader)) => reader,
                None => file.get_row_group(batch.group)?.get_column_reader(*index)?,
            };
            values::with_values(&mut self.reader.insert((batch.group, reader)).1, column, batch.rows, take)
        };
        self.parquet.reading(self.field, read)
    }

    fn convert(&mut self, batch: Batch, column: &Column) -> Result<(Vec<f64>, Labels)> {
        let (mut numbers, mut strings) = (vec![0.0; batch.rows], Labels::default());
        let (parquet, field) = (self.parquet, self.field);
        if self.coded.as_ref().is_none_or(|(group, _)| *group != batch.group) {
            self.coded = Some((batch.group, parquet.coded(field, batch.group)?));
        }
        let converted = match &mut self.coded {
            Some((_, Some(coded))) => {
                parquet.reading(field, || coded.convert(column, &mut numbers, &mut strings))
            }
            _ => self.with_values(batch, |values| column.convert(&values, numbers.iter_mut(), &mut strings)),
        };
        converted?.map_err(|(row, cause)| parquet.fault(batch.first + row as u64, cause))?;
        Ok((numbers, strings))
    }
}

/// Lays converted columns out row by row.
fn interleave(rows: usize, columns: Vec<(Vec<f64>, Labels)>) -> Block {
    const TILE_ROWS: usize = 64;
    let (columns, strings): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let mut cells = vec![0.0; rows * columns.len()];
    for (tile, cells) in cells.chunks_mut(TILE_ROWS * columns.len().max(1)).enumerate() {
        for (index, column) in columns.iter().enumerate() {
            let rows = cells.chunks_exact_mut(columns.len());
            rows.zip(&column[tile * TILE_ROWS..]).for_each(|(row, &cell)| row[index] = cell);
        }
    }
    Block { cells, strings, rows }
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
        let mut cursors = Vec::from_iter((0..self.names.len()).map(|field| self.cursor(field)));
        for batch in self.batches(256) {
            let owned = |values: Values| Vec::from_iter((0..batch.rows).map(|row| values.cell(row).owned()));
            let columns = in_order(cursors.par_iter_mut().map(|cursor| cursor.with_values(batch, owned)))?;
            for row in 0..batch.rows {
                let cells = Vec::from_iter(columns.iter().map(|column| column[row].borrowed()));
                if visit(batch.first + row as u64, &cells).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn read(&self, converter: &Converter, emit: &mut Emit) -> Result<()> {
        let mut cursors = Vec::from_iter(converter.columns.iter().map(|column| self.cursor(column.position)));
        // The columns share the cores, as a file often has a single row group.
        let batches = self.batches((BATCH_CELLS / cursors.len().max(1)).clamp(256, 4096)).map(|batch| {
            let columns = cursors.par_iter_mut().zip(&converter.columns);
            Ok((batch.rows, in_order(columns.map(|(cursor, column)| cursor.convert(batch, column)))?))
        });
        let lay_out = |batch: Result<_>| batch.map(|(rows, columns)| interleave(rows, columns));
        map_in_order(batches, 2, lay_out, |block| emit(block?))
    }
}

/// The error is that of the first bad column, whatever the threads did.
fn in_order<T: Send>(columns: impl IndexedParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    columns.collect::<Vec<_>>().into_iter().collect()
}
