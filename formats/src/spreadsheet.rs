//! CSV that is safe to open in a spreadsheet.

use std::borrow::Cow;

/// `text` as a cell: quoted where it must be, and after an apostrophe if it would pass for a formula.
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number();
    let text: Cow<str> = if is_formula { format!("'{text}").into() } else { text.into() };
    if text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text
    }
}
