//! `data::arrays`.

use super::files::{files_by_split, named_by_stem};
use super::splitting::{Keep, Splitting, consecutive};
use crate::dataset::schema::{IGNORED_PIXEL, Storage};
use crate::{Dataset, DatasetFacts, DatasetKind, DatasetWriter, IGNORED, Task};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, ResultExt, Step};
use engine_formats::{Array, numpy, safetensors};
use ndarray::{ArrayView1, ArrayView3};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(super) const EXTENSIONS: [&str; 2] = ["npz", "safetensors"];
pub(super) const X: &str = "x";
const Y: &str = "y";
const MAX_VOCABULARY: i64 = 1 << 24;

/// Reads `.npz` or safetensors files that hold `x` and `y`, which are trained on unscaled.
///
/// Floating `y` is regression. Integer `y` is classes: one for each example, for each pixel of `x`, or,
/// if `x` is integers of the same shape, for each token.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Arrays {
    /// A file, an object from split name to file, or a folder with a file named after each split.
    path: OneOrMap<Input>,
    /// For an `x` of four axes: whether its channels come before its height and width, as in PyTorch. By
    /// default they are the shorter of the second axis and the last.
    channels_first: Option<bool>,
    /// Whether `y` has a column for each label, with 1 where it applies and 0 where not.
    #[serde(default)]
    multi_label: bool,
    #[serde(flatten)]
    splitting: Splitting,
}

impl Config for Arrays {
    const NAME: &str = "data::arrays";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        self.splitting.validate()
    }
}

impl Step for Arrays {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::store(context, |writer| {
            write(
                writer,
                &files_by_split(&self.path, &EXTENSIONS)?,
                (self.channels_first, self.multi_label),
                &self.splitting,
            )
        })
    }

    fn facts(&self) -> Option<DatasetFacts> {
        self.splitting.facts(files_by_split(&self.path, &EXTENSIONS))
    }
}

/// Reads a folder in which another program wrote an array file for each split.
pub(crate) fn open_folder(folder: &Path) -> Result<Dataset> {
    let files = named_by_stem(folder, &EXTENSIONS).map_err(|error| {
        error.context("not a dataset").hint(
            "write `x` and `y` to train.npz and test.npz, or pass the folder as the `path` of a step such as `data::table`",
        )
    })?;
    let mut writer = DatasetWriter::in_memory();
    write(&mut writer, &files, (None, false), &Splitting::default())?;
    writer.finish()
}

/// A file of named arrays.
pub(super) enum ArrayFile {
    Numpy(PathBuf),
    Safetensors(safetensors::Reader),
}

impl ArrayFile {
    pub fn open(path: &Path) -> Result<Self> {
        let is_numpy = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
        Ok(if is_numpy {
            Self::Numpy(path.into())
        } else {
            Self::Safetensors(safetensors::Reader::open(path)?)
        })
    }

    /// An array by its name in either letter case, as `X` is usual for inputs.
    pub fn array(&self, name: &str) -> Result<Array<'_>> {
        let spelled = |names: Vec<String>| match engine_formats::table::find_name(&names, name) {
            Some(position) => Ok(names[position].clone()),
            None => {
                Err(Error::new(format!("there is no array `{name}`, only {}", crate::wording::list(&names))))
            }
        };
        Ok(match self {
            Self::Numpy(path) => {
                let mut archive = numpy::Archive::open(path)?;
                archive.array(&spelled(archive.names())?)?
            }
            Self::Safetensors(reader) => reader.array(&spelled(reader.names())?)?,
        })
    }
}

fn write(
    writer: &mut DatasetWriter,
    files: &[(String, PathBuf)],
    (channels_first, multi_label): (Option<bool>, bool),
    splitting: &Splitting,
) -> Result<()> {
    let opened = files.iter().map(|(_, path)| ArrayFile::open(path)).collect::<Result<Vec<_>>>()?;
    let (mut xs, mut ys) = (Vec::new(), Vec::new());
    for ((_, path), file) in files.iter().zip(&opened) {
        let in_file = |error: Error| {
            if error.message().contains(&*path.to_string_lossy()) {
                error
            } else {
                error.context(path.display())
            }
        };
        xs.push(file.array(X).map_err(in_file)?);
        ys.push(file.array(Y).map_err(in_file)?);
        check_shapes(&xs, &ys).context(path.display())?;
    }
    let (x, y) = (&xs[0], &ys[0]);
    let (rows, y_shape) = (xs.iter().map(|x| x.shape()[0]).sum(), &y.shape()[1..]);
    let mut classes = None;
    if !multi_label
        && !x.element().is_float()
        && !y.element().is_float()
        && x.shape() == y.shape()
        && matches!(y_shape, [(2..)])
    {
        write_tokens(writer, &xs, &ys)?;
    } else {
        let x_shape = write_floats(writer, X, &xs, channels_first)?;
        let integers = || ys.iter().flat_map(Array::integers).collect::<Vec<i64>>();
        match y_shape {
            &[width] if multi_label => {
                let sets = ndarray::Array2::from_shape_vec(
                    (rows, width),
                    ys.iter().flat_map(Array::floats).collect(),
                )?;
                if !sets.iter().all(|value| (0.0..=1.0).contains(value)) {
                    return Err(Error::new("a multi-label `y` must hold values from 0 to 1"));
                }
                writer.label_sets(Y, &numbered(width), sets.view())?;
                writer.target(Task::MultiLabel, &[Y])?;
            }
            _ if multi_label => {
                return Err(Error::new(format!(
                    "a multi-label `y` has two axes, not the shape {:?}",
                    y.shape()
                )));
            }
            _ if y.element().is_float() => {
                let values = ndarray::Array2::from_shape_vec(
                    (rows, y_shape.iter().product()),
                    ys.iter().flat_map(Array::floats).collect(),
                )?;
                check_finite(Y, values.iter(), 0, values.ncols())?;
                writer.arrays(Y, values.view().into_dyn())?;
                writer.target(Task::Regression, &[Y])?;
            }
            [] | [1] => classes = Some(write_classes(writer, Y, &integers())?),
            &[height, width] if x_shape.starts_with(y_shape) && x_shape.len() == 3 => {
                write_masks(writer, &integers(), [rows, height, width])?
            }
            _ => {
                return Err(Error::new(format!(
                    "integer `y` of shape {:?} is no class for each example, pixel or token",
                    y.shape()
                ))
                .hint("set `multi_label`, or store `y` as floats for regression"));
            }
        }
    }
    let parts = consecutive(files.iter().zip(&xs).map(|((split, _), x)| (split, x.shape()[0])));
    splitting.write(writer, parts, classes.as_deref().map_or(Keep::Nothing, Keep::Classes))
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

/// Adds arrays as `f32`, images with their channels last, and returns the shape of one example.
pub(super) fn write_floats(
    writer: &mut DatasetWriter,
    name: &str,
    arrays: &[Array],
    channels_first: Option<bool>,
) -> Result<Vec<usize>> {
    let (shape, transpose) = match arrays[0].shape().get(1..).unwrap_or_default() {
        [] => (vec![1], false),
        &[height, width] => (vec![height, width, 1], false),
        &[first, middle, last] if channels_first.is_none() && first == last && first > 1 => {
            return Err(Error::new(format!(
                "the channels of {:?} may be first or last",
                [first, middle, last]
            ))
            .hint("set `channels_first`"));
        }
        &[channels, height, width] if channels_first.unwrap_or(channels < width) => {
            (vec![height, width, channels], true)
        }
        shape => (shape.into(), false),
    };
    let (size, mut rows) = (shape.iter().product::<usize>(), 0);
    let values = writer.span(|writer| {
        for array in arrays {
            let first = rows;
            for chunk in array.chunks(((1 << 18) / size.max(1)).max(1)) {
                let floats =
                    if transpose { chunk.floats().permuted_axes(vec![0, 2, 3, 1]) } else { chunk.floats() };
                let floats = floats.as_standard_layout();
                let floats = floats.as_slice().unwrap_or_default();
                check_finite(name, floats.iter(), rows - first, size)?;
                writer.append(floats)?;
                rows += chunk.shape()[0];
            }
        }
        Ok(())
    })?;
    writer.add(name, rows, Storage::Array { shape: shape.clone(), labels: Vec::new(), values })?;
    Ok(shape)
}

fn check_finite<'a>(
    name: &str,
    mut values: impl Iterator<Item = &'a f32> + Clone,
    first_row: usize,
    row_size: usize,
) -> Result<()> {
    if values.clone().fold(true, |finite, value| finite & value.is_finite()) {
        return Ok(());
    }
    let row = first_row + values.position(|value| !value.is_finite()).unwrap_or(0) / row_size;
    Err(Error::new(format!("`{name}[{row}]` holds NaN, or a number too large for f32")))
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|index| index.to_string()).collect()
}

/// Adds integer classes as the target, and returns each row's index.
///
/// Values from 0 with few gaps are the indices themselves, as in PyTorch. Others, such as -1 and 1, are ranked.
pub(super) fn write_classes(writer: &mut DatasetWriter, name: &str, values: &[i64]) -> Result<Vec<u32>> {
    let mut distinct = BTreeSet::new();
    distinct.extend(values.iter().copied());
    let labels: Vec<i64> = match (distinct.first(), distinct.last()) {
        (Some(0..), Some(&last)) if last < (4 * distinct.len() as i64).max(100) => (0..=last).collect(),
        _ => distinct.into_iter().collect(),
    };
    let indices: Vec<u32> =
        values.iter().map(|value| labels.partition_point(|label| label < value) as u32).collect();
    writer.classes(
        name,
        &labels.iter().map(i64::to_string).collect::<Vec<_>>(),
        ArrayView1::from(&indices),
    )?;
    writer.target(Task::Classification, &[name])?;
    Ok(indices)
}

/// Negative classes and 255 are ignored.
fn write_masks(writer: &mut DatasetWriter, values: &[i64], shape: [usize; 3]) -> Result<()> {
    let pixel = |&value: &i64| if value < 0 { Ok(IGNORED_PIXEL) } else { u8::try_from(value) };
    let pixels = values
        .iter()
        .map(pixel)
        .collect::<Result<Vec<u8>, _>>()
        .map_err(|_| Error::new("a mask has at most 255 classes"))?;
    let last = pixels.iter().filter(|&&pixel| pixel != IGNORED_PIXEL).max().filter(|&&last| last > 0);
    let last = last.ok_or_else(|| {
        Error::new("the masks in `y` have one class").hint("classes count from 0, and 255 is ignored")
    })?;
    writer.masks(Y, &numbered(usize::from(*last) + 1), ArrayView3::from_shape(shape, &pixels)?)?;
    writer.target(Task::Segmentation, &[Y])
}

/// Negative targets, such as PyTorch's -100, are ignored.
fn write_tokens(writer: &mut DatasetWriter, xs: &[Array], ys: &[Array]) -> Result<()> {
    let [x, y] = [xs, ys].map(|arrays| arrays.iter().flat_map(Array::integers).collect::<Vec<i64>>());
    let vocabulary = x.iter().chain(&y).max().map_or(0, |last| last.saturating_add(1));
    if vocabulary > MAX_VOCABULARY || x.iter().any(|&id| id < 0) {
        return Err(Error::new(format!(
            "`x` and `y` are taken as token IDs, which must be from 0 to {}",
            MAX_VOCABULARY - 1
        )));
    }
    for (name, ids) in [(X, x), (Y, y)] {
        write_ids(writer, name, &ids, xs[0].shape()[1], vocabulary as usize)?;
    }
    writer.target(Task::NextToken, &[Y])
}

pub(super) fn write_ids(
    writer: &mut DatasetWriter,
    name: &str,
    ids: &[i64],
    length: usize,
    vocabulary: usize,
) -> Result<()> {
    let narrow: Vec<u32> = ids.iter().map(|&id| u32::try_from(id).unwrap_or(IGNORED)).collect();
    let span = writer.span(|writer| writer.append(&narrow))?;
    writer.add(name, ids.len() / length, Storage::Tokens { length, vocabulary, ids: span })
}
