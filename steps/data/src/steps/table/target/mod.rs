//! A table's target: which task it is, and its labels.

mod label_sets;
mod unlabelled;

use super::cells::Written;
use super::spellings::lookalikes;
use crate::dataset::schema::{Cells, Storage};
use crate::preprocessing::target::sort_labels;
use crate::wording::list;
use crate::{DatasetWriter, Task};
use engine_core::{Auto, Error, OneOrMany, Result};
use engine_formats::table::Kind;
use label_sets::write_label_columns;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use unlabelled::{PLACEHOLDER, erase_placeholders};

/// With more different whole numbers than this, a target is a quantity.
const MAX_INFERRED_CLASSES: usize = 100;
/// From here on, different whole numbers are the same `f64`.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TableTask {
    /// One class for each row.
    Classification,
    /// A number for each target column.
    Regression,
    /// Any number of labels for each row.
    MultiLabel,
}

/// The fields that say what to predict.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Targeting {
    /// The column to predict, or several for regression or multiple labels. Rows without a value are left out.
    pub target: OneOrMany<String>,
    /// By default, text or two values are classes, and fractions or over 100 values are regression.
    task: Auto<TableTask>,
    /// New names for the target's labels, by their old ones.
    relabel: BTreeMap<String, String>,
    /// For multiple labels in one column: what stands between them. JSON lists need none.
    label_separator: Option<String>,
}

/// What splitting needs to know about the target.
#[derive(Default)]
pub(super) struct Outcome {
    /// Whether each row has a target. Empty if there is none.
    pub labelled: Vec<bool>,
    pub classes: Option<Vec<u32>>,
}

impl Targeting {
    pub fn validate(&self) -> Result<()> {
        match (self.task(), self.target.len()) {
            (Some(_), 0) => Err(Error::new("there is no `target` to learn").at("task")),
            (Some(TableTask::Classification), 2..) => {
                Err(Error::new("classification has one target column").at("target"))
            }
            (Some(TableTask::Regression), _) if !self.relabel.is_empty() => {
                Err(Error::new("regression has no labels").at("relabel"))
            }
            (task, columns)
                if self.label_separator.is_some()
                    && (task != Some(TableTask::MultiLabel) || columns != 1) =>
            {
                Err(Error::new("this is for a \"multi_label\" target in one column").at("label_separator"))
            }
            _ if self.label_separator.as_deref() == Some("") => {
                Err(Error::new("must not be empty").at("label_separator"))
            }
            _ => Ok(()),
        }
    }

    fn task(&self) -> Option<TableTask> {
        self.task.given().copied().or(self.label_separator.is_some().then_some(TableTask::MultiLabel))
    }

    pub fn has_task(&self) -> bool {
        self.task().is_some()
    }

    /// How to read a target column that would otherwise be read as `kind`.
    pub fn kind(&self, kind: Kind) -> Kind {
        match self.task() {
            Some(TableTask::Regression) => Kind::Number,
            Some(TableTask::MultiLabel) if self.target.len() == 1 => Kind::Text,
            None if kind == Kind::Number && self.relabel.is_empty() => Kind::Number,
            _ => Kind::Category,
        }
    }

    /// Adds the target, whose columns are spelled `names` in the table.
    pub fn write(
        &self,
        writer: &mut DatasetWriter,
        table: &mut Written,
        names: &[String],
    ) -> Result<Outcome> {
        let Some(first) = names.first() else { return Ok(Outcome::default()) };
        if !self.relabel.contains_key(PLACEHOLDER) {
            names.iter().for_each(|name| erase_placeholders(table, name));
        }
        let table = &*table;
        let mut labelled = vec![true; table.cells(first).len()];
        for name in names {
            labelled
                .iter_mut()
                .zip(table.cells(name))
                .for_each(|(labelled, cell)| *labelled &= !cell.is_nan());
        }
        if !labelled.contains(&true) {
            return Err(Error::new(format!("no row has a value for {}", list(names))).at("target"));
        }
        let mut classes = None;
        match self.task().map_or_else(|| infer(table, names), Ok)? {
            TableTask::Regression => {
                names.iter().try_for_each(|name| table.add(writer, name))?;
                writer.target(Task::Regression, names)?;
            }
            TableTask::Classification => classes = Some(self.write_classes(writer, table, first)?),
            TableTask::MultiLabel if names.len() == 1 => {
                // An empty cell is a row to which no label applies, unless its whole split is empty.
                for rows in table.ranges() {
                    let has_labels = labelled[rows.clone()].contains(&true);
                    labelled[rows].fill(has_labels);
                }
                self.write_label_lists(writer, table, first, &labelled)?;
            }
            TableTask::MultiLabel => write_label_columns(writer, table, names, &labelled)?,
        }
        Ok(Outcome { labelled, classes })
    }

    fn renamed<'a>(&'a self, label: &'a str) -> &'a str {
        self.relabel.get(label).map_or(label, String::as_str)
    }

    fn write_classes(&self, writer: &mut DatasetWriter, table: &Written, name: &str) -> Result<Vec<u32>> {
        let cells = table.cells(name);
        let numbers = if table.kind(name) == Kind::Number { distinct(cells) } else { Vec::new() };
        let spelled: Vec<String> =
            numbers.iter().map(f64::to_string).chain(table.labels(name).iter().map(Into::into)).collect();
        let mut is_used = vec![!numbers.is_empty(); spelled.len()];
        let categories = cells.iter().filter(|cell| numbers.is_empty() && !cell.is_nan());
        categories.for_each(|&cell| is_used[cell as usize] = true);
        let used = spelled.iter().zip(is_used).filter(|(_, is_used)| *is_used);
        let mut labels =
            Vec::from_iter(BTreeSet::from_iter(used.map(|(label, _)| self.renamed(label).to_owned())));
        sort_labels(&mut labels);
        self.check_relabel(&spelled)?;
        self.check_spellings(name, &labels)?;
        if self.task().is_none() && labels.len() > MAX_INFERRED_CLASSES.max(cells.len() / 2) {
            return Err(Error::new(format!("`{name}` is text that differs in most rows, such as {}", list(&labels[..2])))
                .hint("set `task` to \"regression\" if these are numbers, or to \"classification\" if they are classes")
                .at("target"));
        }
        let index: BTreeMap<&str, u32> = labels.iter().map(String::as_str).zip(0..).collect();
        let class_of: Vec<u32> =
            spelled.iter().map(|label| index.get(self.renamed(label)).copied().unwrap_or(0)).collect();
        let class = |&cell: &f64| {
            class_of[if numbers.is_empty() {
                cell as usize
            } else {
                numbers.partition_point(|&number| number < cell)
            }]
        };
        let mut classes = Vec::with_capacity(cells.len());
        let span = writer.span(|writer| {
            cells.chunks(1 << 14).try_for_each(|cells| {
                let index = |cell: &f64| if cell.is_nan() { f64::NAN } else { class(cell).into() };
                let indices: Vec<f64> = cells.iter().map(index).collect();
                classes.extend(indices.iter().map(|&index| index as u32));
                writer.append(&indices)
            })
        })?;
        let storage = Storage::Category {
            cells: Cells::in_span(&span),
            names: writer.strings(labels.iter().map(String::as_str))?,
            declared: false,
        };
        writer.add(name, cells.len(), storage)?;
        writer.target(Task::Classification, &[name])?;
        Ok(classes)
    }

    /// A label to rename may be absent from these files, unless it looks like a slip for one that is there.
    fn check_relabel(&self, spelled: &[String]) -> Result<()> {
        let untouched = || {
            spelled
                .iter()
                .filter(|label| self.relabel.iter().all(|(from, to)| from != *label && to != *label))
        };
        let is_slip = |from: &&String| {
            !spelled.contains(from) && from.len() > 2 && engine_core::near_miss(from, untouched()).is_some()
        };
        self.relabel
            .keys()
            .find(is_slip)
            .map_or(Ok(()), |from| Err(Error::unknown("label", from, untouched()).at("relabel")))
    }

    fn check_spellings(&self, name: &str, labels: &[String]) -> Result<()> {
        for [other, label] in lookalikes(labels.iter().map(String::as_str)) {
            if !self.relabel.contains_key(label) && !self.relabel.contains_key(other) {
                return Err(Error::new(format!(
                    "`{name}` has the labels `{other}` and `{label}`, which look like one class"
                ))
                .hint(format!(
                    "merge them with \"relabel\": {{{label:?}: {other:?}}}, or map one to itself to keep both"
                ))
                .at("target"));
            }
        }
        Ok(())
    }
}

/// A column's different numbers in rising order, stopping once there are too many for classes.
fn distinct(cells: &[f64]) -> Vec<f64> {
    let mut seen: Vec<f64> = Vec::new();
    for &cell in cells.iter().filter(|cell| !cell.is_nan()) {
        let at = seen.partition_point(|&other| other < cell);
        if seen.get(at) != Some(&cell) {
            seen.insert(at, cell + 0.0);
        }
        if seen.len() > MAX_INFERRED_CLASSES {
            break;
        }
    }
    seen
}

fn infer(table: &Written, names: &[String]) -> Result<TableTask> {
    let is_text = |name: &String| table.kind(name) != Kind::Number;
    let [name] = names else {
        let only_flags = names
            .iter()
            .all(|name| distinct(table.cells(name)).iter().all(|&cell| cell == 0.0 || cell == 1.0));
        return Ok(if only_flags || names.iter().any(is_text) {
            TableTask::MultiLabel
        } else {
            TableTask::Regression
        });
    };
    let values = distinct(table.cells(name));
    if !is_text(name) && values.len() <= 2 && values.iter().any(|value| value.abs() >= EXACT_BELOW) {
        Err(Error::new(format!("`{name}` has codes that are too long to tell apart as numbers"))
            .hint("set `task` to \"classification\"")
            .at("target"))
    } else if is_text(name) || values.len() <= 2 {
        Ok(TableTask::Classification)
    } else if values.len() > MAX_INFERRED_CLASSES || values.iter().any(|value| value.fract() != 0.0) {
        Ok(TableTask::Regression)
    } else {
        let (count, least, most) = (values.len(), values[0], values[values.len() - 1]);
        Err(Error::new(format!(
            "`{name}` has {count} whole numbers from {least} to {most}, which may be classes or a quantity"
        ))
        .hint("set `task` to \"classification\" or \"regression\"")
        .at("target"))
    }
}
