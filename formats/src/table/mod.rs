//! Tables as people save them.
//!
//! [`Table::open`] finds the layout and looks at the first rows, [`Table::infer`] proposes each
//! column's type, and [`Table::read`] converts every row on all cores, in bounded memory. A cell that
//! does not fit its column is an error that names the line and the option that settles it.

mod block;
mod date;
mod delimited;
mod json_lines;
mod number;
mod parquet;
mod profile;
mod rows;
mod short_number;
mod totals;

pub use block::Labels;

use crate::{Error, Result, compose_accents};
use block::{Converter, Merger};
use profile::Profile;
use rows::Rows;
use std::path::{Path, PathBuf};
use totals::Totals;

/// Stands between the items of a JSON list that is read as [`Kind::Text`].
pub const LIST_SEPARATOR: &str = "\u{1f}";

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
    /// The cells that mean "no value", in place of the usual ones.
    pub missing: Option<Vec<String>>,
    /// The text encoding, if it is not UTF-8 and the file has no byte-order mark.
    pub encoding: Option<String>,
}

/// What a column is read as. Each cell becomes one `f64`, which is NaN if the cell has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The number itself.
    Number,
    /// Seconds since 1970 in UTC.
    Date,
    /// An index into the column's [`Labels`], which equal cells share.
    Category,
    /// An index into the column's [`Labels`], which has an entry for each cell.
    Text,
}

/// Whether two column names are the same but for letter case, spaces, dashes and underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    let letters = |name| compose_accents(name).replace([' ', '_', '-'], "").to_lowercase();
    letters(a) == letters(b)
}

/// The position of a column name: an exact match, else the only one that is the [`same_name`].
pub fn find_name<S: AsRef<str>>(names: &[S], name: &str) -> Option<usize> {
    names.iter().position(|other| other.as_ref() == name).or_else(|| {
        let mut alike = (0..names.len()).filter(|&index| same_name(names[index].as_ref(), name));
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// One or more files with the same columns, in any order.
pub struct Table {
    files: Vec<File>,
    options: Options,
}

struct File {
    path: PathBuf,
    rows: Box<dyn Rows>,
    profiles: Vec<Profile>,
}

/// What [`Table::read`] found besides the cells.
#[derive(Debug)]
pub struct Contents {
    /// The number of rows in each file.
    pub rows: Vec<usize>,
    /// For each column that was read, the strings that its cells index.
    pub labels: Vec<Labels>,
}

impl Table {
    /// Opens files of delimited text, JSON Lines or Parquet. The first one names the columns.
    pub fn open(paths: &[impl AsRef<Path>], options: &Options) -> Result<Self> {
        let files = paths.iter().map(|path| {
            let path = path.as_ref();
            let rows = rows::open(path, options)?;
            Ok(File { path: path.into(), profiles: Profile::of_columns(&*rows, options)?, rows })
        });
        Ok(Self { files: files.collect::<Result<_>>()?, options: options.clone() })
    }

    /// The columns' names.
    pub fn names(&self) -> &[String] {
        self.files.first().map_or(&[], |file| file.rows.names())
    }

    /// What was found about each file's layout, to tell the user.
    pub fn notes(&self) -> Vec<String> {
        let name = |file: &File| file.path.file_name().unwrap_or_default().display().to_string();
        self.files.iter().map(|file| format!("{}: {}", name(file), file.rows.describe())).collect()
    }

    /// The type that the first rows suggest for a column. Text is never inferred.
    pub fn infer(&self, name: &str) -> Result<Kind> {
        let mut pooled = Profile::default();
        for file in &self.files {
            pooled.absorb(&file.profiles[file.position(name)?]);
        }
        Ok(pooled.kind())
    }

    /// Units are dropped, not converted, so all files must have the same one.
    fn check_units(&self, name: &str) -> Result<()> {
        let mut first = None;
        for file in &self.files {
            let unit = &file.profiles[file.position(name)?].unit;
            if !unit.is_empty() && *first.get_or_insert(unit) != unit {
                let cause = format!(
                    "column `{name}` is in `{unit}` here and in `{}` in another file",
                    first.unwrap_or(unit)
                );
                return Err(Error::new(&file.path, cause));
            }
        }
        Ok(())
    }

    /// Reads the given columns of every file. `sink` gets whole rows of cells, in order.
    pub fn read<E: From<Error> + Send>(
        &self,
        columns: &[(String, Kind)],
        mut sink: impl FnMut(&[f64]) -> std::result::Result<(), E> + Send,
    ) -> std::result::Result<Contents, E> {
        for (name, _) in columns.iter().filter(|(_, kind)| *kind == Kind::Number) {
            self.check_units(name)?;
        }
        let mut merger = Merger::new(columns.iter().map(|(_, kind)| *kind));
        let mut rows = Vec::new();
        for file in &self.files {
            let (mut count, mut totals) = (0, Totals::new(columns.len()));
            let mut refusal = None;
            let read = file.rows.read(&file.converter(columns, &self.options)?, &mut |block| {
                count += block.rows();
                let cells = merger.merge(block);
                totals.add(&cells);
                refusal = sink(&cells).err();
                if refusal.is_some() { Err(Error::new(&file.path, "reading was stopped")) } else { Ok(()) }
            });
            refusal.map_or(read.map_err(E::from), Err)?;
            if count == 0 {
                return Err(Error::new(&file.path, "the table has no rows").into());
            }
            if totals.end_the_file(&merger) {
                let cause =
                    "the last row is a total of those above it; delete it, or set `comment` to how it starts";
                return Err(Error::new(&file.path, cause).into());
            }
            rows.push(count);
        }
        Ok(Contents { rows, labels: merger.finish() })
    }
}

impl File {
    fn position(&self, name: &str) -> Result<usize> {
        let names = self.rows.names();
        find_name(names, name).ok_or_else(|| {
            let listed: Vec<String> = names.iter().take(30).map(|name| format!("`{name}`")).collect();
            Error::new(&self.path, format!("there is no column `{name}`; the file has {}", listed.join(", ")))
        })
    }

    fn converter<'a>(&self, columns: &'a [(String, Kind)], options: &'a Options) -> Result<Converter<'a>> {
        let mut table = Profile::default();
        self.profiles
            .iter()
            .filter(|column| column.kind() == Kind::Number)
            .for_each(|column| table.absorb(column));
        let parsers = columns.iter().map(|(name, kind)| {
            let position = self.position(name)?;
            let parser = self.profiles[position].parser(*kind, &table, self.rows.delimiter(), options);
            let parser =
                parser.map_err(|(line, cause)| self.rows.fault(line, format!("column `{name}`: {cause}")))?;
            Ok((name.as_str(), position, parser))
        });
        Ok(Converter::new(parsers.collect::<Result<_>>()?, options))
    }
}
