//! A table's cells into a dataset, as they are read.

use crate::DatasetWriter;
use crate::dataset::schema::{Cells, Storage};
use engine_core::{Context, Error, Result};
use engine_formats::table::{Kind, Labels, Table};
use std::path::{Component, Path, PathBuf};

/// Columns that are written, and not yet added to the dataset.
pub(crate) struct Written {
    columns: Vec<(String, Kind)>,
    first_cell: usize,
    /// The number of rows in each file.
    pub rows: Vec<usize>,
    labels: Vec<Labels>,
    kept: Vec<Vec<f64>>,
}

impl Written {
    /// Reads `columns`. The cells of those that `keep` names also stay in memory.
    pub fn new(
        writer: &mut DatasetWriter,
        table: &Table,
        columns: Vec<(String, Kind)>,
        keep: impl Fn(&str) -> bool,
        context: Option<&Context>,
    ) -> Result<Self> {
        let wanted: Vec<usize> = (0..columns.len()).filter(|&index| keep(&columns[index].0)).collect();
        let mut kept = vec![Vec::new(); columns.len()];
        let (mut rows, mut labels) = Default::default();
        let span = writer.span(|writer| {
            let contents = table.read(&columns, |cells| {
                context.map_or(Ok(()), Context::stop_if_interrupted)?;
                wanted
                    .iter()
                    .for_each(|&index| kept[index].extend(cells.iter().skip(index).step_by(columns.len())));
                writer.append(cells)
            })?;
            (rows, labels) = (contents.rows, contents.labels);
            Ok(())
        })?;
        Ok(Self { columns, first_cell: span.start / size_of::<f64>(), rows, labels, kept })
    }

    fn position(&self, name: &str) -> usize {
        self.columns
            .iter()
            .position(|(other, _)| other == name)
            .expect("only columns that were read are asked for")
    }

    /// The names of the columns, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    pub fn kind(&self, name: &str) -> Kind {
        self.columns[self.position(name)].1
    }

    /// The cells of a column that was kept.
    pub fn cells(&self, name: &str) -> &[f64] {
        &self.kept[self.position(name)]
    }

    pub fn labels(&self, name: &str) -> &Labels {
        &self.labels[self.position(name)]
    }

    /// Adds a column as it was read.
    pub fn add(&self, writer: &mut DatasetWriter, name: &str) -> Result<()> {
        let cells = Cells { first: self.first_cell + self.position(name), stride: self.columns.len() };
        let storage = match self.kind(name) {
            Kind::Number => Storage::Number { cells },
            Kind::Date => Storage::Date { cells },
            Kind::Category => {
                Storage::Category { cells, names: writer.strings(self.labels(name).iter())?, declared: false }
            }
            Kind::Text => Storage::Text { cells, texts: writer.strings(self.labels(name).iter())? },
        };
        writer.add(name, self.rows.iter().sum(), storage)
    }

    /// The files that a kept column names. They must be inside `folder`, as only that counts in the step's ID.
    pub fn files(&self, name: &str, folder: &Path) -> Result<Vec<PathBuf>> {
        let file = |(row, &cell): (usize, &f64)| {
            let fault = |cause: String| Error::new(format!("column `{name}`, row {}: {cause}", row + 1));
            let written = self.labels(name).get(cell).ok_or_else(|| fault("it names no image".into()))?;
            let relative = PathBuf::from(written.replace('\\', "/"));
            if !relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(fault(format!("`{written}` must be a path inside the folder of images")));
            }
            Ok(folder.join(relative))
        };
        self.cells(name).iter().enumerate().map(file).collect()
    }
}
