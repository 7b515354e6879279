//! `data::images`.

use super::files::{by_split, entries, file_name, relative_name, walk};
use super::pixels::{Size, common_shape, shapes, write_images};
use super::splitting::{Keep, Splitting, TRAIN, consecutive};
use crate::dataset::schema::{FILE, IMAGE, LABEL};
use crate::{DatasetFacts, DatasetKind, DatasetWriter, Task};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, Step};
use engine_formats::image::{Fit, is_image};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const SPLIT_FOLDERS: [&str; 8] =
    ["train", "training", "val", "valid", "validation", "dev", "test", "testing"];

/// Reads images that lie in a folder for each class.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Images {
    /// A folder of class folders, a folder of split folders such as `train` and `val` that hold them, or
    /// an object from split name to folder.
    path: OneOrMap<Input>,
    /// The size at which images are stored, scaled to cover it and cropped to the centre. By default their
    /// own if they all have the same, and else 224.
    size: Option<Size>,
    #[serde(flatten)]
    splitting: Splitting,
}

impl Config for Images {
    const NAME: &str = "data::images";
    const VERSION: Option<u32> = Some(2);

    fn validate(&self) -> Result<()> {
        self.splitting.validate()
    }
}

impl Step for Images {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::store(context, |writer| self.write(writer, context))
    }

    fn facts(&self) -> Option<DatasetFacts> {
        self.splitting.facts(split_folders(&self.path))
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}

impl Images {
    fn write(&self, writer: &mut DatasetWriter, context: &Context) -> Result<()> {
        let folders = split_folders(&self.path)?;
        let (mut files, mut names, mut labels, mut sizes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (split, folder) in &folders {
            let found = walk(folder, is_image)?;
            if found.is_empty() {
                return Err(Error::new(format!("{} has no images", folder.display())).at("path"));
            }
            sizes.push((split, found.len()));
            for file in found {
                let name = relative_name(&file, folder);
                let outside = || {
                    Error::new(format!("{} is in no class's folder", file.display()))
                        .hint("put each image in a folder named after its class")
                };
                labels.push(name.split_once('/').ok_or_else(outside)?.0.trim().to_owned());
                names.push(name);
                files.push(file);
            }
        }
        write_images(
            writer,
            IMAGE,
            &files,
            (common_shape(&shapes(&files)?, self.size), Fit::Crop),
            Some(context),
        )?;
        writer.categories(LABEL, labels.iter().map(|label| Some(label.as_str())))?;
        writer.texts(FILE, names.iter().map(|name| Some(name.as_str())))?;
        writer.target(Task::Classification, &[LABEL])?;
        writer.note(FILE)?;
        let index: BTreeMap<&String, u32> = labels.iter().zip(0..).collect();
        let classes: Vec<u32> = labels.iter().map(|label| index[label]).collect();
        self.splitting.write(writer, consecutive(sizes), Keep::Classes(&classes))
    }
}

/// Each split's folder. A single folder holds splits if one of its folders is named like one and holds
/// no image itself, as a class called `train` would.
fn split_folders(path: &OneOrMap<Input>) -> Result<Vec<(String, PathBuf)>> {
    let OneOrMap::One(input) = path else { return by_split(path) };
    split_folders_in(input.path()?)
}

pub(super) fn split_folders_in(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let folders: Vec<PathBuf> = entries(folder)?.into_iter().filter(|path| path.is_dir()).collect();
    let is_split = |folder: &Path| {
        SPLIT_FOLDERS.contains(&file_name(folder).to_lowercase().as_str())
            && std::fs::read_dir(folder).is_ok_and(|mut inside| {
                !inside.any(|entry| {
                    entry.is_ok_and(|entry| {
                        is_image(&entry.path()) && !file_name(&entry.path()).starts_with('.')
                    })
                })
            })
    };
    if folders.iter().any(|folder| is_split(folder)) {
        Ok(folders.into_iter().map(|folder| (file_name(&folder).to_lowercase(), folder)).collect())
    } else {
        Ok(vec![(TRAIN.into(), folder.into())])
    }
}
