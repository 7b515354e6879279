use std::collections::BTreeMap;

/// How to read a table. Whatever is left unset is found from the file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The separator between cells.
    pub delimiter: Option<u8>,
    /// Whether the first row holds the columns' names.
    pub header: Option<bool>,
    /// Names for the columns of a file without a header.
    pub columns: Option<Vec<String>>,
    /// Lines that start with this are skipped.
    pub comment: Option<String>,
    /// Lines to skip at the top.
    pub skip_rows: Option<u64>,
    /// Whether `"` encloses cells.
    pub quotes: Option<bool>,
    /// Whether `1,5` is one and a half.
    pub decimal_comma: Option<bool>,
    /// Whether `01/02/2024` is in February.
    pub day_first: Option<bool>,
    /// `decimal_comma`, for a file whose own cells do not tell.
    pub decimal_comma_if_unsure: Option<bool>,
    /// `day_first`, likewise.
    pub day_first_if_unsure: Option<bool>,
    /// The currency or unit that a column's numbers may carry, by its name.
    pub units: BTreeMap<String, String>,
    /// The cells that mean "no value", in place of the usual ones.
    pub missing: Option<Vec<String>>,
    /// `missing`, for single columns.
    pub missing_by_column: BTreeMap<String, Vec<String>>,
    /// The columns in which categories with the same [`plain_spelling`](super::plain_spelling) are one.
    pub merged_spellings: Vec<String>,
    /// Whether a line with all its cells empty is a row, if it has quotes or another row follows.
    pub keeps_empty_rows: bool,
    /// The text encoding, if it is not UTF-8 and the file has no byte-order mark.
    pub encoding: Option<String>,
}
