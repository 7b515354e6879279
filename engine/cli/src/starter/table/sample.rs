//! What one pass over a table tells about its columns.

use std::collections::BTreeMap;

use engine_core::{Error, OneOrMany, Result};
use engine_data::{DatasetWriter, Preprocessing, Pretrained, Task};
use engine_formats::table::{Kind, Labels, Table, same_name};
use ndarray::ArrayView1;

use super::{MOST_CLASSES, spelled};

const SAMPLED_ROWS: usize = 5_000;
/// Names and addresses are shorter than this on average, and sentences are longer.
const PROSE_WORDS: usize = 6;

/// What the user said about columns, in the fields of `data::table`.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(super) struct Choices {
    drop: OneOrMany<String>,
    types: BTreeMap<String, String>,
}

impl Choices {
    fn kind(&self, table: &Table, column: &str) -> Result<Kind> {
        let given = self.types.iter().find(|(name, _)| same_name(name, column));
        match given.map(|(_, kind)| kind.as_str()) {
            None => Ok(table.infer(column)?),
            Some("number") => Ok(Kind::Number),
            Some("category") => Ok(Kind::Category),
            Some("date") => Ok(Kind::Date),
            Some("text") => Ok(Kind::Text),
            Some(other) => Err(Error::unknown("type", other, ["number", "category", "date", "text"])),
        }
    }
}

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
    pub fn of(table: &Table, targets: &[String], choices: &Choices) -> Result<Self> {
        let dropped =
            choices.drop.iter().map(|name| spelled(table.names(), name)).collect::<Result<Vec<_>>>()?;
        let inputs = table.names().iter().filter(|name| !targets.contains(name) && !dropped.contains(name));
        let columns = targets.iter().chain(inputs).map(|name| Ok((name.clone(), choices.kind(table, name)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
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

    /// The names of the columns that hold sentences, and of those that hold a few words, as titles and names do.
    pub fn prose_and_phrases(&self) -> (Vec<&str>, Vec<&str>) {
        let texts = self.inputs.iter().filter(|column| column.is_text_of(2));
        let (prose, phrases): (Vec<_>, _) = texts.partition(|column| column.is_text_of(PROSE_WORDS));
        [prose, phrases].map(|columns| columns.iter().map(|column| column.name.as_str()).collect()).into()
    }

    pub fn first_date(&self) -> Option<&str> {
        self.inputs.iter().find(|column| column.kind == Kind::Date).map(|column| column.name.as_str())
    }

    /// Whether training would use any column but these `texts`. It leaves out empty ones and identifiers.
    pub fn has_features(&self, texts: &[&str]) -> Result<bool> {
        let mut writer = DatasetWriter::in_memory();
        // Fitting needs some target, and no column has an empty name.
        writer.numbers("", ArrayView1::from(&vec![0.0; self.rows.min(SAMPLED_ROWS)]))?;
        writer.target(Task::Regression, &[""])?;
        for column in self.inputs.iter().filter(|column| !texts.contains(&column.name.as_str())) {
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

    /// Whether it holds texts that mostly differ, with at least this many words on average.
    fn is_text_of(&self, least_words: usize) -> bool {
        if self.kind != Kind::Category {
            return self.kind == Kind::Text;
        }
        let mut texts: Vec<&str> = self.texts().flatten().collect();
        let (count, words) =
            (texts.len(), texts.iter().map(|text| text.split_whitespace().count()).sum::<usize>());
        texts.sort_unstable();
        texts.dedup();
        texts.len() * 2 > count && words >= least_words * count
    }
}
