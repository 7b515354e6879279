//! `data::arrays`.

mod columns;
mod file;

pub(super) use columns::{write_classes, write_floats, write_ids};
pub(super) use file::ArrayFile;

use super::files::{files_by_split, named_by_stem};
use super::splitting::{Keep, Splitting, consecutive};
use crate::{Dataset, DatasetFacts, DatasetKind, DatasetWriter};
use columns::{write_label_sets, write_masks, write_tokens, write_values};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, ResultExt, Step};
use engine_formats::Array;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const EXTENSIONS: [&str; 2] = ["npz", "safetensors"];
pub(super) const X: &str = "x";
const Y: &str = "y";

/// Reads `.npz` or safetensors files that hold `x` and `y`, which are trained on unscaled, unless a column has a large offset.
///
/// Floating `y` is regression. Integer `y` is classes: one for each example, for each pixel of `x`, or,
/// if `x` is integers of the same shape, for each token.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Arrays {
    /// A file, an object from split name to file, or a folder with a file named after each split.
    path: OneOrMap<Input>,
    #[serde(flatten)]
    meaning: Meaning,
    #[serde(flatten)]
    splitting: Splitting,
}

/// What shapes alone cannot tell.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
struct Meaning {
    /// For an `x` of four axes: whether its channels come before its height and width, as in PyTorch. By
    /// default they are the shorter of the second axis and the last.
    channels_first: Option<bool>,
    /// Whether `y` has a column for each label, with 1 where it applies and 0 where not.
    #[serde(default)]
    multi_label: bool,
}

impl Config for Arrays {
    const NAME: &str = "data::arrays";
    const VERSION: Option<u32> = Some(2);

    fn validate(&self) -> Result<()> {
        self.splitting.validate()
    }
}

impl Step for Arrays {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::store(context, |writer| {
            write(writer, &files_by_split(&self.path, &EXTENSIONS)?, self.meaning, &self.splitting)
        })
    }

    fn facts(&self) -> Option<DatasetFacts> {
        self.splitting.facts(files_by_split(&self.path, &EXTENSIONS))
    }
}

impl Dataset {
    /// Opens the result of a dataset step, or a folder with an array file for each split.
    ///
    /// Columns are mapped and not read, so a dataset may be larger than memory.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_stored(folder).unwrap_or_else(|| open_folder(folder))
    }
}

/// Reads a folder in which another program wrote an array file for each split.
fn open_folder(folder: &Path) -> Result<Dataset> {
    let files = named_by_stem(folder, &EXTENSIONS).map_err(|error| {
        error.context("not a dataset").hint(
            "write `x` and `y` to train.npz and test.npz, or pass the folder as the `path` of a step such as `data::table`",
        )
    })?;
    let mut writer = DatasetWriter::in_memory();
    write(&mut writer, &files, Meaning::default(), &Splitting::default())?;
    writer.finish()
}

fn write(
    writer: &mut DatasetWriter,
    files: &[(String, PathBuf)],
    meaning: Meaning,
    splitting: &Splitting,
) -> Result<()> {
    let opened = files.iter().map(|(_, path)| ArrayFile::open(path)).collect::<Result<Vec<_>>>()?;
    let (mut xs, mut ys) = (Vec::new(), Vec::new());
    for ((_, path), file) in files.iter().zip(&opened) {
        xs.push(file.array(X, writer.scratch())?);
        ys.push(file.array(Y, writer.scratch())?);
        check_shapes(&xs, &ys).context(path.display())?;
    }
    let classes = write_columns(writer, &xs, &ys, meaning)?;
    let parts = consecutive(files.iter().zip(&xs).map(|((split, _), x)| (split, x.shape()[0])));
    splitting.write(writer, parts, classes.as_deref().map_or(Keep::Nothing, Keep::Classes))
}

/// Tells the task from the types and shapes. Returns each row's class, if it has one.
fn write_columns(
    writer: &mut DatasetWriter,
    xs: &[Array],
    ys: &[Array],
    meaning: Meaning,
) -> Result<Option<Vec<u32>>> {
    let (x, y) = (&xs[0], &ys[0]);
    let all_integers = !x.element().is_float() && !y.element().is_float();
    if all_integers && !meaning.multi_label && x.shape() == y.shape() && matches!(x.shape(), [_, (2..)]) {
        return write_tokens(writer, xs, ys).map(|()| None);
    }
    let x_shape = write_floats(writer, X, xs, meaning.channels_first)?;
    match (&x_shape[..], &y.shape()[1..]) {
        _ if meaning.multi_label => write_label_sets(writer, ys)?,
        _ if y.element().is_float() => write_values(writer, ys)?,
        (_, [] | [1]) => return write_classes(writer, Y, &columns::integers(ys)).map(Some),
        ([size @ .., _], mask @ &[height, width]) if size == mask => {
            write_masks(writer, ys, [height, width])?
        }
        _ => {
            let cause =
                format!("integer `y` of shape {:?} is no class for each example, pixel or token", y.shape());
            return Err(Error::new(cause).hint("set `multi_label`, or store `y` as floats for regression"));
        }
    }
    Ok(None)
}

/// Checks the last file's arrays against each other and against the first file's.
fn check_shapes(xs: &[Array], ys: &[Array]) -> Result<()> {
    let (x, y) = (xs[xs.len() - 1].shape(), ys[ys.len() - 1].shape());
    if x.is_empty() || x.contains(&0) || y.contains(&0) || x.first() != y.first() {
        return Err(Error::new(format!(
            "`x` and `y` need the same number of rows and no empty axis, but their shapes are {x:?} and {y:?}"
        )));
    }
    for (name, shape, first) in [(X, x, xs[0].shape()), (Y, y, ys[0].shape())] {
        if shape[1..] != first[1..] {
            return Err(Error::new(format!(
                "`{name}` has the shape {shape:?} here, and {first:?} in another split"
            )));
        }
    }
    if ys[ys.len() - 1].element().is_float() != ys[0].element().is_float() {
        return Err(Error::new("`y` is integers in one split and floats in another"));
    }
    Ok(())
}
