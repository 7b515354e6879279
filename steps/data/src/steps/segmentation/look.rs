//! Whether files look like masks.

use engine_formats::image::{Mask, MaskPixel};
use std::collections::BTreeMap;
use std::path::Path;

/// So few values are classes however they are strewn.
pub(super) const FEW_VALUES: usize = 8;
/// The most rows and columns that are looked at.
const SAMPLED_SIDE: usize = 256;

/// What an image's pixels suggest, from the least to the most like a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Look {
    /// Many values that shade into one another.
    Photo,
    /// Nearly black and white, as a mask of two classes is after scaling or JPEG.
    Blurred,
    /// Areas of one value each.
    Classes,
}

impl Look {
    /// The look of a few of these files: that of the one least like a mask.
    pub fn of(files: &[impl AsRef<Path>]) -> Self {
        let spread = files.iter().step_by(files.len().div_ceil(3).max(1));
        let masks = spread.chain(files.get(1)).filter_map(|file| Mask::read(file.as_ref()).ok());
        masks.map(|mask| Self::of_pixels(&mask)).min().unwrap_or(Self::Photo)
    }

    pub fn of_pixels(mask: &Mask) -> Self {
        // For each value: how often it occurs, and how often the next pixel has it too.
        let mut counts = BTreeMap::<MaskPixel, [usize; 2]>::new();
        let [rows, columns] = mask.size.map(|side| (0..side).step_by(side.div_ceil(SAMPLED_SIDE)));
        for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
            let pixel = mask.pixel(row, column);
            let [all, repeated] = counts.entry(mask.colour(pixel)).or_default();
            *all += 1;
            *repeated += usize::from(column + 1 < mask.size[1] && mask.pixel(row, column + 1) == pixel);
        }
        let areas = counts.values().filter(|[all, repeated]| 4 * repeated >= 3 * all).count();
        if counts.len() <= FEW_VALUES || counts.len() <= 256 && 2 * areas > counts.len() {
            return Self::Classes;
        }
        let brightest = counts.keys().map(|pixel| pixel.level()).max().unwrap_or(0);
        let between = brightest / 4..brightest - brightest / 4;
        let count = |(_, [all, _]): (&MaskPixel, &[usize; 2])| *all;
        let grey: usize =
            counts.iter().filter(|(pixel, _)| between.contains(&pixel.level())).map(count).sum();
        if 10 * grey < counts.iter().map(count).sum() { Self::Blurred } else { Self::Photo }
    }
}
