use super::Dataset;
use super::schema::{Column, Role, Storage, Task};
use crate::wording::list;
use std::collections::BTreeMap;

impl Dataset {
    /// The columns by type, the target and the size of each split, a line each.
    pub fn describe(&self) -> Vec<String> {
        let mut by_type = BTreeMap::<String, Vec<&str>>::new();
        for column in self.columns_in(Role::Input) {
            by_type.entry(describe_type(column)).or_default().push(&column.name);
        }
        let mut lines: Vec<String> =
            by_type.into_iter().map(|(kind, names)| format!("{kind}: {}", list(names))).collect();
        if let Some(target) = self.columns_in(Role::Target).next() {
            let classes = |count: usize, labels: String| format!("{count} classes ({labels})");
            let kind = match &target.storage {
                Storage::Category { names, .. } => classes(self.list_count(names), list(self.strings(names))),
                Storage::Mask { labels, .. } => classes(labels.len(), list(labels)),
                Storage::Array { labels, .. } if self.task() == Some(Task::MultiLabel) => {
                    format!("any of {}", list(labels))
                }
                Storage::Tokens { .. } => describe_type(target),
                _ => "regression".into(),
            };
            lines.push(format!("target {}: {kind}", list(self.columns_in(Role::Target))));
        }
        let documents = self.columns().iter().find_map(|column| match &column.storage {
            Storage::Document { ids, .. } => Some(ids),
            _ => None,
        });
        let sizes = self.0.schema.splits.iter().map(|(name, rows)| {
            let rows = self.0.split_rows[rows.clone()].iter();
            let size = documents
                .map_or(rows.len(), |ids| rows.map(|&row| self.list::<u32>(ids, row as usize).len()).sum());
            format!("{name} {size}")
        });
        lines.push(format!(
            "{}: {}",
            if documents.is_some() { "tokens" } else { "rows" },
            sizes.collect::<Vec<_>>().join(", ")
        ));
        lines
    }
}

fn describe_type(column: &Column) -> String {
    let noun = column.storage.noun();
    match &column.storage {
        Storage::Image { shape: [height, width, 1], .. } => format!("grey {noun} of {width}x{height}"),
        Storage::Image { shape: [height, width, _], .. } => format!("RGB {noun} of {width}x{height}"),
        Storage::Array { shape, .. } | Storage::Doubles { shape, .. } => format!("{noun} of shape {shape:?}"),
        Storage::Tokens { vocabulary, .. } => format!("{noun} below {vocabulary}"),
        Storage::Document { tokenizer, .. } => {
            format!("text with a vocabulary of {}", tokenizer.vocabulary())
        }
        _ => noun.into(),
    }
}
