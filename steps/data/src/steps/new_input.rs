//! New, unlabelled input, read as a model's preprocessing needs it.

use super::arrays::{ArrayFile, write_floats, write_ids};
use super::files::{named_by_stem, relative_name, walk};
use super::pixels::{shapes, write_images};
use super::table::{self, Written};
use super::text::{read_all, write_documents};
use crate::dataset::schema::FILE;
use crate::preprocessing::InputRule;
use crate::preprocessing::features::Encoding;
use crate::preprocessing::image::ImageInput;
use crate::preprocessing::target::Target;
use crate::{Dataset, DatasetWriter, Preprocessing, Split};
use engine_core::{Error, Result, ResultExt};
use engine_formats::image::{Fit, is_image};
use engine_formats::table::{Kind, Options, Table, same_name};
use engine_formats::{numpy, read_text};
use ndarray::Array1;
use std::path::Path;

impl Dataset {
    /// Reads new input for a model, in memory and in input order.
    ///
    /// | The model takes | `path` is |
    /// | --- | --- |
    /// | columns | a table with columns of those names; with image columns, the folder that holds it |
    /// | one text column | such a table, or a `.txt` file with an example on each line |
    /// | images | an image or a folder; `file`, `height` and `width` then describe each original |
    /// | arrays | a `.npy` file, or a `.npz` or safetensors file with `x` |
    /// | running text | a text file or a folder |
    pub fn from_input(path: &Path, preprocessing: &Preprocessing) -> Result<Split> {
        let mut writer = DatasetWriter::in_memory();
        let is_table =
            || !is_image(path) && (path.is_file() || named_by_stem(path, &table::EXTENSIONS).is_ok());
        match (&preprocessing.inputs[..], preprocessing.tokenizer()) {
            ([InputRule::Document { column, context }], Some(tokenizer)) => {
                write_documents(&mut writer, column, &[&read_all(path, None)?], tokenizer, *context)?;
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
                let fit = if matches!(preprocessing.target, Target::Pixels { .. }) {
                    Fit::Stretch
                } else {
                    Fit::Crop
                };
                write_files(&mut writer, path, image, fit)?;
            }
            ([InputRule::Text { column, .. }], _) if has_extension(path, "txt") => {
                writer
                    .texts(column, read_text(path, None)?.trim_end().lines().map(|line| Some(line.trim())))?;
            }
            _ => writer = read_table(path, preprocessing)?,
        }
        Ok(writer.finish().context(path.display())?.all_rows())
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn stored_shape(image: &ImageInput) -> [usize; 3] {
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
        .map(|file| {
            if path.is_dir() {
                relative_name(file, path)
            } else {
                format!("input.{}", engine_core::extension(file))
            }
        })
        .collect();
    let shapes = shapes(&files)?;
    for (axis, name) in ["height", "width"].into_iter().enumerate() {
        writer.numbers(name, Array1::from_iter(shapes.iter().map(|shape| shape[axis] as f64)).view())?;
    }
    writer.texts(FILE, names.iter().map(|name| Some(name.as_str())))
}

fn write_arrays(writer: &mut DatasetWriter, path: &Path, rule: &InputRule) -> Result<()> {
    let file;
    let array = if has_extension(path, "npy") {
        numpy::read(path)?
    } else {
        file = ArrayFile::open(path)?;
        file.array(super::arrays::X)?
    };
    match (rule, array.shape()) {
        (InputRule::Tokens { column, vocabulary, .. }, &[_, length @ (1..)])
            if !array.element().is_float() =>
        {
            let ids = Vec::from_iter(array.integers());
            match ids.iter().find(|&&id| !(0..*vocabulary as i64).contains(&id)) {
                Some(id) => Err(Error::new(format!(
                    "{} has the token {id}, and the model has {vocabulary}",
                    path.display()
                ))),
                None => write_ids(writer, column, &ids, length, *vocabulary),
            }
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

/// Reads a table that has a header, and failing that, one that is written like the training table, with
/// or without its target.
fn read_table(path: &Path, preprocessing: &Preprocessing) -> Result<DatasetWriter> {
    let as_trained = preprocessing.reading.clone().unwrap_or_default().options();
    let mut without_target = as_trained.clone();
    if let Some(names) = &mut without_target.columns {
        names.retain(|name| !preprocessing.target.columns().iter().any(|target| same_name(target, name)));
    }
    let plain = Options { missing: as_trained.missing.clone(), ..Options::default() };
    let attempt = |options: &Options| {
        let mut writer = DatasetWriter::in_memory();
        write_table(&mut writer, path, preprocessing, options).map(|()| writer)
    };
    attempt(&plain)
        .or_else(|error| attempt(&as_trained).or_else(|_| attempt(&without_target)).map_err(|_| error))
}

fn write_table(
    writer: &mut DatasetWriter,
    path: &Path,
    preprocessing: &Preprocessing,
    options: &Options,
) -> Result<()> {
    let mut columns = Vec::new();
    for rule in &preprocessing.inputs {
        match rule {
            InputRule::Features { columns: features } => columns.extend(features.iter().map(|feature| {
                let kind = match feature.encoding {
                    Encoding::Number { .. } => Kind::Number,
                    Encoding::Date { .. } => Kind::Date,
                    Encoding::Category { .. } => Kind::Category,
                };
                (feature.column.clone(), kind)
            })),
            InputRule::Text { column, .. } | InputRule::Image(ImageInput { column, .. }) => {
                columns.push((column.clone(), Kind::Text))
            }
            _ => {
                return Err(Error::new(
                    "this model takes arrays beside other columns, so its input must be a dataset",
                ));
            }
        }
    }
    let image = |name: &str| preprocessing.images().find(|image| image.column == name);
    // Images count in a step's ID only through a folder that holds them.
    let file = match (path.is_dir(), preprocessing.images().next()) {
        (true, _) => match &named_by_stem(path, &table::EXTENSIONS)?[..] {
            [(_, file)] => file.clone(),
            _ => return Err(Error::new(format!("{} must hold one table", path.display()))),
        },
        (false, Some(image)) => {
            return Err(Error::new(format!(
                "the model takes the images that the column `{}` names",
                image.column
            ))
            .hint("put the table in the folder that its paths are relative to, and pass that folder"));
        }
        (false, None) => path.into(),
    };
    let written =
        Written::new(writer, &Table::open(&[file], options)?, columns, |name| image(name).is_some(), None)?;
    written.names().try_for_each(|name| match image(name) {
        Some(image) => {
            write_images(writer, name, &written.files(name, path)?, (stored_shape(image), Fit::Crop), None)
        }
        None => written.add(writer, name),
    })
}
