//! The stored dataset: typed columns in one memory-mapped file, and splits as lists of rows.

mod adding;
mod copies;
mod eager_file;
mod fingerprint;
mod labelled;
mod reading;
pub(crate) mod schema;
mod seen;
mod sources;
mod split;
mod summary;
mod values;
mod writer;

pub(crate) use copies::Clusters;
pub use reading::Reading;
pub use schema::Task;
pub use seen::{HeldOut, Seen, SeenRows};
pub use split::Split;
pub use values::Values;
pub use writer::DatasetWriter;

use crate::Tokenizer;
use bytemuck::Pod;
use engine_core::{Error, Kind, Result};
use engine_formats::{map_file, table::NameIndex};
use memmap2::Mmap;
use schema::{
    COLUMNS_FILE, Cells, Column, FORMAT, Lists, Role, SCHEMA_FILE, SPLITS_FILE, Schema, Span, Storage,
};
use std::path::Path;
use std::sync::Arc;

/// The kind of result that dataset steps make.
pub enum DatasetKind {}

impl Kind for DatasetKind {
    const NAME: &str = "dataset";
    type Facts = DatasetFacts;
}

/// What a dataset step's config tells before it runs.
#[derive(Clone, Debug)]
pub struct DatasetFacts {
    /// The names of the splits.
    pub splits: Vec<String>,
}

impl DatasetFacts {
    /// An error, with the near miss, unless there will be a split of this name.
    pub fn check_split(&self, name: &str) -> Result<()> {
        let known = self.splits.iter().any(|split| split == name);
        if known { Ok(()) } else { Err(Error::unknown("split", name, &self.splits)) }
    }
}

/// Raw, typed columns and named splits of their rows. Clones are cheap.
#[derive(Clone)]
pub struct Dataset(Arc<Stored>);

struct Stored {
    schema: Schema,
    names: NameIndex,
    columns: Arc<Mmap>,
    split_rows: Vec<u32>,
}

impl Dataset {
    /// The folder, in a table's result and in datasets of it, with the Python function that made it of raw rows.
    pub const PREPARATION: &str = ".preparation";

    /// Opens the result of a dataset step, if `folder` is one.
    pub(crate) fn open_stored(folder: &Path) -> Option<Result<Self>> {
        let path = folder.join(SCHEMA_FILE);
        path.exists().then(|| Self::read(folder, &path))
    }

    fn read(folder: &Path, path: &Path) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| Error::new(format!("{}: {cause}", path.display()));
        let schema: Schema =
            serde_json::from_slice(&std::fs::read(path)?).map_err(|error| damaged(&error))?;
        if schema.format != FORMAT {
            return Err(damaged(&format!("it has format {}, and this engine reads {FORMAT}", schema.format)));
        }
        let split_rows = map_file(&folder.join(SPLITS_FILE))?
            .as_chunks()
            .0
            .iter()
            .map(|&row| u32::from_le_bytes(row))
            .collect();
        Self::new(schema, map_file(&folder.join(COLUMNS_FILE))?.into(), split_rows)
            .map_err(|error| damaged(&error))
    }

    fn new(schema: Schema, columns: Arc<Mmap>, split_rows: Vec<u32>) -> Result<Self> {
        if let Some(column) =
            schema.columns.iter().find(|column| !column.storage.fits(schema.rows, columns.len()))
        {
            return Err(Error::new(format!(
                "column `{}` does not have {} whole rows",
                column.name, schema.rows
            )));
        }
        let splits_exist = schema.splits.values().all(|split| split_rows.get(split.clone()).is_some());
        if !splits_exist || split_rows.iter().any(|&row| row as usize >= schema.rows) {
            return Err(Error::new("a split has rows that the dataset lacks"));
        }
        if schema.sources.iter().any(|source| source.end > schema.rows) {
            return Err(Error::new("a file has rows that the dataset lacks"));
        }
        Ok(Self(Arc::new(Stored { names: NameIndex::new(&schema.columns), schema, columns, split_rows })))
    }

    /// The names of the splits, sorted.
    pub fn split_names(&self) -> impl Iterator<Item = &str> {
        self.0.schema.splits.keys().map(String::as_str)
    }

    /// The rows of one split.
    pub fn split(&self, name: &str) -> Result<Split> {
        let rows = self
            .0
            .schema
            .splits
            .get(name)
            .ok_or_else(|| Error::unknown("split", name, self.split_names()))?;
        Ok(Split::new(self.clone(), name, self.0.split_rows[rows.clone()].into()))
    }

    /// What there is to learn, if the dataset has a target.
    pub fn task(&self) -> Option<Task> {
        self.0.schema.task
    }

    /// The names of the columns, in order.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns().iter().map(|column| column.name.as_str())
    }

    /// The names of the columns that a model may use.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.columns_in(Role::Input).map(|column| column.name.as_str())
    }

    /// Whether both have one task, and targets of the same names.
    pub fn has_target_of(&self, other: &Dataset) -> bool {
        let targets: Vec<&Column> = self.columns_in(Role::Target).collect();
        let names = NameIndex::new(&targets);
        self.task() == other.task()
            && other.columns_in(Role::Target).count() == targets.len()
            && other.columns_in(Role::Target).all(|column| names.find(&column.name).is_some())
    }

    pub(crate) fn row_count(&self) -> usize {
        self.0.schema.rows
    }

    /// Every row, whether or not it is in a split.
    pub(crate) fn all_rows(&self) -> Split {
        Split::new(self.clone(), "input", (0..self.row_count() as u32).collect())
    }

    /// The tokenizer of a column of documents.
    pub(crate) fn tokenizer(&self, column: &Column) -> Result<Tokenizer> {
        let Storage::Document { tokenizer, tokenizer_file, .. } = &column.storage else {
            return Err(column.mismatch("documents"));
        };
        tokenizer.clone().with_file(|| Ok(String::from_utf8(self.slice(tokenizer_file).into())?))
    }

    pub(crate) fn time(&self) -> Option<&str> {
        self.0.schema.time.as_deref()
    }

    /// The name, the cells and the categories of a table's `group`. No other note holds categories.
    pub(crate) fn groups(&self) -> Option<(&str, Cells, &Lists)> {
        self.categories_in(Role::Note)
    }

    /// Each row's class, if the target is one.
    pub(crate) fn classes(&self) -> Option<Vec<u32>> {
        let (_, cells, _) = self.categories_in(Role::Target)?;
        Some(self.all_rows().cells(cells).map(|cell| cell as u32).collect())
    }

    fn categories_in(&self, role: Role) -> Option<(&str, Cells, &Lists)> {
        self.columns_in(role).find_map(|column| match &column.storage {
            Storage::Category { cells, names, .. } => Some((column.name.as_str(), *cells, names)),
            _ => None,
        })
    }

    /// Each row's time, if splits must follow it.
    pub(crate) fn times(&self) -> Result<Option<Vec<f64>>> {
        self.time().map(|name| Ok(self.all_rows().numbers(name)?.to_vec())).transpose()
    }

    pub(crate) fn has_independent_rows(&self) -> bool {
        self.0.schema.independent_rows
    }

    pub(crate) fn is_running_text(&self) -> bool {
        self.columns().iter().any(|column| matches!(column.storage, Storage::Document { .. }))
    }

    pub(crate) fn reading(&self) -> Option<&crate::Reading> {
        self.0.schema.reading.as_ref()
    }

    pub(crate) fn columns(&self) -> &[Column] {
        &self.0.schema.columns
    }

    pub(crate) fn columns_in(&self, role: Role) -> impl Iterator<Item = &Column> {
        self.columns().iter().filter(move |column| column.role == role)
    }

    /// A column by name, whatever its letter case.
    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        let position = self.0.names.find(name);
        position
            .map(|position| &self.columns()[position])
            .ok_or_else(|| Error::unknown("column", name, self.column_names()))
    }

    pub(crate) fn slice<T: Pod>(&self, span: &Span) -> &[T] {
        bytemuck::cast_slice(&self.0.columns[span.start..][..span.len() / size_of::<T>() * size_of::<T>()])
    }

    /// Looks up a cell by its column and row.
    #[inline]
    pub(crate) fn cell_reader(&self) -> impl Fn(Cells, u32) -> f64 + Copy + Sync + '_ {
        let all: &[f64] = self.slice(&(0..self.0.columns.len()));
        move |cells, row| all[cells.first + row as usize * cells.stride]
    }

    pub(crate) fn list_count(&self, lists: &Lists) -> usize {
        self.slice::<u64>(&lists.ends).len()
    }

    /// Empty if there is no such list.
    pub(crate) fn list<T: Pod>(&self, lists: &Lists, index: usize) -> &[T] {
        let ends: &[u64] = self.slice(&lists.ends);
        let end = |index: usize| ends.get(index).map_or(0, |&end| end as usize);
        self.slice(&lists.items).get(index.checked_sub(1).map_or(0, end)..end(index)).unwrap_or_default()
    }

    pub(crate) fn string(&self, lists: &Lists, index: usize) -> &str {
        str::from_utf8(self.list(lists, index)).unwrap_or_default()
    }

    pub(crate) fn strings<'a>(&'a self, lists: &'a Lists) -> impl ExactSizeIterator<Item = &'a str> + Clone {
        (0..self.list_count(lists)).map(|index| self.string(lists, index))
    }
}

impl AsRef<str> for Column {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

impl Column {
    /// The error for a column that is not of the `wanted` type.
    pub(crate) fn mismatch(&self, wanted: &str) -> Error {
        Error::new(format!("column `{}` holds {}, where {wanted} are needed", self.name, self.storage.noun()))
            .hint("a table's `types` sets how a column is read")
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.schema.fmt(f)
    }
}
