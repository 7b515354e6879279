//! Where a task writes one example's cells.

use engine_core::Result;
use engine_train::task::Cells;

use super::masks::Masks;
use super::rows::Rows;

pub(super) struct Answer<'a, 'b> {
    pub rows: &'a mut Rows<'b>,
    pub masks: Option<&'a Masks<'b>>,
    pub example: usize,
    /// Whether its mask could be written.
    pub outcome: Result<()>,
}

impl Cells for Answer<'_, '_> {
    fn number(&mut self, value: f32) {
        self.rows.number(value);
    }

    fn exact_number(&mut self, value: f64) {
        self.rows.exact_number(value);
    }

    fn text(&mut self, text: &str) {
        self.rows.text(text);
    }

    fn list(&mut self, items: &[&str]) {
        self.rows.list(items);
    }

    fn mask(&mut self, classes: &[usize]) {
        self.outcome =
            self.masks.expect("only a target of pixels has masks").write(self.rows, self.example, classes);
    }
}
