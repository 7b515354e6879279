//! Targets with any number of labels in a row.

use super::{Targeting, Written};
use crate::preprocessing::target::sort_labels;
use crate::{DatasetWriter, Task};
use engine_core::{Error, Result};
use engine_formats::table::{Kind, LIST_SEPARATOR};
use ndarray::Array2;
use std::collections::{BTreeMap, BTreeSet};

/// The column that several label columns become.
const LABELS: &str = "labels";

impl Targeting {
    /// The labels that one column lists in each cell.
    pub(super) fn write_label_lists(
        &self,
        writer: &mut DatasetWriter,
        table: &Written,
        name: &str,
        labelled: &[bool],
    ) -> Result<()> {
        let separator = self.label_separator.as_deref().unwrap_or(LIST_SEPARATOR);
        let labels_of = |&cell: &f64| {
            let items = table.labels(name).get(cell).unwrap_or_default().split(separator);
            items.map(str::trim).filter(|label| !label.is_empty()).map(|label| self.renamed(label)).collect()
        };
        let rows: Vec<Vec<&str>> = table.cells(name).iter().map(labels_of).collect();
        if rows.iter().all(|labels| labels.len() < 2) && self.label_separator.is_none() {
            return Err(Error::new(format!("no row of `{name}` has several labels"))
                .hint("set `label_separator`")
                .at("task"));
        }
        let mut labels: Vec<String> =
            BTreeSet::from_iter(rows.iter().flatten()).into_iter().map(|label| label.to_string()).collect();
        sort_labels(&mut labels);
        self.check_spellings(name, &labels)?;
        if labels.len().saturating_mul(rows.len()) > 1 << 30 {
            return Err(Error::new(format!(
                "{} labels in {} rows are over the limit of 2^30 in all",
                labels.len(),
                rows.len()
            ))
            .at("target"));
        }
        let index: BTreeMap<&str, usize> = labels.iter().map(String::as_str).zip(0..).collect();
        let mut sets = no_labels(labelled, labels.len());
        rows.iter()
            .enumerate()
            .for_each(|(row, labels)| labels.iter().for_each(|label| sets[[row, index[label]]] = 1.0));
        writer.label_sets(name, &labels, sets.view())?;
        writer.target(Task::MultiLabel, &[name])
    }
}

/// Sets that are empty, or have no value in the rows that are not `labelled`.
fn no_labels(labelled: &[bool], labels: usize) -> Array2<f32> {
    Array2::from_shape_fn((labelled.len(), labels), |(row, _)| if labelled[row] { 0.0 } else { f32::NAN })
}

/// One label for each column, whose cells say whether it applies.
pub(super) fn write_label_columns(
    writer: &mut DatasetWriter,
    table: &Written,
    names: &[String],
    labelled: &[bool],
) -> Result<()> {
    let mut sets = no_labels(labelled, names.len());
    for (name, mut column) in names.iter().zip(sets.columns_mut()) {
        for (&cell, out) in table.cells(name).iter().zip(&mut column).filter(|(cell, _)| !cell.is_nan()) {
            let text = if table.kind(name) == Kind::Number {
                cell.to_string()
            } else {
                table.labels(name).get(cell).unwrap_or_default().to_lowercase()
            };
            *out =
                match text.as_str() {
                    "1" | "true" | "yes" | "y" => 1.0,
                    "0" | "false" | "no" | "n" => 0.0,
                    _ => return Err(Error::new(format!(
                        "`{name}` has `{text}`, and a label's column holds 1 or 0, true or false, yes or no"
                    ))
                    .at("target")),
                };
        }
    }
    writer.label_sets(LABELS, names, sets.view())?;
    writer.target(Task::MultiLabel, &[LABELS])
}
