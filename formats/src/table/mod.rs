//! Tables as people save them.
//!
//! [`Table::open`] finds the layout and looks at the first rows, [`Table::infer`] proposes each
//! column's type, and [`Table::read`] converts every row on all cores, in bounded memory. A cell that
//! does not fit its column is an error that names the line and the option that settles it.

mod block;
mod categories;
mod convert;
mod date;
mod delimited;
mod json_lines;
mod labels;
mod names;
mod number;
mod parquet;
mod profile;
mod rows;
mod short_number;
mod totals;

pub use block::Block;
pub use labels::Labels;
pub use names::{NameIndex, same_name};

use crate::{Error, Result};
use block::Merger;
use categories::Categories;
use convert::{Column, Converter};
use profile::Profile;
use rows::Rows;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::RwLock;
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
    /// `decimal_comma`, for a file whose own cells do not tell.
    pub decimal_comma_if_unsure: Option<bool>,
    /// `day_first`, likewise.
    pub day_first_if_unsure: Option<bool>,
    /// The currency or unit that a column's numbers may carry, by its name in [`Table::read`].
    pub units: BTreeMap<String, String>,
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
    /// The number of texts above it in its column. Each [`Block`] has the texts of its own rows.
    Text,
}

/// One or more files with the same columns, in any order.
pub struct Table {
    files: Vec<File>,
    options: Options,
    /// Columns that are numbers only as far as their first rows tell.
    perhaps_codes: BTreeSet<String>,
}

struct File {
    path: PathBuf,
    rows: Box<dyn Rows>,
    index: NameIndex,
    profiles: Vec<Profile>,
}

/// What [`Table::read`] found besides the cells.
#[derive(Debug)]
pub struct Contents {
    /// The number of rows in each file.
    pub rows: Vec<usize>,
    /// For each column that was read, the names of its categories.
    pub labels: Vec<Labels>,
}

impl Table {
    /// Opens files of delimited text, JSON Lines or Parquet. The first one names the columns.
    pub fn open(paths: &[impl AsRef<Path>], options: &Options) -> Result<Self> {
        let files = paths.iter().map(|path| {
            let path = path.as_ref();
            let rows = rows::open(path, options)?;
            let (index, profiles) = (NameIndex::new(rows.names()), Profile::of_columns(&*rows, options)?);
            Ok(File { path: path.into(), rows, index, profiles })
        });
        Ok(Self {
            files: files.collect::<Result<_>>()?,
            options: options.clone(),
            perhaps_codes: BTreeSet::new(),
        })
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
        Ok(self.pooled(name)?.kind())
    }

    /// Makes a code such as `007` an error in a column of numbers, if it would have changed what
    /// [`infer`](Self::infer) says had it stood in the first rows.
    pub fn refuse_late_codes(&mut self, name: &str) -> Result<()> {
        if !self.pooled(name)?.has_fractions() {
            self.perhaps_codes.insert(name.into());
        }
        Ok(())
    }

    fn pooled(&self, name: &str) -> Result<Profile> {
        let mut pooled = Profile::default();
        for file in &self.files {
            pooled.absorb(&file.profiles[file.position(name)?]);
        }
        Ok(pooled)
    }

    /// The currency or unit of a column of numbers, or nothing. It is dropped, not converted, so all files
    /// must have the same.
    pub fn unit(&self, name: &str) -> Result<&str> {
        if let Some(given) = self.options.units.get(name) {
            return Ok(given);
        }
        let mut first = "";
        for file in &self.files {
            match file.profiles[file.position(name)?].unit() {
                unit if first.is_empty() => first = unit,
                unit if unit.is_empty() || unit == first => {}
                unit => {
                    let cause =
                        format!("column `{name}` is in `{unit}` here and in `{first}` in another file");
                    return Err(Error::new(&file.path, cause));
                }
            }
        }
        Ok(first)
    }

    /// Reads the given columns of every file. `sink` gets the rows in order.
    pub fn read<E: From<Error> + Send>(
        &self,
        columns: &[(String, Kind)],
        mut sink: impl FnMut(&Block) -> std::result::Result<(), E> + Send,
    ) -> std::result::Result<Contents, E> {
        let categories: Vec<RwLock<Categories>> = columns.iter().map(|_| RwLock::default()).collect();
        let mut merger = Merger::new(columns.iter().map(|(_, kind)| *kind).collect(), &categories);
        let converters = self.files.iter().map(|file| self.converter(file, columns, &categories));
        let mut rows = Vec::new();
        for (file, converter) in self.files.iter().zip(converters.collect::<Result<Vec<_>>>()?) {
            let (mut count, mut totals) = (0, Totals::new(columns.len()));
            let mut refusal = None;
            let read = file.rows.read(&converter, &mut |mut block| {
                count += block.rows;
                if u32::try_from(count).is_err() {
                    return Err(Error::new(&file.path, format!("a table has at most {} rows", u32::MAX)));
                }
                merger.merge(&mut block);
                refusal = sink(&block).err();
                totals.add(block);
                if refusal.is_some() { Err(Error::new(&file.path, "reading was stopped")) } else { Ok(()) }
            });
            refusal.map_or(read.map_err(E::from), Err)?;
            if count == 0 {
                return Err(Error::new(&file.path, "the table has no rows").into());
            }
            if totals.end_the_file(count, &merger) {
                let cause =
                    "the last row is a total of those above it; delete it, or set `comment` to how it starts";
                return Err(Error::new(&file.path, cause).into());
            }
            rows.push(count);
        }
        Ok(Contents { rows, labels: merger.finish() })
    }

    fn converter<'a>(
        &'a self,
        file: &File,
        columns: &'a [(String, Kind)],
        categories: &'a [RwLock<Categories>],
    ) -> Result<Converter<'a>> {
        let (mut numbers, options) = (Profile::default(), &self.options);
        file.profiles
            .iter()
            .filter(|column| column.kind() == Kind::Number)
            .for_each(|column| numbers.absorb(column));
        let columns = columns.iter().zip(categories).map(|((name, kind), categories)| {
            let position = file.position(name)?;
            let unit = if *kind == Kind::Number { self.unit(name)? } else { "" };
            let parser =
                file.profiles[position].parser((*kind, unit), &numbers, file.rows.delimiter(), options);
            let parser =
                parser.map_err(|(line, cause)| file.rows.fault(line, format!("column `{name}`: {cause}")))?;
            let refuses_codes = self.perhaps_codes.contains(name);
            Ok(Column { name, position, parser, refuses_codes, categories, options })
        });
        Ok(Converter { columns: columns.collect::<Result<_>>()? })
    }
}

impl File {
    fn position(&self, name: &str) -> Result<usize> {
        let names = self.rows.names();
        self.index.find(name).ok_or_else(|| {
            let listed: Vec<String> = names.iter().take(30).map(|name| format!("`{name}`")).collect();
            Error::new(&self.path, format!("there is no column `{name}`; the file has {}", listed.join(", ")))
        })
    }
}
