//! `data::segmentation`.

mod legend;
mod masks;
mod pairs;

use super::files::{by_split, relative_name};
use super::pixels::{Size, common_shape, shapes, write_images};
use super::splitting::{Keep, Splitting, consecutive};
use crate::dataset::schema::{FILE, IGNORED_PIXEL, IMAGE};
use crate::{DatasetFacts, DatasetKind, DatasetWriter, Task};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, Step};
use engine_formats::image::Fit;
use masks::Masks;
pub(super) use pairs::pair_up;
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
    /// The same for masks. A mask has its image's name, with any extension and perhaps a suffix such as `_mask`.
    masks: OneOrMap<Input>,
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
    #[serde(flatten)]
    splitting: Splitting,
}

impl Config for Segmentation {
    const NAME: &str = "data::segmentation";
    const VERSION: Option<u32> = Some(2);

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
        for ((split, image_folder), (_, mask_folder)) in image_folders.iter().zip(&mask_folders) {
            let pairs = pair_up(image_folder, mask_folder)?;
            sizes.push((split, pairs.len()));
            for (image, mask) in pairs {
                names.push(relative_name(&image, image_folder));
                images.push(image);
                masks.push(mask);
            }
        }
        let own_shapes = shapes(&images)?;
        for ((image, mask), file) in own_shapes.iter().zip(shapes(&masks)?).zip(&masks) {
            if image[..2] != mask[..2] {
                let sizes =
                    format!("it is {}x{}, and its image is {}x{}", mask[1], mask[0], image[1], image[0]);
                return Err(Error::new(sizes).context(file.display()));
            }
        }
        let shape @ [height, width, _] = common_shape(&own_shapes, self.size);
        let masks = Masks::read(self, &masks, [height, width], writer.spool(), context)?;
        write_images(writer, IMAGE, &images, (shape, Fit::Stretch), Some(context))?;
        masks.write(writer, MASK)?;
        writer.texts(FILE, names.iter().map(|name| Some(name.as_str())))?;
        writer.target(Task::Segmentation, &[MASK])?;
        writer.note(FILE)?;
        self.splitting.write(writer, consecutive(sizes), Keep::Nothing)
    }
}
