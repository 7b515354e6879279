//! One file of a table, with what its first rows show.

use super::block::Block;
use super::convert::{Column, Converter};
use super::missing::Markers;
use super::profile::Profile;
use super::rows::{self, Cell, Emit, Rows};
use super::{Kind, NameIndex, Options};
use crate::{Error, Result};
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;
use std::mem::take;
use std::path::PathBuf;

/// A file that holds some of a table's rows.
#[derive(Clone, Debug)]
pub struct Shard {
    /// The file.
    pub path: PathBuf,
    /// Further columns, each with the cell that it has in all these rows, as a folder `year=2024` gives them.
    pub partition: Vec<(String, String)>,
}

impl Shard {
    /// The column and the cell that a folder's name stands for, if it is one of Hive's, such as `year=2024`.
    pub fn partition_of(folder: &str) -> Option<(String, String)> {
        let (column, cell) = folder.split_once('=').filter(|(column, _)| !column.is_empty())?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some((decoded(column), decoded(if cell == "__HIVE_DEFAULT_PARTITION__" { "" } else { cell })))
    }
}

impl From<PathBuf> for Shard {
    fn from(path: PathBuf) -> Self {
        Self { path, partition: Vec::new() }
    }
}

pub(super) struct File {
    pub path: PathBuf,
    pub rows: Box<dyn Rows>,
    /// The columns of `rows`, and then those of `constants`.
    pub names: Vec<String>,
    /// The one cell of each column that the file itself does not hold.
    constants: Vec<String>,
    pub index: NameIndex,
    pub profiles: Vec<Profile>,
    pub markers: Vec<Markers>,
    /// The units that the options give, by position.
    pub units: BTreeMap<usize, String>,
}

impl File {
    pub fn open(shard: &Shard, options: &Options) -> Result<Self> {
        let rows = rows::open(&shard.path, options)?;
        let (names, own) = (rows.names().to_vec(), NameIndex::new(rows.names()));
        let (constants, index, profiles, markers, units) = Default::default();
        let mut file =
            Self { path: shard.path.clone(), rows, names, constants, index, profiles, markers, units };
        for (name, cell) in shard.partition.iter().filter(|(name, _)| own.find(name).is_none()) {
            file.names.push(name.clone());
            file.constants.push(cell.clone());
        }
        file.apply(options);
        file.profiles = Profile::of_columns(&*file.rows, &file.markers)?;
        let constants = file.constants.iter().zip(&file.markers[file.profiles.len()..]);
        file.profiles.extend(constants.map(|(cell, markers)| Profile::of_constant(cell, markers)));
        Ok(file)
    }

    /// Gives it an empty column for each of `names` that it lacks.
    pub fn complete(&mut self, names: &[String], options: &Options) {
        let lacking = Vec::from_iter(names.iter().filter(|name| self.index.find(name).is_none()));
        for name in &lacking {
            self.names.push((*name).clone());
            self.constants.push(String::new());
            self.profiles.push(Profile::default());
        }
        if !lacking.is_empty() {
            self.apply(options);
        }
    }

    /// Finds the columns that the options speak of.
    fn apply(&mut self, options: &Options) {
        let index = NameIndex::new(&self.names);
        self.markers = vec![Markers::new(options.missing.as_ref()); self.names.len()];
        for (name, given) in &options.missing_by_column {
            if let Some(position) = index.find(name) {
                self.markers[position] = Markers::new(Some(given));
            }
        }
        let units = options.units.iter().filter_map(|(name, unit)| Some((index.find(name)?, unit.clone())));
        self.units = units.collect();
        self.index = index;
    }

    /// All its columns of numbers as one.
    pub fn numbers(&self) -> Profile {
        let mut numbers = Profile::default();
        let own = &self.profiles[..self.rows.names().len()];
        own.iter().filter(|column| column.kind() == Kind::Number).for_each(|column| numbers.absorb(column));
        numbers
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        self.index.find(name).ok_or_else(|| {
            let listed: Vec<String> = self.names.iter().take(30).map(|name| format!("`{name}`")).collect();
            Error::new(&self.path, format!("there is no column `{name}`; the file has {}", listed.join(", ")))
        })
    }

    /// Converts these columns of all rows.
    pub fn read(&self, columns: Vec<Column>, emit: &mut Emit) -> Result<()> {
        let own = self.rows.names().len();
        let is_own = Vec::from_iter(columns.iter().map(|column| column.position < own));
        let (columns, constants): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|column| column.position < own);
        let (converter, constants) = (Converter { columns }, Converter { columns: constants });
        if constants.columns.is_empty() {
            return self.rows.read(&converter, emit);
        }
        self.rows.read(&converter, &mut |block| {
            let repeated = |cell| vec![Cell::Raw(String::as_str(cell).into()); block.rows];
            let (cells, mut more) = (Vec::from_iter(self.constants.iter().map(repeated)), constants.block());
            let pushed = constants.push(&mut more, block.rows, |position| &cells[position - own][..]);
            pushed.map_err(|(_, cause)| Error::new(&self.path, format!("in its folder's name, {cause}")))?;
            emit(weave([more, block], &is_own))
        })
    }
}

/// The same rows with the columns of both blocks. Each column is the next of the first or of the second.
fn weave(mut blocks: [Block; 2], is_second: &[bool]) -> Block {
    let (mut woven, mut next) = (Block::new(is_second.len()), [0; 2]);
    woven.push_missing(blocks[0].rows);
    for (column, side) in is_second.iter().map(|&is_second| usize::from(is_second)).enumerate() {
        let block = &mut blocks[side];
        let cells = block.cells.iter().skip(next[side]).step_by(block.strings.len());
        let places = woven.cells.iter_mut().skip(column).step_by(is_second.len());
        places.zip(cells).for_each(|(place, cell)| *place = *cell);
        woven.strings[column] = take(&mut block.strings[next[side]]);
        next[side] += 1;
    }
    woven
}
