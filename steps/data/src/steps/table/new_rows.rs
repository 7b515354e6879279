//! A table of new rows, read as a model's preprocessing needs it.

use super::splits::{self, SplitFiles};
use super::{Reading, Written};
use crate::preprocessing::InputRule;
use crate::preprocessing::features::Encoding;
use crate::preprocessing::image::ImageInput;
use crate::steps::files::relative_name;
use crate::steps::pixels::write_new_images;
use crate::wording::list;
use crate::{DatasetWriter, Preprocessing};
use engine_core::{Error, Result};
use engine_formats::image::Fit;
use engine_formats::table::{Kind, Options, Table, same_name};
use std::path::Path;

/// Reads the table in the first of the [`ways`] that works. The error is that of the first way that finds
/// the model's columns, as only that one is about the file as it is.
pub(crate) fn read_new_rows(
    path: &Path,
    preprocessing: &Preprocessing,
    given: &Reading,
) -> Result<DatasetWriter> {
    let (files, columns) = (table_files(path, preprocessing)?, columns(preprocessing)?);
    // The table's name may say in which split's folder its images are.
    let split = relative_name(&files[0].shards[0].path, path);
    let (mut unopened, mut unread) = (None, None);
    for (options, is_guess) in ways(preprocessing, &columns, given) {
        let table =
            Table::open_shards(&files, &Options { keeps_empty_rows: true, ..options }).and_then(|table| {
                columns.iter().try_for_each(|(name, _)| table.infer(name).map(drop)).map(|()| table)
            });
        match table {
            // A header that has been seen must not pass for a row.
            Ok(_) if unread.is_some() && is_guess => {}
            Ok(table) => match write(&table, columns.clone(), (path, &split), preprocessing) {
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
        merged_spellings: as_trained.merged_spellings.clone(),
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

/// Whether a folder holds a table, and not only images.
pub(crate) fn holds_table(folder: &Path) -> bool {
    splits::find(folder).is_ok()
}

/// The files of the one table at `path`. Images count in a step's ID only through a folder that holds them.
fn table_files(path: &Path, preprocessing: &Preprocessing) -> Result<Vec<SplitFiles>> {
    let with_images = match &preprocessing.inputs[..] {
        [_] => "pass a folder of images alone, or one that holds a single table and its images",
        _ => "pass a folder that holds a single table and its images",
    };
    let with_images = format!("{with_images}; or give a `predict` step a `dataset` and its `split`");
    if let Some(image) = preprocessing.images().next().filter(|_| !path.is_dir()) {
        return Err(Error::new(format!(
            "the model takes the images that the column `{}` names",
            image.column
        ))
        .hint(with_images));
    }
    let splits = splits::find(path)?;
    if splits.len() > 1 {
        let names = list(splits.iter().map(|split| &split.name));
        let cure = match preprocessing.images().next() {
            Some(_) => &with_images,
            None => "name one of them, or give the `predict` step a `dataset` and its `split`",
        };
        return Err(Error::new(format!("{} must hold one table, and has {names}", path.display())).hint(cure));
    }
    Ok(splits)
}

fn write(
    table: &Table,
    columns: Vec<(String, Kind)>,
    (folder, split): (&Path, &str),
    preprocessing: &Preprocessing,
) -> Result<DatasetWriter> {
    let mut writer = DatasetWriter::in_memory();
    let image = |name: &str| preprocessing.images().find(|image| image.column == name);
    let written = Written::new(&mut writer, table, columns, |name| image(name).is_some(), None)?;
    for name in written.names() {
        match image(name) {
            // To skip a row would move all the predictions below it.
            Some(image) => {
                write_new_images(&mut writer, image, &written.files(name, [split], folder)?, Fit::Crop)?
                    .refuse()?
            }
            None => written.add(&mut writer, name)?,
        }
    }
    Ok(writer)
}
