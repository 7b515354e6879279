//! Arrays as the columns of a dataset. Each slice of arrays has one for each file.

use super::{X, Y};
use crate::dataset::schema::{IGNORED_PIXEL, LARGE_OFFSET, Storage};
use crate::{DatasetWriter, IGNORED, Task};
use engine_core::{Error, Result};
use engine_formats::Array;
use engine_formats::image::{MaskPixel, MaskStyle};
use ndarray::{Array2, ArrayD, ArrayView1, Axis};
use std::collections::BTreeSet;

const MAX_VOCABULARY: i64 = 1 << 24;

pub(super) fn integers(arrays: &[Array]) -> Vec<i64> {
    arrays.iter().flat_map(Array::integers).collect()
}

/// The values in small pieces, so that they need not fit in memory.
fn integer_pieces<'a>(arrays: &'a [Array]) -> impl Iterator<Item = ArrayD<i64>> + 'a {
    arrays.iter().flat_map(|array| array.chunks()).map(|chunk| chunk.integers())
}

fn rows(arrays: &[Array]) -> usize {
    arrays.iter().map(|array| array.shape()[0]).sum()
}

fn rows_of_floats(arrays: &[Array]) -> Result<Array2<f32>> {
    let shape = (rows(arrays), arrays[0].shape()[1..].iter().product());
    Ok(Array2::from_shape_vec(shape, arrays.iter().flat_map(Array::floats).collect())?)
}

/// Adds arrays as `f32` unless that may cost digits, images with their channels last, and returns the shape of one example.
pub(crate) fn write_floats(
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
    if shape.len() == 1 && arrays.iter().any(may_have_offset) {
        return write_doubles(writer, name, arrays).map(|()| shape);
    }
    let (size, mut rows) = (shape.iter().product::<usize>(), 0);
    let values = writer.span(|writer| {
        for array in arrays {
            let first = rows;
            for chunk in array.chunks() {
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

/// Whether most of some column's first values are large.
fn may_have_offset(array: &Array) -> bool {
    array.chunks().next().is_some_and(|first| {
        let large = first.doubles().mapv(|value| usize::from(value.abs() >= LARGE_OFFSET));
        large.sum_axis(Axis(0)).iter().any(|&count| 2 * count > first.shape()[0])
    })
}

/// Adds arrays as flat rows of `f64`.
fn write_doubles(writer: &mut DatasetWriter, name: &str, arrays: &[Array]) -> Result<()> {
    let width = arrays[0].shape()[1..].iter().product();
    let values = writer.span(|writer| {
        for array in arrays {
            let mut row = 0;
            for chunk in array.chunks() {
                check_finite(name, chunk.floats().iter(), row, width)?;
                writer.append(chunk.doubles().as_slice().unwrap_or_default())?;
                row += chunk.shape()[0];
            }
        }
        Ok(())
    })?;
    writer.add(name, rows(arrays), Storage::Doubles { shape: vec![width], values })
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
pub(crate) fn write_classes(writer: &mut DatasetWriter, name: &str, values: &[i64]) -> Result<Vec<u32>> {
    // Inserting one by one is faster than collecting, which would sort all values first.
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
pub(super) fn write_masks(
    writer: &mut DatasetWriter,
    ys: &[Array],
    [height, width]: [usize; 2],
) -> Result<()> {
    let mut last = 0;
    let pixels = writer.span(|writer| {
        integer_pieces(ys).try_for_each(|values| {
            let pixel = |&value: &i64| if value < 0 { Ok(IGNORED_PIXEL) } else { u8::try_from(value) };
            let pixels = values.iter().map(pixel).collect::<Result<Vec<u8>, _>>();
            let pixels = pixels.map_err(|_| Error::new("a mask has at most 255 classes"))?;
            last = pixels.iter().copied().filter(|&pixel| pixel != IGNORED_PIXEL).fold(last, u8::max);
            writer.append(&pixels)
        })
    })?;
    if last == 0 {
        return Err(
            Error::new("the masks in `y` have one class").hint("classes count from 0, and 255 is ignored")
        );
    }
    let labels = numbered(usize::from(last) + 1);
    let style = Some(MaskStyle { pixels: (0..=last.into()).map(MaskPixel::Value).collect(), palette: None });
    writer.add(Y, rows(ys), Storage::Mask { shape: [height, width], labels, style, pixels })?;
    writer.target(Task::Segmentation, &[Y])
}

/// Negative targets, such as PyTorch's -100, are ignored.
pub(super) fn write_tokens(writer: &mut DatasetWriter, xs: &[Array], ys: &[Array]) -> Result<()> {
    let [(least, most_x), (_, most_y)] = [xs, ys].map(|arrays| {
        integer_pieces(arrays).fold((0, i64::MIN), |range, ids| {
            ids.fold(range, |(least, most), &id| (least.min(id), most.max(id)))
        })
    });
    let vocabulary = most_x.max(most_y).saturating_add(1);
    if vocabulary > MAX_VOCABULARY || least < 0 {
        return Err(Error::new(format!(
            "`x` and `y` are taken as token IDs, which must be from 0 to {}",
            MAX_VOCABULARY - 1
        )));
    }
    for (name, ids) in [(X, xs), (Y, ys)] {
        write_ids(writer, name, ids, xs[0].shape()[1], vocabulary as usize)?;
    }
    writer.target(Task::NextToken, &[Y])
}

pub(crate) fn write_ids(
    writer: &mut DatasetWriter,
    name: &str,
    arrays: &[Array],
    length: usize,
    vocabulary: usize,
) -> Result<()> {
    let narrow =
        |ids: ArrayD<i64>| ids.mapv(|id| u32::try_from(id).unwrap_or(IGNORED)).into_raw_vec_and_offset().0;
    let ids = writer.span(|writer| integer_pieces(arrays).try_for_each(|ids| writer.append(&narrow(ids))))?;
    writer.add(name, rows(arrays), Storage::Tokens { length, vocabulary, ids })
}

pub(super) fn write_values(writer: &mut DatasetWriter, ys: &[Array]) -> Result<()> {
    write_doubles(writer, Y, ys)?;
    writer.target(Task::Regression, &[Y])
}

pub(super) fn write_label_sets(writer: &mut DatasetWriter, ys: &[Array]) -> Result<()> {
    let sets = rows_of_floats(ys)?;
    if !sets.iter().all(|value| (0.0..=1.0).contains(value)) {
        return Err(Error::new("a multi-label `y` must hold values from 0 to 1"));
    }
    writer.label_sets(Y, &numbered(sets.ncols()), sets.view())?;
    writer.target(Task::MultiLabel, &[Y])
}
