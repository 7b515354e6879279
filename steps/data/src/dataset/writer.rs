use super::Dataset;
use super::eager_file::EagerFile;
use super::schema::{
    COLUMNS_FILE, Cells, Column, FORMAT, Lists, Role, SCHEMA_FILE, SPLITS_FILE, Schema, Span, Storage, Task,
};
use bytemuck::Pod;
use engine_core::{Error, Result, ResultExt};
use engine_formats::{Spool, Spooled};
use memmap2::{Mmap, MmapMut};
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Columns start on cache lines.
const ALIGNMENT: usize = 64;

/// Writes a dataset, one column after another. The first axis of each array counts the rows.
///
/// Every column is an input of the model unless it is the [`target`](Self::target) or a
/// [`note`](Self::note). Without any [`split`](Self::split), all rows are `train`.
pub struct DatasetWriter {
    sink: Sink,
    /// The dataset's own, or the system's temporary one.
    folder: PathBuf,
    positions: HashMap<String, usize>,
    written: usize,
    schema: Schema,
    split_rows: Vec<u32>,
    /// What the user should know about the splits.
    pub(crate) notes: Vec<String>,
}

enum Sink {
    Stored(EagerFile),
    Temporary(Spool),
    /// All columns are written.
    Sealed {
        columns: Arc<Mmap>,
        is_stored: bool,
    },
}

impl DatasetWriter {
    /// Starts a dataset in a folder that exists, such as a step's output.
    pub fn create(folder: &Path) -> Result<Self> {
        let file = EagerFile::create(&folder.join(COLUMNS_FILE)).context(cannot_write(folder))?;
        Ok(Self::new(Sink::Stored(file), folder.into()))
    }

    /// Starts a dataset that is not stored. If it grows large, it moves to the temporary folder.
    pub fn in_memory() -> Self {
        let folder = std::env::temp_dir();
        Self::new(Sink::Temporary(Spool::new(&folder)), folder)
    }

    fn new(sink: Sink, folder: PathBuf) -> Self {
        Self {
            sink,
            folder,
            positions: HashMap::new(),
            written: 0,
            schema: Schema { format: FORMAT, ..Schema::default() },
            split_rows: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Starts with all the rows and columns of another dataset, and none of its splits.
    pub(crate) fn copy(&mut self, dataset: &Dataset) -> Result<()> {
        assert_eq!(self.written, 0, "the columns must keep their places");
        self.schema =
            Schema { splits: BTreeMap::new(), sources: dataset.sources(), ..dataset.0.schema.clone() };
        self.positions = dataset.column_names().map(Into::into).zip(0..).collect();
        self.append(&dataset.0.columns[..])
    }

    /// A folder for files without a name.
    pub(crate) fn scratch(&self) -> &Path {
        &self.folder
    }

    /// A place for bytes that come before their turn.
    pub(crate) fn spool(&self) -> Spool {
        Spool::new(&self.folder)
    }

    pub(crate) fn set_time(&mut self, column: Option<&str>) {
        self.schema.time = column.map(Into::into);
    }

    /// Says which rows come from which file, unless that is known.
    pub(crate) fn set_sources(&mut self, sources: impl IntoIterator<Item = Range<usize>>) {
        if self.schema.sources.is_empty() {
            self.schema.sources.extend(sources);
            self.schema.sources.sort_by_key(|rows| rows.start);
        }
    }

    /// Declares that identical rows are never copies.
    pub(crate) fn set_independent_rows(&mut self) {
        self.schema.independent_rows = true;
    }

    pub(crate) fn set_reading(&mut self, reading: Option<crate::Reading>) {
        self.schema.reading = reading;
    }

    /// Says what to learn, and from which columns. Only regression has more than one.
    pub fn target(&mut self, task: Task, columns: &[impl AsRef<str>]) -> Result<()> {
        self.schema.task = Some(task);
        columns.iter().try_for_each(|name| self.set_role(name.as_ref(), Role::Target))
    }

    /// Keeps a column from the model.
    pub fn note(&mut self, column: &str) -> Result<()> {
        self.set_role(column, Role::Note)
    }

    /// Names some rows.
    pub fn split(&mut self, name: &str, rows: impl IntoIterator<Item = u32>) {
        let start = self.split_rows.len();
        self.split_rows.extend(rows);
        self.schema.splits.insert(name.into(), start..self.split_rows.len());
    }

    /// Completes the dataset and opens it.
    pub fn finish(mut self) -> Result<Dataset> {
        let (columns, is_stored) = self.seal()?;
        if self.schema.splits.is_empty() {
            self.split("train", 0..self.schema.rows as u32);
        }
        if is_stored {
            let (folder, schema) = (&self.folder, serde_json::to_string_pretty(&self.schema)? + "\n");
            fs::write(folder.join(SCHEMA_FILE), schema)
                .and_then(|()| fs::write(folder.join(SPLITS_FILE), bytemuck::cast_slice(&self.split_rows)))
                .context(cannot_write(folder))?;
        }
        Dataset::new(self.schema, columns, self.split_rows)
    }

    /// Completes the columns, and opens them so that the splits can follow from their values.
    pub(crate) fn open_columns(&mut self) -> Result<Dataset> {
        let (columns, _) = self.seal()?;
        Dataset::new(self.schema.clone(), columns, self.split_rows.clone())
    }

    /// The bytes of the columns, and whether they are in the dataset's folder.
    fn seal(&mut self) -> Result<(Arc<Mmap>, bool)> {
        if let Sink::Sealed { columns, is_stored } = &self.sink {
            return Ok((columns.clone(), *is_stored));
        }
        if self.schema.rows == 0 || u32::try_from(self.schema.rows).is_err() {
            return Err(Error::new(format!(
                "a dataset has from 1 to {} rows, not {}",
                u32::MAX,
                self.schema.rows
            )));
        }
        self.begin()?;
        let is_stored = matches!(self.sink, Sink::Stored(_));
        let columns = match std::mem::replace(&mut self.sink, Sink::Temporary(Spool::new(&self.folder))) {
            Sink::Sealed { columns, .. } => columns,
            Sink::Stored(file) => {
                file.finish().context(cannot_write(&self.folder))?;
                engine_formats::map_file(&self.folder.join(COLUMNS_FILE))?.into()
            }
            Sink::Temporary(spool) => match spool.finish()? {
                Spooled::Mapped(map) => map.into(),
                Spooled::Memory(bytes) => {
                    let mut aligned = MmapMut::map_anon(bytes.len())?;
                    aligned.copy_from_slice(&bytes);
                    aligned.make_read_only()?.into()
                }
            },
        };
        self.sink = Sink::Sealed { columns: columns.clone(), is_stored };
        Ok((columns, is_stored))
    }

    fn set_role(&mut self, name: &str, role: Role) -> Result<()> {
        let position = self.positions.get(name).copied();
        let position = position.ok_or_else(|| Error::unknown("column", name, &self.schema.columns))?;
        self.schema.columns[position].role = role;
        Ok(())
    }

    /// Records a column whose data has been written.
    pub(crate) fn add(&mut self, name: &str, rows: usize, storage: Storage) -> Result<()> {
        if self.positions.contains_key(name) {
            return Err(Error::new(format!("two columns are named `{name}`")));
        }
        if let Some(first) = self.schema.columns.first().filter(|_| rows != self.schema.rows) {
            return Err(Error::new(format!(
                "`{name}` has {rows} rows, and `{}` has {}",
                first.name, self.schema.rows
            )));
        }
        self.schema.rows = rows;
        self.positions.insert(name.into(), self.schema.columns.len());
        self.schema.columns.push(Column { name: name.into(), role: Role::Input, storage });
        Ok(())
    }

    fn begin(&mut self) -> Result<usize> {
        self.append(&[0u8; ALIGNMENT][..self.written.next_multiple_of(ALIGNMENT) - self.written])?;
        Ok(self.written)
    }

    /// The bytes that `write` [appends](Self::append).
    pub(crate) fn span(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Span> {
        let start = self.begin()?;
        write(self)?;
        Ok(start..self.written)
    }

    pub(crate) fn append<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        let bytes = bytemuck::cast_slice(values);
        match &mut self.sink {
            // In pieces, so that the disk starts on the first while the others are copied.
            Sink::Stored(file) => {
                let written = bytes.chunks(1 << 20).try_for_each(|piece| file.write(piece));
                written.map_err(|error| Error::from(error).context(cannot_write(&self.folder)))?
            }
            Sink::Temporary(spool) => spool.append(bytes)?,
            Sink::Sealed { .. } => unreachable!("no column follows the splits"),
        }
        self.written += bytes.len();
        Ok(())
    }

    pub(crate) fn values<T: Pod>(&mut self, values: &[T]) -> Result<Span> {
        self.span(|writer| writer.append(values))
    }

    pub(crate) fn cells(&mut self, cells: &[f64]) -> Result<Cells> {
        Ok(Cells::in_span(&self.values(cells)?))
    }

    pub(crate) fn lists<'a, T: Pod>(&mut self, lists: impl IntoIterator<Item = &'a [T]>) -> Result<Lists> {
        let mut ends = Vec::new();
        let items = self.span(|writer| {
            lists.into_iter().try_for_each(|list| {
                ends.push(ends.last().unwrap_or(&0) + list.len() as u64);
                writer.append(list)
            })
        })?;
        Ok(Lists { items, ends: self.values(&ends)? })
    }

    pub(crate) fn strings<'a>(&mut self, strings: impl IntoIterator<Item = &'a str>) -> Result<Lists> {
        self.lists(strings.into_iter().map(str::as_bytes))
    }
}

fn cannot_write(folder: &Path) -> String {
    format!("cannot write the dataset in {}", folder.display())
}
