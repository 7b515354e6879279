//! `data::segmentation`.

use super::files::{by_split, relative_name};
use super::mask_pairs::pair_up;
use super::pixels::{Size, common_shape, in_flight, shapes, write_images};
use super::splitting::{Keep, Splitting, consecutive};
use crate::dataset::schema::{FILE, IGNORED_PIXEL, IMAGE, Storage};
use crate::{DatasetFacts, DatasetKind, DatasetWriter, Task};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, Step};
use engine_formats::image::{Fit, MaskPixel, read_mask};
use engine_formats::map_in_order;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const MASK: &str = "mask";
/// More values than this are more likely blurred edges than classes, unless they are named.
const MAX_UNNAMED_CLASSES: usize = 32;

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
    const VERSION: Option<u32> = Some(1);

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

/// The classes, and the pixel that stands for each unless there is a threshold.
struct Legend {
    labels: Vec<String>,
    pixels: Vec<MaskPixel>,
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
        if self.threshold.is_none() && self.colors.is_none() {
            check_palettes(&masks)?;
        }
        let legend = self.legend(&masks)?;
        let mut seen = [false; 256];
        let shape @ [height, width, _] = common_shape(&own_shapes, self.size);
        write_images(writer, IMAGE, &images, (shape, Fit::Stretch), Some(context))?;
        let pixels = writer.span(|writer| {
            map_in_order(
                masks.iter(),
                in_flight(shape),
                |file| self.classes(file, &legend, [height, width]),
                |classes| {
                    context.stop_if_interrupted()?;
                    let classes = classes?;
                    classes.iter().for_each(|&class| seen[usize::from(class)] = true);
                    writer.append(&classes)
                },
            )
        })?;
        if let Some(threshold) = self.threshold.filter(|_| !(seen[0] && seen[1])) {
            let error = Error::new(format!("all pixels of the masks lie on one side of {threshold}"));
            return Err(error.hint("masks of 0 and 1 need no `threshold`").at("threshold"));
        }
        writer.add(
            MASK,
            masks.len(),
            Storage::Mask { shape: [height, width], labels: legend.labels, pixels },
        )?;
        writer.texts(FILE, names.iter().map(|name| Some(name.as_str())))?;
        writer.target(Task::Segmentation, &[MASK])?;
        writer.note(FILE)?;
        self.splitting.write(writer, consecutive(sizes), Keep::Nothing)
    }

    fn legend(&self, masks: &[PathBuf]) -> Result<Legend> {
        Ok(match (&self.labels, &self.colors) {
            (Some(labels), _) => Legend {
                labels: labels.clone(),
                pixels: (0..labels.len() as u16).map(MaskPixel::Value).collect(),
            },
            (_, Some(colors)) => Legend {
                labels: colors.keys().cloned().collect(),
                pixels: colors.values().map(|&rgb| MaskPixel::from_rgb(rgb)).collect(),
            },
            _ if self.threshold.is_some() => {
                Legend { labels: vec!["background".into(), "foreground".into()], pixels: Vec::new() }
            }
            _ => {
                let pixels = self.find_classes(masks)?;
                Legend { labels: pixels.iter().map(MaskPixel::to_string).collect(), pixels }
            }
        })
    }

    fn find_classes(&self, masks: &[PathBuf]) -> Result<Vec<MaskPixel>> {
        let distinct = |file: &PathBuf| -> Result<_> {
            let mut pixels = read_mask(file, true)?.into_raw_vec_and_offset().0;
            pixels.dedup();
            Ok((BTreeSet::from_iter(pixels), file.clone()))
        };
        let (mut all, mut marks_borders) = (BTreeSet::new(), false);
        map_in_order(masks.iter(), 16, distinct, |found| {
            let (pixels, file) = found?;
            marks_borders |= pixels.contains(&MaskPixel::Value(255))
                && pixels.iter().any(|pixel| matches!(pixel, MaskPixel::Value(1..64)));
            all.extend(pixels);
            if all.len() > MAX_UNNAMED_CLASSES {
                return Err(Error::new(format!(
                    "the masks up to {} have over {MAX_UNNAMED_CLASSES} different values",
                    file.display()
                ))
                .hint("set `threshold` if their edges are blurred, or name the classes in `labels`"));
            }
            Ok(())
        })?;
        // Beside small indices, 255 marks borders and unlabelled parts. Beside 0 alone it is the foreground.
        let indices = all.iter().filter(|pixel| matches!(pixel, MaskPixel::Value(..64))).count();
        let ignored = self.ignore.or((indices >= 2 && indices + 1 == all.len()).then_some(255));
        if ignored != self.ignore && all.contains(&MaskPixel::Value(255)) && !marks_borders {
            let error =
                Error::new("some masks have small class numbers and others have 255, but none has both");
            return Err(error.hint("set `threshold` to 1 if both are the foreground, or `ignore` to 255"));
        }
        all.retain(|&pixel| Some(pixel) != ignored.map(MaskPixel::Value));
        if all.len() < 2 {
            Err(Error::new("the masks have fewer than two classes"))
        } else {
            Ok(all.into_iter().collect())
        }
    }

    /// The class of each pixel of a mask that is stretched to a size, taken from the nearest one.
    fn classes(&self, file: &Path, legend: &Legend, [height, width]: [usize; 2]) -> Result<Vec<u8>> {
        let mask = read_mask(file, self.threshold.is_none() && self.colors.is_none())?;
        let class =
            |pixel: MaskPixel| match (self.threshold, legend.pixels.iter().position(|&known| known == pixel))
            {
                _ if Some(pixel) == self.ignore.map(MaskPixel::Value) => Ok(IGNORED_PIXEL),
                (Some(threshold), _) => Ok(u8::from(pixel.level() >= threshold)),
                (None, Some(class)) => Ok(class as u8),
                // With two labels, masks of 0 and 255 would otherwise lose their whole foreground.
                (None, None)
                    if pixel == MaskPixel::Value(255)
                        && self.ignore.is_none()
                        && (self.labels.is_none() || legend.labels.len() > 2) =>
                {
                    Ok(IGNORED_PIXEL)
                }
                (None, None) => Err(Error::new(format!(
                    "{}: the pixel value {pixel} is none of the classes",
                    file.display()
                ))
                .hint("add it to the classes, or set `ignore` or `threshold`")),
            };
        let nearest = |index: usize, size: usize, own: usize| (2 * index + 1) * own / (2 * size);
        let columns: Vec<usize> = (0..width).map(|x| nearest(x, width, mask.ncols())).collect();
        let rows = (0..height).map(|y| mask.row(nearest(y, height, mask.nrows())));
        rows.flat_map(|row| columns.iter().map(move |&x| row[x])).map(class).collect()
    }
}

/// Classes are palette indices, and tools that shrink PNG files reorder palettes.
fn check_palettes(masks: &[PathBuf]) -> Result<()> {
    let palette = |file: &PathBuf| -> Result<_> {
        let mut used: Vec<_> = read_mask(file, true)?.into_iter().zip(read_mask(file, false)?).collect();
        used.dedup();
        Ok((BTreeMap::from_iter(used), file.clone()))
    };
    let mut known = BTreeMap::new();
    map_in_order(masks.iter(), 16, palette, |found| {
        let (palette, file) = found?;
        if palette.iter().all(|(index, colour)| index == colour) {
            return Ok(());
        }
        for (index, colour) in palette {
            let (earlier, other): &(_, PathBuf) =
                known.entry(index).or_insert_with(|| (colour, file.clone()));
            if *earlier != colour {
                let cause = format!(
                    "index {index} has different colours in the palettes of {} and {}",
                    other.display(),
                    file.display()
                );
                return Err(Error::new(cause).hint("name the classes by their `colors`"));
            }
        }
        Ok(())
    })
}
