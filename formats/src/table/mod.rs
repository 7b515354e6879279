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
mod file;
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
pub use categories::plain_spelling;
pub use file::Shard;
pub use labels::Labels;
pub use names::{NameIndex, same_name};
pub use number::is_scale;
pub use options::Options;
pub use rows::has_records;

use crate::{Error, Result};
use block::Merger;
use categories::Categories;
use convert::Column;
use file::File;
use profile::Profile;
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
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

/// One or more parts with the same columns, in any order. A part is one file, or the shards of one.
pub struct Table {
    files: Vec<File>,
    /// The files of each part.
    parts: Vec<Range<usize>>,
    options: Options,
    /// Columns in which `007` or `NA` may be a code, though their first rows do not say so.
    perhaps_codes: BTreeSet<String>,
}

/// What [`Table::read`] found besides the cells.
#[derive(Debug)]
pub struct Contents {
    /// The number of rows in each part.
    pub rows: Vec<usize>,
    /// For each column that was read, the names of its categories.
    pub labels: Vec<Labels>,
}

impl Table {
    /// Opens files of delimited text, JSON Lines or Parquet, each as a part. The first one names the columns.
    pub fn open(paths: &[impl AsRef<Path>], options: &Options) -> Result<Self> {
        let part = |path: &Path| [Shard::from(path.to_owned())];
        Self::open_shards(&Vec::from_iter(paths.iter().map(|path| part(path.as_ref()))), options)
    }

    /// Like [`open`](Self::open), with one or more files for each part.
    pub fn open_shards(parts: &[impl AsRef<[Shard]>], options: &Options) -> Result<Self> {
        let (mut files, mut ranges) = (Vec::new(), Vec::new());
        for shards in parts {
            // Collected first, so that the error is that of the first bad file whatever the threads did.
            let opened: Vec<_> = shards.as_ref().par_iter().map(|shard| File::open(shard, options)).collect();
            let mut opened = opened.into_iter().collect::<Result<Vec<_>>>()?;
            if let [first, rest @ ..] = &mut opened[..]
                && first.rows.omits_empty_columns()
            {
                rest.iter().for_each(|file| first.complete(&file.names, options));
                rest.iter_mut().for_each(|file| file.complete(&first.names, options));
            }
            ranges.push(files.len()..files.len() + opened.len());
            files.extend(opened);
        }
        Ok(Self { files, parts: ranges, options: options.clone(), perhaps_codes: BTreeSet::new() })
    }

    /// The columns' names.
    pub fn names(&self) -> &[String] {
        self.files.first().map_or(&[], |file| &file.names)
    }

    /// Lets a part lack these columns in all its files. They are then empty there.
    pub fn allow_absent(&mut self, names: &[String]) {
        for part in &self.parts {
            let files = &mut self.files[part.clone()];
            if files.iter().all(|file| names.iter().all(|name| file.index.find(name).is_none())) {
                files.iter_mut().for_each(|file| file.complete(names, &self.options));
            }
        }
    }

    /// What was found about each part's layout, to tell the user.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for part in &self.parts {
            let layouts =
                Vec::from_iter(self.files[part.clone()].iter().map(|file| (file, file.rows.describe())));
            for alike in layouts.chunk_by(|(_, a), (_, b)| a == b) {
                let (name, layout) = (alike[0].0.path.file_name().unwrap_or_default().display(), &alike[0].1);
                notes.push(match alike.len() - 1 {
                    0 => format!("{name}: {layout}"),
                    more => format!("{name} and {more} more file(s): {layout}"),
                });
            }
        }
        notes
    }

    /// Whether a column's first rows have JSON lists of plain values.
    pub fn has_lists(&self, name: &str) -> Result<bool> {
        Ok(self.pooled(name)?.lists > 0)
    }

    /// Whether a column's first rows have what cannot be read, such as records.
    pub fn is_unreadable(&self, name: &str) -> Result<bool> {
        Ok(self.pooled(name)?.unreadable > 0)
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
        let merges = |name: &str| self.options.merged_spellings.iter().any(|merged| same_name(merged, name));
        let categories =
            Vec::from_iter(columns.iter().map(|(name, _)| RwLock::new(Categories::new(merges(name)))));
        let mut merger = Merger::new(columns.iter().map(|(_, kind)| *kind).collect(), &categories);
        let unit =
            |(name, kind): &(String, Kind)| if *kind == Kind::Number { self.unit(name) } else { Ok("") };
        let units = columns.iter().map(unit).collect::<Result<Vec<_>>>()?;
        let wanted = self.files.iter().map(|file| self.columns_of(file, columns, &units, &categories));
        let (mut counts, mut total) = (Vec::new(), 0);
        for (file, wanted) in self.files.iter().zip(wanted.collect::<Result<Vec<_>>>()?) {
            let (mut count, mut totals) = (0, Totals::new(columns.len()));
            let mut refusal = None;
            let read = file.read(wanted, &mut |mut block| {
                count += block.rows;
                if u32::try_from(total + count).is_err() {
                    return Err(Error::new(&file.path, format!("a table has at most {} rows", u32::MAX)));
                }
                merger.merge(&mut block);
                refusal = sink(&block).err();
                totals.add(block);
                if refusal.is_some() { Err(Error::new(&file.path, "reading was stopped")) } else { Ok(()) }
            });
            refusal.map_or(read.map_err(E::from), Err)?;
            if let Some(what) = totals.find(count, &merger) {
                let cause = format!(
                    "a row at the end is {what} of those above it; delete it, or set `comment` to how it starts"
                );
                return Err(Error::new(&file.path, cause).into());
            }
            counts.push(count);
            total += count;
        }
        let rows_of = |part: &Range<usize>| match counts[part.clone()].iter().sum::<usize>() {
            0 => Err(Error::new(&self.files[part.start].path, "the table has no rows")),
            rows => Ok(rows),
        };
        let rows = self.parts.iter().map(rows_of).collect::<Result<_>>()?;
        Ok(Contents { rows, labels: merger.finish() })
    }

    fn columns_of<'a>(
        &'a self,
        file: &'a File,
        columns: &'a [(String, Kind)],
        units: &[&str],
        categories: &'a [RwLock<Categories>],
    ) -> Result<Vec<Column<'a>>> {
        let (numbers, options) = (file.numbers(), &self.options);
        let columns = columns.iter().zip(units).zip(categories).map(|(((name, kind), unit), categories)| {
            let position = file.position(name)?;
            let parser =
                file.profiles[position].parser((*kind, unit), &numbers, file.rows.delimiter(), options);
            let parser =
                parser.map_err(|(line, cause)| file.rows.fault(line, format!("column `{name}`: {cause}")))?;
            let refuses_codes = self.perhaps_codes.contains(name);
            let (markers, first_words) = (&file.markers[position], &file.profiles[position].distinct_words);
            Ok(Column { name, position, parser, refuses_codes, categories, markers, first_words })
        });
        columns.collect()
    }
}
