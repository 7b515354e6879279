//! What one pass over a table tells about its columns.

use engine_core::{Error, Result};
use engine_data::{DatasetWriter, Preprocessing, Pretrained, Task};
use engine_formats::table::{Kind, Labels, Table};
use ndarray::ArrayView1;

use super::MOST_CLASSES;

const SAMPLED_ROWS: usize = 5_000;
/// Names and addresses are shorter than this on average, and sentences are longer.
const PROSE_WORDS: usize = 6;

pub(super) struct Sample {
    /// The rows of the whole table that have a target.
    pub rows: usize,
    /// If there is one target and it is numbers: its values in rising order, or enough to rule out classes.
    pub target_values: Option<Vec<f64>>,
    inputs: Vec<Column>,
}

/// The first rows of a column.
struct Column {
    name: String,
    kind: Kind,
    cells: Vec<f64>,
    labels: Labels,
}

impl Sample {
    /// Reads every row, so that a fault anywhere in the file shows now.
    pub fn of(table: &Table, targets: &[String]) -> Result<Self> {
        let names = targets.iter().chain(table.names().iter().filter(|name| !targets.contains(name)));
        let columns = names.map(|name| Ok((name.clone(), table.infer(name)?))).collect::<Result<Vec<_>>>()?;
        let (mut rows, mut values, mut cells) = (0, Vec::new(), vec![Vec::new(); columns.len()]);
        let contents = table.read::<Error>(&columns, |block| {
            for row in block.cells().chunks_exact(columns.len()).filter(|row| !row[0].is_nan()) {
                rows += 1;
                if values.len() <= MOST_CLASSES && !values.contains(&row[0]) {
                    values.push(row[0]);
                }
                if rows <= SAMPLED_ROWS {
                    cells.iter_mut().zip(row).for_each(|(column, cell)| column.push(*cell));
                }
            }
            Ok(())
        })?;
        if values.len() == 1 && targets.len() == 1 {
            return Err(Error::new(format!("`{}` is the same in every row", targets[0])));
        }
        values.sort_by(f64::total_cmp);
        let target_values = (targets.len() == 1 && columns[0].1 == Kind::Number).then_some(values);
        let inputs = columns.into_iter().zip(cells).zip(contents.labels).skip(targets.len());
        let inputs = inputs.map(|(((name, kind), cells), labels)| Column { name, kind, cells, labels });
        Ok(Sample { rows, target_values, inputs: inputs.collect() })
    }

    /// The names of the columns that hold sentences.
    pub fn prose(&self) -> Vec<&str> {
        self.inputs.iter().filter(|column| column.is_prose()).map(|column| column.name.as_str()).collect()
    }

    /// Whether training would use any other column. It leaves out empty ones and identifiers.
    pub fn has_features(&self) -> Result<bool> {
        let mut writer = DatasetWriter::in_memory();
        // Fitting needs some target, and no column has an empty name.
        writer.numbers("", ArrayView1::from(&vec![0.0; self.rows.min(SAMPLED_ROWS)]))?;
        writer.target(Task::Regression, &[""])?;
        for column in self.inputs.iter().filter(|column| !column.is_prose()) {
            match column.kind {
                Kind::Category => writer.categories(&column.name, column.texts())?,
                _ => writer.numbers(&column.name, ArrayView1::from(&column.cells))?,
            }
        }
        let fit = || Preprocessing::fit(&writer.finish()?.split("train")?, &Pretrained::default());
        Ok(fit().is_ok())
    }
}

impl Column {
    fn texts(&self) -> impl Iterator<Item = Option<&str>> {
        self.cells.iter().map(|&cell| self.labels.get(cell))
    }

    fn is_prose(&self) -> bool {
        let mut texts: Vec<&str> =
            if self.kind == Kind::Category { self.texts().flatten().collect() } else { Vec::new() };
        let (count, words) =
            (texts.len(), texts.iter().map(|text| text.split_whitespace().count()).sum::<usize>());
        texts.sort_unstable();
        texts.dedup();
        texts.len() * 2 > count && words >= PROSE_WORDS * count
    }
}
