//! The columns that name images, and where those are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use engine_core::{Error, Result};
use engine_data::survey::{self, NearbyImages};
use engine_formats::image::is_image;
use engine_formats::table::same_name;

use super::Look;
use super::columns::mostly_differ;
use super::sources::{base, written};
use crate::starter::Request;

/// Fewer images than this in a folder are its illustrations.
const FEWEST_IMAGES: usize = 10;
const SAMPLED_ROWS: usize = 1_000;

pub(super) struct ImageColumn {
    pub name: String,
    /// As the pipeline writes it.
    pub folder: String,
    /// The file of each row. Those of `train` come first.
    pub files: Vec<PathBuf>,
}

pub(super) fn are_in(folder: &Path) -> bool {
    NearbyImages::new(folder).count() >= FEWEST_IMAGES
}

/// Whether a table names a folder's images, and says more of them than the folders that they lie in do.
pub(super) fn are_labelled_by(look: &Look, request: &Request) -> Result<bool> {
    let names = Vec::from_iter(look.dataset.input_names().map(String::from));
    let [images] = &find(look, request, &names)?[..] else { return Ok(false) };
    let folders = Vec::from_iter(
        images.files[..look.train.len()].iter().map(|file| file.parent()?.file_name()?.to_str()),
    );
    let is_folder = |name: &String| look.train.strings(name).is_ok_and(|cells| cells == folders);
    Ok(folders.iter().all(|folder| *folder == folders[0]) || !names.iter().any(is_folder))
}

/// Those of the `columns` that name images: as `--read images` says, or else in folders near the table.
pub(super) fn find(look: &Look, request: &Request, columns: &[String]) -> Result<Vec<ImageColumn>> {
    let given: Option<BTreeMap<String, PathBuf>> =
        look.fields.get("images").map(engine_core::config::parse).transpose()?;
    let (base, mut nearby, mut found) = (base(request), None, Vec::new());
    for name in columns {
        let stated = given.as_ref().map(|given| given.iter().find(|(given, _)| same_name(given, name)));
        let sample = cells(&look.train.sample(SAMPLED_ROWS, 0), name);
        let sample = Vec::from_iter(sample.iter().flatten().map(String::as_str));
        let is_file = |cell: &&&str| is_image(Path::new(cell)) && !cell.contains("://");
        let are_files = sample.iter().filter(is_file).count() * 2 > sample.len();
        if !stated.map_or(are_files || mostly_differ(&sample), |stated| stated.is_some()) {
            continue;
        }
        let splits = look.tables.splits.iter().map(|split| look.dataset.split(&split.name));
        let splits = splits
            .map(|split| split.map(|split| (cells(&split, name), split)))
            .collect::<Result<Vec<_>>>()?;
        let rows =
            splits.iter().flat_map(|(cells, split)| cells.iter().map(|cell| (cell.as_deref(), split.name())));
        let rows = Vec::from_iter(rows);
        let question = |error: Error| {
            error.hint(format!(r#"add --read 'images={{"{name}": "FOLDER"}}', or --read 'drop={name}'"#))
        };
        let mut folder = stated.flatten().map(|(_, folder)| folder.clone());
        if folder.is_none() {
            let nearby = nearby.get_or_insert_with(|| NearbyImages::new(base));
            folder = nearby.folder_of(name, &rows).map_err(question)?;
        }
        if folder.is_none() && are_files {
            let further =
                NearbyImages::of_paths(&rows, base).unwrap_or_else(|| NearbyImages::new(&base.join("..")));
            let missing =
                || Error::new(format!("`{name}` names images, such as `{}`; where are they?", sample[0]));
            folder =
                Some(further.folder_of(name, &rows).and_then(|it| it.ok_or_else(missing)).map_err(question)?);
        }
        if let Some(folder) = folder {
            let files = survey::image_files(name, &rows, &folder)?;
            found.push(ImageColumn { name: name.clone(), folder: written(request, &folder), files });
        }
    }
    Ok(found)
}

/// A column's texts or whole numbers, and nothing if it has others.
fn cells(split: &engine_data::Split, name: &str) -> Vec<Option<String>> {
    match split.numbers(name) {
        Ok(numbers) => {
            numbers.iter().map(|number| (number.fract() == 0.0).then(|| number.to_string())).collect()
        }
        Err(_) => {
            split.strings(name).unwrap_or_default().into_iter().map(|cell| cell.map(String::from)).collect()
        }
    }
}
