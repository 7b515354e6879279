//! Cells that are safe to open in a spreadsheet.

use std::borrow::Cow;

/// `text` with an apostrophe before it, if a spreadsheet would take it for a formula.
pub fn as_text(text: &str) -> Cow<'_, str> {
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number() {
        format!("'{text}").into()
    } else {
        text.into()
    }
}
