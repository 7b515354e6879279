//! `data::images`.

use super::class_folders::ClassFolders;
use super::files::IMAGES;
use super::pixels::store_images;
use super::segmentation::{find_masks, names_masks};
use super::splitting::Splitting;
use super::unreadable::Unreadable;
use crate::dataset::schema::IMAGE;
use crate::image_size::Size;
use crate::{DatasetFacts, DatasetKind, DatasetWriter};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, Step};
use engine_formats::image::Fit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Reads images that lie in a folder for each class.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Images {
    /// A folder of class folders, a folder of split folders such as `train` and `val` that hold them, or
    /// an object from split name to folder.
    path: OneOrMap<Input>,
    /// The class folders to read. By default all but one named `unlabeled`, `unlabelled` or `unsup`.
    classes: Option<Vec<String>>,
    /// The size at which images are stored, scaled to cover it and cropped to the centre. By default their
    /// own if they all have the same, and else 224.
    size: Option<Size>,
    /// Whether to name and leave out the files that cannot be read, rather than fail.
    #[serde(default)]
    skip_unreadable: bool,
    #[serde(flatten)]
    splitting: Splitting,
}

impl Config for Images {
    const NAME: &str = "data::images";
    const VERSION: Option<u32> = Some(3);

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
        self.splitting.facts(self.folders().map(|folders| folders.splits))
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}

impl Images {
    fn folders(&self) -> Result<ClassFolders> {
        ClassFolders::of(&self.path, IMAGES, self.classes.as_deref())
    }

    fn write(&self, writer: &mut DatasetWriter, context: &Context) -> Result<()> {
        let folders = self.folders()?;
        if self.classes.is_none() {
            refuse_masks(&folders)?;
        }
        let (mut examples, mut unreadable) = (folders.examples()?, Unreadable::default());
        examples.notes.iter().for_each(|note| context.notice(note));
        store_images(writer, IMAGE, &examples.files, self.size, Fit::Crop, context, &mut unreadable)?;
        unreadable.settle(self.skip_unreadable, context, &mut examples.parts)?;
        examples.write(writer, &self.splitting)
    }
}

/// A model tells images from their masks perfectly, and has learnt nothing.
fn refuse_masks(folders: &ClassFolders) -> Result<()> {
    let Some((_, split)) = folders.splits.first() else { return Ok(()) };
    match split.classes.iter().find(|(name, _)| names_masks(name)) {
        Some((_, folder)) if matches!(find_masks(&split.path, None), Ok(Some(found)) if found.is_certain) => {
            Err(Error::new(format!("{} holds masks, and is not a class", folder.display()))
                .hint("use `data::segmentation`; if it is a class, list the classes in `classes`")
                .at("path"))
        }
        _ => Ok(()),
    }
}
