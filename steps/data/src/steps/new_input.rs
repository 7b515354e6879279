//! New, unlabelled input, read as a model's preprocessing needs it.

use super::arrays::{ArrayFile, write_floats, write_ids};
use super::files::{IMAGES, TEXTS, Wanted, has_extension, relative_name, walk};
use super::pixels::write_new_images;
use super::table::{holds_table, read_new_rows};
use super::text::{read_all, write_documents};
use super::text_folders::write_texts;
use super::unreadable::Unreadable;
use crate::Reading;
use crate::dataset::schema::{FILE, Role};
use crate::preprocessing::InputRule;
use crate::preprocessing::image::ImageInput;
use crate::preprocessing::target::Target;
use crate::{Dataset, DatasetWriter, Preprocessing, Split};
use engine_core::{Error, Result, ResultExt, extension};
use engine_formats::image::{self, Fit, is_image};
use engine_formats::{numpy, read_text};
use ndarray::Array1;
use rayon::prelude::*;
use std::path::{Path, PathBuf};

/// The rows of a folder's files that could be read, and those that were skipped.
const READ: &str = "input";
const SKIPPED: &str = "skipped";

impl Dataset {
    /// Reads new input for a model, in input order. `reading` says how a table or a text is written. What
    /// is large waits in the temporary folder.
    ///
    /// | The model takes | `path` is |
    /// | --- | --- |
    /// | columns | a table with columns of those names; with image columns, the folder that holds it |
    /// | one text column | such a table, a `.txt` file with an example on each line, or a folder with one in each file |
    /// | images | an image or a folder; `file`, `height` and `width` then describe each original |
    /// | arrays | a `.npy` file, or a `.npz` or safetensors file with `x` |
    /// | running text | a text file or a folder |
    pub fn from_input(path: &Path, preprocessing: &Preprocessing, reading: &Reading) -> Result<Split> {
        reading.validate()?;
        let (mut writer, encoding) = (DatasetWriter::in_memory(), reading.encoding.as_deref());
        let is_table = || !is_image(path) && (path.is_file() || holds_table(path));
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
                return read_files(writer, path, IMAGES, reading, |writer, files| {
                    write_images(writer, files, image, fit)
                });
            }
            ([InputRule::Text { column, .. }], _) if !is_table() && path.is_dir() => {
                return read_files(writer, path, TEXTS, reading, |writer, files| {
                    write_texts(writer, column, files, encoding, None)
                });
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

impl Dataset {
    /// New texts, for a model whose only input is one.
    pub fn from_texts(texts: &[String], preprocessing: &Preprocessing) -> Result<Split> {
        let [InputRule::Text { column, .. }] = &preprocessing.inputs[..] else {
            return Err(Error::new("the model does not take one text for each example"));
        };
        let mut writer = DatasetWriter::in_memory();
        writer.texts(column, texts.iter().map(|text| Some(text.trim())))?;
        Ok(writer.finish()?.all_rows())
    }
}

impl Split {
    /// The name of each example's file, if they were read from a file each.
    pub fn files(&self) -> Option<Vec<&str>> {
        let is_note =
            self.dataset().column(FILE).ok()?.role == Role::Note && self.dataset().reading().is_none();
        Some(
            self.strings(FILE).ok().filter(|_| is_note)?.into_iter().map(Option::unwrap_or_default).collect(),
        )
    }

    /// For [new input](Dataset::from_input): a line about each file that could not be read, and was skipped.
    pub fn skipped(&self) -> Vec<String> {
        let skipped = self.dataset().split(SKIPPED).ok().filter(|_| self.name() == READ);
        let files = skipped.as_ref().and_then(Split::files).unwrap_or_default();
        files.iter().map(|file| format!("left out {file}, as it cannot be read")).collect()
    }
}

/// Reads a file or a folder, with an example in each file.
fn read_files(
    mut writer: DatasetWriter,
    path: &Path,
    wanted: Wanted,
    reading: &Reading,
    write: impl FnOnce(&mut DatasetWriter, &[PathBuf]) -> Result<Unreadable>,
) -> Result<Split> {
    let files = if path.is_dir() { walk(path, wanted.accepts)? } else { vec![path.into()] };
    if files.is_empty() {
        return Err(Error::new(format!("{} has no {}", path.display(), wanted.noun)));
    }
    let unreadable = write(&mut writer, &files)?;
    let (skipped, read): (Vec<u32>, _) =
        (0..files.len() as u32).partition(|&row| unreadable.has(row as usize));
    if read.is_empty() {
        unreadable.refuse()?;
    } else if !reading.skip_unreadable {
        let cure =
            "to leave such files out, add --read skip_unreadable=true, or that field in a step's `reading`";
        unreadable.refuse().map_err(|error| error.hint(cure))?;
    }
    // A lone file counts in a step's ID by its content, so its name must not reach the result.
    let name = |file: &PathBuf| {
        if path.is_dir() { relative_name(file, path) } else { format!("input.{}", extension(file)) }
    };
    writer.texts(FILE, Vec::from_iter(files.iter().map(name)).iter().map(|name| Some(name.as_str())))?;
    writer.note(FILE)?;
    writer.split(READ, read);
    writer.split(SKIPPED, skipped);
    writer.finish()?.split(READ)
}

fn write_images(
    writer: &mut DatasetWriter,
    files: &[PathBuf],
    image: &ImageInput,
    fit: Fit,
) -> Result<Unreadable> {
    let unreadable = write_new_images(writer, image, files, fit)?;
    let shapes: Vec<_> = files.par_iter().map(|file| image::shape(file).unwrap_or_default()).collect();
    for (axis, name) in ["height", "width"].into_iter().enumerate() {
        writer.numbers(name, Array1::from_iter(shapes.iter().map(|shape| shape[axis] as f64)).view())?;
    }
    Ok(unreadable)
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
            let channels_first = Some(rest != image.stored_shape() && rest.first() == Some(&image.channels));
            write_floats(writer, &image.column, &[array], channels_first).map(drop)
        }
        (_, shape) => Err(Error::new(format!(
            "{}: the model cannot take {:?} of shape {shape:?}",
            path.display(),
            array.element()
        ))),
    }
}
