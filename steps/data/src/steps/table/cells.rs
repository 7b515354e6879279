//! A table's cells into a dataset, as they are read.

use super::images;
use crate::DatasetWriter;
use crate::dataset::schema::{Cells, Lists, Storage};
use engine_core::{Context, Result};
use engine_formats::table::{Block, Kind, Labels, NameIndex, Table};
use engine_formats::{Spool, Spooled};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Columns that are written, and not yet added to the dataset.
pub(crate) struct Written {
    columns: Vec<Column>,
    index: NameIndex,
    first_cell: usize,
    /// The number of rows in each part.
    pub rows: Vec<usize>,
}

struct Column {
    name: String,
    kind: Kind,
    /// Its categories, or the texts of a column that is kept.
    labels: Labels,
    kept: Vec<f64>,
    /// Whether `kept` differs from the cells that were written.
    is_changed: bool,
    /// The texts of a column that is not kept, and the byte at which each ends.
    texts: Option<[Spooled; 2]>,
}

/// What is set aside from a column while the cells of all are written.
enum Aside {
    Kept(Vec<f64>, Labels),
    Texts { spools: Box<[Spool; 2]>, bytes: u64 },
}

impl Aside {
    fn add(&mut self, block: &Block, column: usize, (kind, width): (Kind, usize)) -> Result<()> {
        match self {
            Self::Kept(cells, texts) => {
                cells.extend(block.cells().iter().skip(column).step_by(width));
                if kind == Kind::Text {
                    texts.extend(block.texts(column).iter());
                }
            }
            Self::Texts { spools, bytes } => {
                spools[0].append(block.texts(column).joined().as_bytes())?;
                for text in block.texts(column).iter() {
                    *bytes += text.len() as u64;
                    spools[1].append(&bytes.to_le_bytes())?;
                }
            }
        }
        Ok(())
    }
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
        let aside = |(name, kind): &(String, Kind)| match kind {
            _ if keep(name) => Some(Aside::Kept(Vec::new(), Labels::default())),
            Kind::Text => Some(Aside::Texts { spools: Box::new([writer.spool(), writer.spool()]), bytes: 0 }),
            _ => None,
        };
        let mut asides: Vec<Option<Aside>> = columns.iter().map(aside).collect();
        let (mut rows, mut categories) = Default::default();
        let span = writer.span(|writer| {
            let contents = table.read(&columns, |block| {
                context.map_or(Ok(()), Context::stop_if_interrupted)?;
                for (index, aside) in asides.iter_mut().enumerate() {
                    aside
                        .iter_mut()
                        .try_for_each(|aside| aside.add(block, index, (columns[index].1, columns.len())))?;
                }
                writer.append(block.cells())
            })?;
            (rows, categories) = (contents.rows, contents.labels);
            Ok(())
        })?;
        let index = NameIndex::new(&Vec::from_iter(columns.iter().map(|(name, _)| name)));
        let columns =
            columns.into_iter().zip(categories).zip(asides).map(|(((name, kind), labels), aside)| {
                let mut column =
                    Column { name, kind, labels, kept: Vec::new(), is_changed: false, texts: None };
                match aside {
                    Some(Aside::Kept(cells, texts)) if kind == Kind::Text => {
                        (column.kept, column.labels) = (cells, texts)
                    }
                    Some(Aside::Kept(cells, _)) => column.kept = cells,
                    Some(Aside::Texts { spools, .. }) => {
                        let [items, ends] = spools.map(Spool::finish);
                        column.texts = Some([items?, ends?]);
                    }
                    None => {}
                }
                Ok(column)
            });
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            index,
            first_cell: span.start / size_of::<f64>(),
            rows,
        })
    }

    fn position(&self, name: &str) -> usize {
        self.index.find(name).expect("only columns that were read are asked for")
    }

    /// The names of the columns, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn kind(&self, name: &str) -> Kind {
        self.columns[self.position(name)].kind
    }

    /// The cells of a column that was kept.
    pub fn cells(&self, name: &str) -> &[f64] {
        &self.columns[self.position(name)].kept
    }

    pub fn labels(&self, name: &str) -> &Labels {
        &self.columns[self.position(name)].labels
    }

    /// Adds a column to the dataset.
    pub fn add(&self, writer: &mut DatasetWriter, name: &str) -> Result<()> {
        let position = self.position(name);
        let Column { kind, labels, texts, kept, is_changed, .. } = &self.columns[position];
        let as_read = Cells { first: self.first_cell + position, stride: self.columns.len() };
        let cells = if *is_changed { writer.cells(kept)? } else { as_read };
        let storage = match (kind, texts) {
            (Kind::Number, _) => Storage::Number { cells },
            (Kind::Date, _) => Storage::Date { cells },
            (Kind::Category, _) => {
                Storage::Category { cells, names: writer.strings(labels.iter())?, declared: false }
            }
            (Kind::Text, None) => Storage::Text { cells, texts: writer.strings(labels.iter())? },
            (Kind::Text, Some([items, ends])) => Storage::Text {
                cells,
                texts: Lists { items: writer.values(items)?, ends: writer.values(ends)? },
            },
        };
        writer.add(name, self.rows.iter().sum(), storage)
    }

    /// The rows of each part.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.rows.iter().scan(0, |end, rows| Some(std::mem::replace(end, *end + rows)..*end))
    }

    /// Takes the values from some rows of a column that was kept.
    pub fn erase(&mut self, name: &str, rows: Range<usize>) {
        let position = self.position(name);
        self.columns[position].kept[rows].fill(f64::NAN);
        self.columns[position].is_changed = true;
    }

    /// The images in `folder` that a kept column names, given each part's split.
    pub fn files<'a>(
        &'a self,
        name: &str,
        splits: impl IntoIterator<Item = &'a str>,
        folder: &Path,
    ) -> Result<Vec<PathBuf>> {
        let (cells, labels) = (self.cells(name), self.labels(name));
        let rows = self.ranges().zip(splits).flat_map(|(rows, split)| rows.map(move |row| (row, split)));
        images::files(name, &Vec::from_iter(rows.map(|(row, split)| (labels.get(cells[row]), split))), folder)
    }
}
