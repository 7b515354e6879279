use engine_core::{Error, OneOrMany, OneOrMap, Result};
use engine_formats::table::{Options, is_scale, same_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The fields that say how a table's file is written. Whatever is left out is found from the file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reading {
    /// Names for the columns of a file without a header.
    pub(crate) columns: Option<Vec<String>>,
    /// Whether the first row holds the columns' names.
    header: Option<bool>,
    /// The character between cells. A space stands for any run of spaces.
    delimiter: Option<char>,
    /// Lines that start with this are skipped.
    comment: Option<String>,
    /// Lines to skip at the top.
    skip_rows: Option<u64>,
    /// Whether `"` encloses cells, or is an ordinary character.
    quotes: Option<bool>,
    /// The decimal mark, `.` or `,`.
    pub(crate) decimal: Option<char>,
    /// Whether `01/02/2024` is the first of February.
    day_first: Option<bool>,
    /// The cells that mean "no value", in place of `NA`, `?`, `null` and their like, for all columns or by
    /// column. An empty one always does.
    missing: Option<OneOrMap<Vec<String>>>,
    /// The file's encoding, such as `windows-1252`, if it is not UTF-8 and has no byte-order mark.
    pub(crate) encoding: Option<String>,
    /// By column, the currency or unit that its numbers may carry, or `""` for none. By default it is the
    /// first one that the column has.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) units: BTreeMap<String, String>,
    /// Columns in which categories that differ only in letter case, width or a final full stop are one, such as
    /// `Male` and `male`.
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    merge_spellings: OneOrMany<String>,
    /// Whether to leave out the images that cannot be read, and name them, in place of stopping.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) skip_unreadable: bool,
}

impl Reading {
    /// Refuses a value that no file could be read with.
    pub fn validate(&self) -> Result<()> {
        let fault = |field, cause| Err(Error::new(cause).at(field));
        match self {
            Self { delimiter: Some(c), .. } if !c.is_ascii() || "\"\r\n".contains(*c) => {
                fault("delimiter", "must be an ASCII character other than a quote or a line end")
            }
            Self { decimal: Some(c), .. } if !".,".contains(*c) => fault("decimal", "must be \".\" or \",\""),
            Self { comment: Some(mark), .. } if mark.is_empty() => fault("comment", "must not be empty"),
            Self { columns: Some(names), .. } if names.is_empty() => fault("columns", "must not be empty"),
            _ => Ok(()),
        }
    }

    /// Whether an error names one of these fields, which then settles it.
    pub fn is_named_in(error: &Error) -> bool {
        let schema = schemars::schema_for!(Self);
        let fields = schema.get("properties").and_then(|fields| fields.as_object());
        fields.into_iter().flatten().any(|(field, _)| error.message().contains(&format!("`{field}`")))
    }

    /// Each column that a field speaks of, with that field.
    pub(crate) fn named_columns(&self) -> impl Iterator<Item = (&String, &'static str)> {
        let missing = self.missing_by_column().into_iter().flat_map(BTreeMap::keys);
        let merged = self.merge_spellings.iter().map(|name| (name, "merge_spellings"));
        self.units
            .keys()
            .map(|name| (name, "units"))
            .chain(missing.map(|name| (name, "missing")))
            .chain(merged)
    }

    fn missing_by_column(&self) -> Option<&BTreeMap<String, Vec<String>>> {
        if let Some(OneOrMap::Map(by_column)) = &self.missing { Some(by_column) } else { None }
    }

    /// Refuses a table whose numbers are on another scale than those of `other`, which is called `whose`.
    /// As within a file, a bare number may stand for any unit but a factor such as `%`.
    pub(crate) fn check_units(
        own: Option<&Self>,
        other: Option<&Self>,
        is_shared: impl Fn(&str) -> bool,
        whose: &str,
    ) -> Result<()> {
        let (Some(own), Some(other)) = (own, other) else { return Ok(()) };
        for name in own.units.keys().chain(other.units.keys()).filter(|name| is_shared(name)) {
            let units = [own.unit(name), other.unit(name)];
            if units[0] != units[1] && (units.into_iter().any(is_scale) || !units.contains(&"")) {
                let [here, there] = units
                    .map(|unit| if unit.is_empty() { "bare numbers".into() } else { format!("`{unit}`") });
                return Err(Error::new(format!(
                    "column `{name}` is in {here} here, and in {there} in {whose}"
                )));
            }
        }
        Ok(())
    }

    fn unit(&self, column: &str) -> &str {
        self.units.iter().find(|(name, _)| same_name(name, column)).map_or("", |(_, unit)| unit)
    }

    /// Gives a column the unit that it has in `other`.
    pub(crate) fn adopt_unit(&mut self, column: &str, other: &Self) {
        if self.unit(column) != other.unit(column) {
            self.units.retain(|name, _| !same_name(name, column));
            self.units.insert(column.into(), other.unit(column).into());
        }
    }

    /// These fields, and those of `other` where they are left out. The encoding is each file's own, as a
    /// wrong one reads without an error.
    pub(crate) fn or(&self, other: &Self) -> Self {
        let (own, mut other) = (self.clone(), other.clone());
        other.units.retain(|name, _| !own.units.keys().any(|given| same_name(given, name)));
        Self {
            columns: own.columns.or(other.columns),
            header: own.header.or(other.header),
            delimiter: own.delimiter.or(other.delimiter),
            comment: own.comment.or(other.comment),
            skip_rows: own.skip_rows.or(other.skip_rows),
            quotes: own.quotes.or(other.quotes),
            decimal: own.decimal.or(other.decimal),
            day_first: own.day_first.or(other.day_first),
            missing: own.missing.or(other.missing),
            encoding: own.encoding,
            units: other.units.into_iter().chain(own.units).collect(),
            merge_spellings: OneOrMany([&own.merge_spellings[..], &other.merge_spellings[..]].concat()),
            skip_unreadable: own.skip_unreadable,
        }
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            columns: self.columns.clone(),
            header: self.header,
            delimiter: self.delimiter.map(|c| c as u8),
            comment: self.comment.clone(),
            skip_rows: self.skip_rows,
            quotes: self.quotes,
            decimal_comma: self.decimal.map(|c| c == ','),
            day_first: self.day_first,
            missing: if let Some(OneOrMap::One(markers)) = &self.missing {
                Some(markers.clone())
            } else {
                None
            },
            missing_by_column: self.missing_by_column().cloned().unwrap_or_default(),
            encoding: self.encoding.clone(),
            units: self.units.clone(),
            merged_spellings: self.merge_spellings.to_vec(),
            ..Options::default()
        }
    }
}
