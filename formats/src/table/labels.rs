/// Strings stored end to end.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    text: String,
    ends: Vec<usize>,
}

impl Labels {
    /// The string that a cell stands for, or `None` if it has no value.
    pub fn get(&self, cell: f64) -> Option<&str> {
        (!cell.is_nan()).then(|| self.at(cell as usize))
    }

    /// The strings, in the order in which the file first has them.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.ends.len()).map(|index| self.at(index))
    }

    /// All the strings, with nothing between them.
    pub fn joined(&self) -> &str {
        &self.text
    }

    fn at(&self, index: usize) -> &str {
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub(super) fn push(&mut self, label: &str) -> usize {
        self.text.push_str(label);
        self.ends.push(self.text.len());
        self.ends.len() - 1
    }
}

impl<'a> Extend<&'a str> for Labels {
    fn extend<I: IntoIterator<Item = &'a str>>(&mut self, labels: I) {
        labels.into_iter().for_each(|label| _ = self.push(label));
    }
}
