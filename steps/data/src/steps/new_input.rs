//! New, unlabelled input, read as a model's preprocessing needs it.

use super::arrays::{ArrayFile, write_floats, write_ids};
use super::files::{has_extension, named_by_stem, relative_name, walk};
use super::pixels::{shapes, write_images};
use super::table::{self, Reading, read_new_rows};
use super::text::{read_all, write_documents};
use crate::dataset::schema::FILE;
use crate::preprocessing::InputRule;
use crate::preprocessing::image::ImageInput;
use crate::preprocessing::target::Target;
use crate::{Dataset, DatasetWriter, Preprocessing, Split};
use engine_core::{Error, Result, ResultExt, extension};
use engine_formats::image::{Fit, is_image};
use engine_formats::{numpy, read_text};
use ndarray::Array1;
use std::path::Path;

impl Dataset {
    /// Reads new input for a model, in input order. `reading` says how a table or a text is written. What
    /// is large waits in the temporary folder.
    ///
    /// | The model takes | `path` is |
    /// | --- | --- |
    /// | columns | a table with columns of those names; with image columns, the folder that holds it |
    /// | one text column | such a table, or a `.txt` file with an example on each line |
    /// | images | an image or a folder; `file`, `height` and `width` then describe each original |
    /// | arrays | a `.npy` file, or a `.npz` or safetensors file with `x` |
    /// | running text | a text file or a folder |
    pub fn from_input(path: &Path, preprocessing: &Preprocessing, reading: &Reading) -> Result<Split> {
        reading.validate()?;
        let (mut writer, encoding) = (DatasetWriter::in_memory(), reading.encoding.as_deref());
        let is_table =
            || !is_image(path) && (path.is_file() || named_by_stem(path, &table::EXTENSIONS).is_ok());
        match (&preprocessing.inputs[..], preprocessing.tokenizer()) {
            ([InputRule::Document { column, context }], Some(tokenizer)) => {
                let text = read_all(path, encoding, writer.spool())?;
                write_documents(&mut writer, column, &[str::from_utf8(&text)?], tokenizer, *context)?;
            }
            (
                [
                    rule @ (InputRule::Array { .. }
                    | InputRule::Tokens { .. }
                    | InputRule::Image(ImageInput { statistics: None, .. })),
                ],
                _,
            ) => {
                write_arrays(&mut writer, path, rule)?;
            }
            ([InputRule::Image(image)], _) if preprocessing.reading.is_none() || !is_table() => {
                let fit = match (preprocessing.framing, &preprocessing.target) {
                    (Some(framing), _) => Fit::Framed(framing),
                    (None, Target::Pixels { .. }) => Fit::Stretch,
                    (None, _) => Fit::Crop,
                };
                write_files(&mut writer, path, image, fit)?;
            }
            ([InputRule::Text { column, .. }], _) if has_extension(path, &["txt"]) => {
                writer.texts(
                    column,
                    read_text(path, encoding)?.trim_end().lines().map(|line| Some(line.trim())),
                )?;
            }
            _ => writer = read_new_rows(path, preprocessing, reading)?,
        }
        Ok(writer.finish().context(path.display())?.all_rows())
    }
}

pub(super) fn stored_shape(image: &ImageInput) -> [usize; 3] {
    [image.size[0], image.size[1], image.channels]
}

fn write_files(writer: &mut DatasetWriter, path: &Path, image: &ImageInput, fit: Fit) -> Result<()> {
    let files = if path.is_dir() { walk(path, is_image)? } else { vec![path.into()] };
    if files.is_empty() {
        return Err(Error::new(format!("{} has no images", path.display())));
    }
    write_images(writer, &image.column, &files, (stored_shape(image), fit), None)?;
    // A lone file counts in a step's ID by its content, so its name must not reach the result.
    let names: Vec<String> = files
        .iter()
        .map(
            |file| {
                if path.is_dir() { relative_name(file, path) } else { format!("input.{}", extension(file)) }
            },
        )
        .collect();
    let shapes = shapes(&files)?;
    for (axis, name) in ["height", "width"].into_iter().enumerate() {
        writer.numbers(name, Array1::from_iter(shapes.iter().map(|shape| shape[axis] as f64)).view())?;
    }
    writer.texts(FILE, names.iter().map(|name| Some(name.as_str())))
}

fn write_arrays(writer: &mut DatasetWriter, path: &Path, rule: &InputRule) -> Result<()> {
    let array = if extension(path) == "npy" {
        numpy::read(path, writer.scratch())?
    } else {
        ArrayFile::open(path)?.array(super::arrays::X, writer.scratch())?
    };
    match (rule, array.shape()) {
        (InputRule::Tokens { column, vocabulary, .. }, &[_, length @ (1..)])
            if !array.element().is_float() =>
        {
            let mut ids = array.chunks().flat_map(|chunk| chunk.integers());
            if let Some(id) = ids.find(|id| !(0..*vocabulary as i64).contains(id)) {
                return Err(Error::new(format!(
                    "{} has the token {id}, and the model has {vocabulary}",
                    path.display()
                )));
            }
            write_ids(writer, column, std::slice::from_ref(&array), length, *vocabulary)
        }
        (InputRule::Array { column, .. }, [_, ..]) => write_floats(writer, column, &[array], None).map(drop),
        (InputRule::Image(image), [_, rest @ ..]) => {
            let channels_first = Some(rest != stored_shape(image) && rest.first() == Some(&image.channels));
            write_floats(writer, &image.column, &[array], channels_first).map(drop)
        }
        (_, shape) => Err(Error::new(format!(
            "{}: the model cannot take {:?} of shape {shape:?}",
            path.display(),
            array.element()
        ))),
    }
}
