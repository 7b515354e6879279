use super::Dataset;
use super::eager_file::EagerFile;
use super::schema::{
    COLUMNS_FILE, Cells, Column, FORMAT, Lists, Role, SCHEMA_FILE, SPLITS_FILE, Schema, Span, Storage, Task,
};
use bytemuck::Pod;
use engine_core::{Error, Result, ResultExt};
use memmap2::MmapMut;
use ndarray::{ArrayView, ArrayView1, ArrayView3, ArrayView4, ArrayViewD, Dimension};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Columns start on cache lines.
const ALIGNMENT: usize = 64;

/// Writes a dataset, one column after another. The first axis of each array counts the rows.
///
/// Every column is an input of the model unless it is the [`target`](Self::target) or a
/// [`note`](Self::note). Without any [`split`](Self::split), all rows are `train`.
pub struct DatasetWriter {
    sink: Sink,
    written: usize,
    schema: Schema,
    split_rows: Vec<u32>,
}

enum Sink {
    Folder(PathBuf, EagerFile),
    Memory(Vec<u8>),
}

impl DatasetWriter {
    /// Starts a dataset in a folder that exists, such as a step's output.
    pub fn create(folder: &Path) -> Result<Self> {
        let file = EagerFile::create(&folder.join(COLUMNS_FILE)).context(cannot_write(folder))?;
        Ok(Self::new(Sink::Folder(folder.into(), file)))
    }

    /// Starts a dataset that is not stored.
    pub fn in_memory() -> Self {
        Self::new(Sink::Memory(Vec::new()))
    }

    fn new(sink: Sink) -> Self {
        Self {
            sink,
            written: 0,
            schema: Schema { format: FORMAT, ..Schema::default() },
            split_rows: Vec::new(),
        }
    }

    /// Starts with all the rows and columns of another dataset, and none of its splits.
    pub(crate) fn copy(&mut self, dataset: &Dataset) -> Result<()> {
        assert_eq!(self.written, 0, "the columns must keep their places");
        self.schema = Schema { splits: BTreeMap::new(), ..dataset.0.schema.clone() };
        self.append(&dataset.0.columns)
    }

    pub(crate) fn set_time(&mut self, column: Option<&str>) {
        self.schema.time = column.map(Into::into);
    }

    pub(crate) fn set_reading(&mut self, reading: Option<crate::steps::Reading>) {
        self.schema.reading = reading;
    }

    /// Adds numbers, which training standardises. NaN is a missing value.
    pub fn numbers(&mut self, name: &str, values: ArrayView1<f64>) -> Result<()> {
        let cells = self.cells(&values.to_vec())?;
        self.add(name, values.len(), Storage::Number { cells })
    }

    /// Adds categories, or the classes of a target.
    pub fn categories<'a>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = Option<&'a str>>,
    ) -> Result<()> {
        let (mut indices, mut names) = (BTreeMap::new(), Vec::new());
        let index = |value| {
            *indices.entry(value).or_insert_with(|| {
                names.push(value);
                (names.len() - 1) as f64
            })
        };
        let cells = to_cells(values, index);
        let storage =
            Storage::Category { cells: self.cells(&cells)?, names: self.strings(names)?, declared: false };
        self.add(name, cells.len(), storage)
    }

    /// Adds classes as indices into `labels`. A model has all of those, in that order.
    pub fn classes(&mut self, name: &str, labels: &[String], indices: ArrayView1<u32>) -> Result<()> {
        check_indices(name, indices.iter().map(|&index| index as usize), labels.len())?;
        let cells = self.cells(&indices.iter().map(|&index| f64::from(index)).collect::<Vec<_>>())?;
        let names = self.strings(labels.iter().map(String::as_str))?;
        self.add(name, indices.len(), Storage::Category { cells, names, declared: true })
    }

    /// Adds texts, which training turns into tokens.
    pub fn texts<'a>(&mut self, name: &str, values: impl IntoIterator<Item = Option<&'a str>>) -> Result<()> {
        let mut texts = Vec::new();
        let cells = to_cells(values, |text| {
            texts.push(text);
            (texts.len() - 1) as f64
        });
        let storage = Storage::Text { cells: self.cells(&cells)?, texts: self.strings(texts)? };
        self.add(name, cells.len(), storage)
    }

    /// Adds grey or RGB images as rows x height x width x channels. Training standardises each channel.
    pub fn images(&mut self, name: &str, images: ArrayView4<u8>) -> Result<()> {
        let (rows, height, width, channels) = images.dim();
        if channels != 1 && channels != 3 {
            return Err(Error::new(format!(
                "the images in `{name}` have {channels} channels, and must have 1 or 3"
            )));
        }
        let pixels = self.view(images)?;
        self.add(name, rows, Storage::Image { shape: [height, width, channels], pixels })
    }

    /// Adds masks as rows x height x width indices into `labels`. A pixel of 255 is ignored.
    pub fn masks(&mut self, name: &str, labels: &[String], masks: ArrayView3<u8>) -> Result<()> {
        let classes = masks.iter().filter(|&&pixel| pixel != super::schema::IGNORED_PIXEL);
        check_indices(name, classes.map(|&pixel| pixel.into()), labels.len())?;
        let ((rows, height, width), pixels) = (masks.dim(), self.view(masks)?);
        self.add(name, rows, Storage::Mask { shape: [height, width], labels: labels.into(), pixels })
    }

    /// Adds arrays that are used unscaled. With four axes they are images, with the channels last.
    pub fn arrays(&mut self, name: &str, arrays: ArrayViewD<f32>) -> Result<()> {
        let (rows, shape) =
            arrays.shape().split_first().ok_or_else(|| Error::new(format!("`{name}` has no axes")))?;
        let values = self.view(arrays.view())?;
        self.add(name, *rows, Storage::Array { shape: shape.into(), labels: Vec::new(), values })
    }

    /// Adds a multi-label target as rows x labels, with 1 where a label applies and 0 where not.
    pub fn label_sets(
        &mut self,
        name: &str,
        labels: &[String],
        sets: ndarray::ArrayView2<f32>,
    ) -> Result<()> {
        let values = self.view(sets)?;
        self.add(
            name,
            sets.nrows(),
            Storage::Array { shape: vec![labels.len()], labels: labels.into(), values },
        )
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
        if self.schema.rows == 0 || u32::try_from(self.schema.rows).is_err() {
            return Err(Error::new(format!(
                "a dataset has from 1 to {} rows, not {}",
                u32::MAX,
                self.schema.rows
            )));
        }
        if self.schema.splits.is_empty() {
            self.split("train", 0..self.schema.rows as u32);
        }
        self.begin()?;
        let columns = match self.sink {
            Sink::Folder(folder, file) => {
                let schema = serde_json::to_string_pretty(&self.schema)? + "\n";
                file.finish()
                    .and_then(|()| fs::write(folder.join(SCHEMA_FILE), schema))
                    .and_then(|()| {
                        fs::write(folder.join(SPLITS_FILE), bytemuck::cast_slice(&self.split_rows))
                    })
                    .context(cannot_write(&folder))?;
                engine_formats::map_file(&folder.join(COLUMNS_FILE))?
            }
            Sink::Memory(bytes) => {
                let mut aligned = MmapMut::map_anon(bytes.len())?;
                aligned.copy_from_slice(&bytes);
                aligned.make_read_only()?
            }
        };
        Dataset::new(self.schema, columns, self.split_rows)
    }

    fn set_role(&mut self, name: &str, role: Role) -> Result<()> {
        let position = self.schema.columns.iter().position(|column| column.name == name);
        let position = position.ok_or_else(|| Error::unknown("column", name, &self.schema.columns))?;
        self.schema.columns[position].role = role;
        Ok(())
    }

    /// Records a column whose data has been written.
    pub(crate) fn add(&mut self, name: &str, rows: usize, storage: Storage) -> Result<()> {
        if self.schema.columns.iter().any(|column| column.name == name) {
            return Err(Error::new(format!("two columns are named `{name}`")));
        }
        if let Some(first) = self.schema.columns.first().filter(|_| rows != self.schema.rows) {
            return Err(Error::new(format!(
                "`{name}` has {rows} rows, and `{}` has {}",
                first.name, self.schema.rows
            )));
        }
        self.schema.rows = rows;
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
            Sink::Folder(folder, file) => {
                file.write(bytes).map_err(|error| Error::from(error).context(cannot_write(folder)))?
            }
            Sink::Memory(all) => all.extend_from_slice(bytes),
        }
        self.written += bytes.len();
        Ok(())
    }

    fn view<T: Pod, D: Dimension>(&mut self, view: ArrayView<T, D>) -> Result<Span> {
        self.span(|writer| {
            writer.append(view.as_standard_layout().as_slice().expect("the layout is standard"))
        })
    }

    pub(crate) fn cells(&mut self, cells: &[f64]) -> Result<Cells> {
        Ok(Cells { first: self.span(|writer| writer.append(cells))?.start / size_of::<f64>(), stride: 1 })
    }

    pub(crate) fn lists<'a, T: Pod>(&mut self, lists: impl IntoIterator<Item = &'a [T]>) -> Result<Lists> {
        let mut ends = Vec::new();
        let items = self.span(|writer| {
            lists.into_iter().try_for_each(|list| {
                ends.push(ends.last().unwrap_or(&0) + list.len() as u64);
                writer.append(list)
            })
        })?;
        Ok(Lists { items, ends: self.span(|writer| writer.append(&ends))? })
    }

    pub(crate) fn strings<'a>(&mut self, strings: impl IntoIterator<Item = &'a str>) -> Result<Lists> {
        self.lists(strings.into_iter().map(str::as_bytes))
    }
}

fn cannot_write(folder: &Path) -> String {
    format!("cannot write the dataset in {}", folder.display())
}

fn to_cells<'a>(
    values: impl IntoIterator<Item = Option<&'a str>>,
    mut index: impl FnMut(&'a str) -> f64,
) -> Vec<f64> {
    values.into_iter().map(|value| value.map_or(f64::NAN, &mut index)).collect()
}

fn check_indices(name: &str, indices: impl Iterator<Item = usize>, labels: usize) -> Result<()> {
    match indices.max() {
        Some(index) if index >= labels => {
            Err(Error::new(format!("`{name}` has the class {index}, and only {labels} labels")))
        }
        _ => Ok(()),
    }
}
