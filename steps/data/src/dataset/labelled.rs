//! Whether a split has anything to be scored against.

use super::Split;
use super::schema::{Role, Storage};

impl Split {
    /// False if the dataset has a target, and none of these rows has a value for it.
    pub fn has_targets(&self) -> bool {
        self.dataset().columns_in(Role::Target).all(|column| match &column.storage {
            Storage::Number { cells } | Storage::Category { cells, .. } => {
                self.cells(*cells).any(|cell| !cell.is_nan())
            }
            Storage::Array { labels, values, .. } if !labels.is_empty() => {
                (0..self.len()).any(|example| !self.example::<f32>(values, labels.len(), example)[0].is_nan())
            }
            _ => true,
        })
    }
}
