//! `data::segmentation`.

mod discovery;
mod legend;
mod look;
mod masks;
mod names;
mod pairs;
mod values;

pub use discovery::{MaskFolders, find_masks};
pub use names::Pattern;
pub(super) use names::names_masks;
pub use pairs::{Pairs, pair_up};
pub use values::{MaskValues, survey_masks};

use super::files::{by_split, relative_name};
use super::pixels::{ImageFiles, Stored};
use super::splitting::{Keep, Splitting, consecutive};
use super::unreadable::Unreadable;
use crate::dataset::schema::{FILE, IGNORED_PIXEL, IMAGE};
use crate::image_size::Size;
use crate::{DatasetFacts, DatasetKind, DatasetWriter, Task};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, Step};
use engine_formats::image::{Fit, Header};
use masks::Masks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const MASK: &str = "mask";

/// Reads images with a mask each, in which every pixel has a class.
///
/// Without `threshold`, `labels` or `colors`, each value or colour in the masks is a class.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Segmentation {
    /// A folder of images, or an object from split name to folder.
    images: OneOrMap<Input>,
    /// The same for masks, which may also lie among the images. Images without a mask are left out.
    masks: OneOrMap<Input>,
    /// Which files are the images, as a pattern such as `*_sat` or `*.jpg`. Each `*` is text that an image's
    /// path has in common with its mask's. By default it is found from the names.
    image_names: Option<Pattern>,
    /// The same for masks, such as `*_gtFine_labelIds`.
    mask_names: Option<Pattern>,
    /// For two classes: pixels at least this bright are the foreground.
    threshold: Option<u16>,
    /// The classes' names, for masks whose values index them.
    labels: Option<Vec<String>>,
    /// Each class's red, green and blue, by its name.
    colors: Option<BTreeMap<String, [u8; 3]>>,
    /// A grey level or index that counts in no loss and no metric. By default 255, where that is no class.
    ignore: Option<u16>,
    /// The size to which images and masks are stretched. By default their own if they all have the same, and
    /// else 224.
    size: Option<Size>,
    /// Whether to name and leave out the files that cannot be read, and the masks that have no image or another
    /// size than it, rather than fail.
    #[serde(default)]
    skip_unreadable: bool,
    #[serde(flatten)]
    splitting: Splitting,
}

impl Config for Segmentation {
    const NAME: &str = "data::segmentation";
    const VERSION: Option<u32> = Some(3);

    fn validate(&self) -> Result<()> {
        if self.colors.is_some() && (self.threshold.is_some() || self.labels.is_some()) {
            return Err(Error::new("`colors` cannot go with `threshold` or `labels`").at("colors"));
        }
        let most = if self.threshold.is_some() { 2 } else { usize::from(IGNORED_PIXEL) };
        let distinct_labels =
            self.labels.as_ref().map(|labels| (BTreeSet::from_iter(labels).len(), labels.len(), "labels"));
        let distinct_colors = self
            .colors
            .as_ref()
            .map(|colors| (BTreeSet::from_iter(colors.values()).len(), colors.len(), "colors"));
        match distinct_labels.or(distinct_colors) {
            Some((distinct, all, field)) if distinct < all || !(2..=most).contains(&all) => {
                Err(Error::new(format!("must have from 2 to {most} classes, all different")).at(field))
            }
            _ => self.splitting.validate(),
        }
    }
}

impl Step for Segmentation {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::store(context, |writer| self.write(writer, context))
    }

    fn facts(&self) -> Option<DatasetFacts> {
        self.splitting.facts(by_split(&self.images))
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}

impl Segmentation {
    fn write(&self, writer: &mut DatasetWriter, context: &Context) -> Result<()> {
        let (image_folders, mask_folders) = (by_split(&self.images)?, by_split(&self.masks)?);
        if !image_folders.iter().map(|(split, _)| split).eq(mask_folders.iter().map(|(split, _)| split)) {
            return Err(Error::new("`images` and `masks` must have the same splits").at("masks"));
        }
        let (mut images, mut masks, mut names, mut sizes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut unreadable = Unreadable::default();
        for ((split, image_folder), (_, mask_folder)) in image_folders.iter().zip(&mask_folders) {
            let found =
                pair_up([image_folder, mask_folder], [self.image_names.as_ref(), self.mask_names.as_ref()])?;
            found.notes().iter().for_each(|note| context.notice(note));
            for mask in &found.lone_masks {
                let fault =
                    format!("{}: this mask has no image in {}", mask.display(), image_folder.display());
                unreadable.add(Unreadable::NO_ROW, fault);
            }
            let pairs = found.pairs;
            sizes.push((split, pairs.len()));
            for (image, mask) in pairs {
                names.push(relative_name(&image, image_folder));
                images.push(image);
                masks.push(mask);
            }
        }
        let [images, masks] =
            [&images, &masks].map(|files| ImageFiles::open(files, Some(context), &mut unreadable));
        check_sizes(&images, &masks, &mut unreadable);
        let shape @ [height, width, _] = images.common_shape(self.size);
        images.write(
            writer,
            IMAGE,
            Stored { shape, fit: Fit::Stretch, has_levels: true },
            &mut unreadable,
        )?;
        let masks = Masks::read(self, &masks, [height, width], writer.spool(), &mut unreadable);
        let mut parts = consecutive(sizes);
        unreadable.settle(self.skip_unreadable, context, &mut parts)?;
        masks?.write(writer, MASK)?;
        writer.texts(FILE, names.iter().map(|name| Some(name.as_str())))?;
        writer.target(Task::Segmentation, &[MASK])?;
        writer.note(FILE)?;
        self.splitting.write(writer, parts, Keep::Nothing)
    }
}

/// A mask must have the size of its image.
fn check_sizes(images: &ImageFiles, masks: &ImageFiles, unreadable: &mut Unreadable) {
    let size = |header: &Option<Header>| header.map(|it| format!("{}x{}", it.shape()[1], it.shape()[0]));
    for (row, file) in masks.files.iter().enumerate() {
        if let (Some(image), Some(mask)) = (size(&images.headers[row]), size(&masks.headers[row]))
            && image != mask
        {
            unreadable.add(row, format_args!("{}: it is {mask}, and its image is {image}", file.display()));
        }
    }
}
