//! A table of new rows, read as a model's preprocessing needs it.

use super::{EXTENSIONS, Reading, Written};
use crate::preprocessing::InputRule;
use crate::preprocessing::features::Encoding;
use crate::preprocessing::image::ImageInput;
use crate::steps::files::named_by_stem;
use crate::steps::new_input::stored_shape;
use crate::steps::pixels::write_images;
use crate::{DatasetWriter, Preprocessing};
use engine_core::{Error, Result};
use engine_formats::image::Fit;
use engine_formats::table::{Kind, Options, Table, same_name};
use std::path::{Path, PathBuf};

/// Reads the table in the first of the [`ways`] that works. The error is that of the first way that finds
/// the model's columns, as only that one is about the file as it is.
pub(crate) fn read_new_rows(
    path: &Path,
    preprocessing: &Preprocessing,
    given: &Reading,
) -> Result<DatasetWriter> {
    let (file, columns) = (table_file(path, preprocessing)?, columns(preprocessing)?);
    let (mut unopened, mut unread) = (None, None);
    for (options, is_guess) in ways(preprocessing, &columns, given) {
        let table = Table::open(&[&file], &options).and_then(|table| {
            columns.iter().try_for_each(|(name, _)| table.infer(name).map(drop)).map(|()| table)
        });
        match table {
            // A header that has been seen must not pass for a row.
            Ok(_) if unread.is_some() && is_guess => {}
            Ok(table) => match write(&table, columns.clone(), path, preprocessing) {
                Ok(writer) => return Ok(writer),
                Err(_) if is_guess => {}
                Err(error) => _ = unread.get_or_insert(error),
            },
            Err(error) => _ = unopened.get_or_insert(error),
        }
    }
    let error = unread.or(unopened.map(Error::from)).expect("the first way is no guess");
    Err(if Reading::is_named_in(&error) {
        error.hint("`engine predict` takes it as --read FIELD=VALUE, and the step in `reading`")
    } else {
        error
    })
}

/// A table that has a header, and then one that is written like the training table, with or without its target.
/// The flag marks a guess that there is no header, which fits any file of the right width.
fn ways(preprocessing: &Preprocessing, columns: &[(String, Kind)], given: &Reading) -> Vec<(Options, bool)> {
    let mut trained = preprocessing.reading.clone().unwrap_or_default();
    // Where training had no unit, one in new input must not be dropped unseen.
    columns.iter().for_each(|(name, _)| _ = trained.units.entry(name.clone()).or_default());
    // A file's own numbers say more about its decimal mark than the training table's.
    let decimal_comma_if_unsure = trained.decimal.take().map(|mark| mark == ',');
    let as_trained = Options { decimal_comma_if_unsure, ..given.or(&trained).options() };
    let plain = Options {
        missing: as_trained.missing.clone(),
        missing_by_column: as_trained.missing_by_column.clone(),
        units: as_trained.units.clone(),
        decimal_comma_if_unsure,
        day_first_if_unsure: as_trained.day_first,
        ..given.options()
    };
    let mut ways = vec![(plain, false), (as_trained.clone(), false)];
    if let Some(names) = &as_trained.columns {
        let targets = preprocessing.target.columns();
        let inputs = names.iter().filter(|name| !targets.iter().any(|target| same_name(target, name)));
        let without_target = Options { columns: Some(inputs.cloned().collect()), ..as_trained.clone() };
        ways.push((without_target.clone(), false));
        if as_trained.header.is_none() {
            let guess = |options: &Options| (Options { header: Some(false), ..options.clone() }, true);
            ways.extend([&as_trained, &without_target].map(guess));
        }
    }
    ways
}

fn columns(preprocessing: &Preprocessing) -> Result<Vec<(String, Kind)>> {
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
    Ok(columns)
}

/// Images count in a step's ID only through a folder that holds them.
fn table_file(path: &Path, preprocessing: &Preprocessing) -> Result<PathBuf> {
    match (path.is_dir(), preprocessing.images().next()) {
        (true, _) => match &named_by_stem(path, &EXTENSIONS)?[..] {
            [(_, file)] => Ok(file.clone()),
            _ => Err(Error::new(format!("{} must hold one table", path.display()))),
        },
        (false, Some(image)) => {
            Err(Error::new(format!("the model takes the images that the column `{}` names", image.column))
                .hint("put the table in the folder that its paths are relative to, and pass that folder"))
        }
        (false, None) => Ok(path.into()),
    }
}

fn write(
    table: &Table,
    columns: Vec<(String, Kind)>,
    folder: &Path,
    preprocessing: &Preprocessing,
) -> Result<DatasetWriter> {
    let mut writer = DatasetWriter::in_memory();
    let image = |name: &str| preprocessing.images().find(|image| image.column == name);
    let written = Written::new(&mut writer, table, columns, |name| image(name).is_some(), None)?;
    for name in written.names() {
        match image(name) {
            Some(image) => {
                let files = written.files(name, folder)?;
                write_images(&mut writer, name, &files, (stored_shape(image), Fit::Crop), None)?;
            }
            None => written.add(&mut writer, name)?,
        }
    }
    Ok(writer)
}
