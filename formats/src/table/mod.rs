//! Tables as people save them.
//!
//! [`Table::open`] finds the layout and looks at the first rows, [`Table::infer`] proposes each
//! column's type, and [`Table::read`] converts every row on all cores, in bounded memory. A cell that
//! does not fit its column is an error that names the line and the option that settles it.

mod block;
mod categories;
mod chunks;
mod convert;
mod date;
mod delimited;
mod json_lines;
mod labels;
mod missing;
mod names;
mod number;
mod options;
mod parquet;
mod profile;
mod rows;
mod short_number;
mod totals;

pub use block::Block;
pub use labels::Labels;
pub use names::{NameIndex, same_name};
pub use number::is_scale;
pub use options::Options;

use crate::{Error, Result};
use block::Merger;
use categories::Categories;
use convert::{Column, Converter};
use missing::Markers;
use profile::Profile;
use rows::Rows;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::RwLock;
use totals::Totals;

/// Stands between the items of a JSON list that is read as [`Kind::Text`].
pub const LIST_SEPARATOR: &str = "\u{1f}";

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
    /// Columns in which `007` or `NA` may be a code, though their first rows do not say so.
    perhaps_codes: BTreeSet<String>,
}

struct File {
    path: PathBuf,
    rows: Box<dyn Rows>,
    index: NameIndex,
    profiles: Vec<Profile>,
    markers: Vec<Markers>,
    /// The units that the options give, by position.
    units: BTreeMap<usize, String>,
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
        let files = paths.iter().map(|path| File::open(path.as_ref(), options));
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
        let has_unit = self.given_unit(name).is_some_and(|unit| !unit.is_empty());
        Ok(if has_unit { Kind::Number } else { self.pooled(name)?.kind() })
    }

    /// Makes a code such as `007` an error in a column of numbers, if it would have changed what
    /// [`infer`](Self::infer) says had it stood in the first rows.
    pub fn refuse_late_codes(&mut self, name: &str) -> Result<()> {
        if !self.pooled(name)?.has_fractions() {
            self.perhaps_codes.insert(name.into());
        }
        Ok(())
    }

    /// Makes `NA` an error in a column of codes such as `EU`, unless its markers of no value are given.
    /// `gaps_are_values` spares a column whose only gaps are `NA`, for those to whom a gap is one more category.
    pub fn refuse_doubtful_na(&mut self, name: &str, gaps_are_values: bool) -> Result<()> {
        let (pooled, first) = (self.pooled(name)?, self.files.first());
        let is_settled =
            first.and_then(|file| Some(file.markers[file.index.find(name)?].are_given())) == Some(true);
        if !is_settled && pooled.has_codes_like_na() && (pooled.has_gaps() || !gaps_are_values) {
            self.perhaps_codes.insert(name.into());
        }
        Ok(())
    }

    fn given_unit(&self, name: &str) -> Option<&str> {
        let file = self.files.first()?;
        file.units.get(&file.index.find(name)?).map(String::as_str)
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
        if let Some(given) = self.given_unit(name) {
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

    /// Whether the first rows of a file show that `1,5` is one and a half there.
    pub fn has_decimal_commas(&self) -> bool {
        self.files.iter().any(|file| file.numbers().has_decimal_commas() == Some(true))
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
            if let Some(what) = totals.find(count, &merger) {
                let cause = format!(
                    "a row at the end is {what} of those above it; delete it, or set `comment` to how it starts"
                );
                return Err(Error::new(&file.path, cause).into());
            }
            rows.push(count);
        }
        Ok(Contents { rows, labels: merger.finish() })
    }

    fn converter<'a>(
        &'a self,
        file: &'a File,
        columns: &'a [(String, Kind)],
        categories: &'a [RwLock<Categories>],
    ) -> Result<Converter<'a>> {
        let (numbers, options) = (file.numbers(), &self.options);
        let columns = columns.iter().zip(categories).map(|((name, kind), categories)| {
            let position = file.position(name)?;
            let unit = if *kind == Kind::Number { self.unit(name)? } else { "" };
            let parser =
                file.profiles[position].parser((*kind, unit), &numbers, file.rows.delimiter(), options);
            let parser =
                parser.map_err(|(line, cause)| file.rows.fault(line, format!("column `{name}`: {cause}")))?;
            let refuses_codes = self.perhaps_codes.contains(name);
            let (markers, first_words) = (&file.markers[position], &file.profiles[position].distinct_words);
            Ok(Column { name, position, parser, refuses_codes, categories, markers, first_words })
        });
        Ok(Converter { columns: columns.collect::<Result<_>>()? })
    }
}

impl File {
    fn open(path: &Path, options: &Options) -> Result<Self> {
        let rows = rows::open(path, options)?;
        let index = NameIndex::new(rows.names());
        let mut markers = vec![Markers::new(options.missing.as_ref()); rows.names().len()];
        for (name, given) in &options.missing_by_column {
            index.find(name).into_iter().for_each(|position| markers[position] = Markers::new(Some(given)));
        }
        let units = options.units.iter().filter_map(|(name, unit)| Some((index.find(name)?, unit.clone())));
        let (units, profiles) = (units.collect(), Profile::of_columns(&*rows, &markers)?);
        Ok(Self { path: path.into(), rows, index, profiles, markers, units })
    }

    /// All its columns of numbers as one.
    fn numbers(&self) -> Profile {
        let mut numbers = Profile::default();
        let columns = self.profiles.iter().filter(|column| column.kind() == Kind::Number);
        columns.for_each(|column| numbers.absorb(column));
        numbers
    }

    fn position(&self, name: &str) -> Result<usize> {
        let names = self.rows.names();
        self.index.find(name).ok_or_else(|| {
            let listed: Vec<String> = names.iter().take(30).map(|name| format!("`{name}`")).collect();
            Error::new(&self.path, format!("there is no column `{name}`; the file has {}", listed.join(", ")))
        })
    }
}
