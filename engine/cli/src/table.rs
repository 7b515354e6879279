use std::fmt;
use std::io::Write;

use engine_formats::spreadsheet::csv_cell;
use tabwriter::TabWriter;

/// Rows of text under a header, shown in aligned columns.
#[derive(Default)]
pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new<S: ToString>(header: impl IntoIterator<Item = S>) -> Self {
        let mut table = Table(Vec::new());
        table.row(header);
        table
    }

    pub fn row<S: ToString>(&mut self, cells: impl IntoIterator<Item = S>) {
        self.0.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }

    /// As CSV in which a spreadsheet takes no text for a formula.
    pub fn to_csv(&self) -> String {
        let line = |row: &Vec<String>| Vec::from_iter(row.iter().map(|cell| csv_cell(cell))).join(",") + "\n";
        self.0.iter().map(line).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut writer = TabWriter::new(Vec::new());
        for row in &self.0 {
            // Users' text must not move the columns or drive the terminal.
            let cells: Vec<_> = row.iter().map(|cell| cell.replace(char::is_control, " ")).collect();
            writeln!(writer, "{}", cells.join("\t")).map_err(|_| fmt::Error)?;
        }
        let text = writer.into_inner().map_err(|_| fmt::Error)?;
        String::from_utf8_lossy(&text).lines().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}
