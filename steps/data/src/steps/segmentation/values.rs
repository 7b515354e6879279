//! What the values in a dataset's masks mean, for proposing a pipeline.

use super::check_sizes;
use super::legend::{MAX_UNNAMED_CLASSES, Palettes, Survey};
use super::look::{FEW_VALUES, Look};
use crate::dataset::schema::IGNORED_PIXEL;
use crate::steps::pixels::ImageFiles;
use crate::steps::unreadable::Unreadable;
use engine_core::{Error, Result};
use engine_formats::image::{Header, Mask, MaskPixel};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// What `data::segmentation` must be told about some masks.
#[allow(missing_docs)]
pub enum MaskValues {
    /// Nothing: each value is a class.
    Classes,
    /// A `threshold`, as they are a foreground with soft edges.
    Blurred { brightest: u16 },
    /// `labels`, as there are too many class numbers to go unnamed.
    Indices { last: u16 },
}

/// Reads every image and mask, and adds what is wrong with single files to `faults`. The inner error says why
/// the values cannot be made sense of.
pub fn survey_masks(
    images: &[PathBuf],
    masks: &[PathBuf],
    faults: &mut Vec<String>,
) -> Result<Result<MaskValues>> {
    let mut unreadable = Unreadable::default();
    let [images, masks] = [images, masks].map(|files| ImageFiles::open(files, None, &mut unreadable));
    check_sizes(&images, &masks, &mut unreadable);
    images.check(&mut unreadable)?;

    let (mut survey, mut palettes, mut refusal) = (Survey::default(), Palettes::default(), Ok(()));
    let (mut all, mut brightest, mut looks) = (BTreeSet::new(), 0, Vec::new());
    let read = |file: &PathBuf| {
        let mask = Mask::read(file)?;
        let pixels = Vec::from_iter(mask.distinct(1 << 16));
        let colours = Vec::from_iter(pixels.iter().map(|&pixel| mask.colour(pixel)));
        Ok::<_, Error>(((pixels.len() > FEW_VALUES).then(|| Look::of_pixels(&mask)), pixels, colours))
    };
    masks.decode("masks", [1; 3], Header::mask_memory, read, |row, read| {
        let read = read.and_then(|read| read.map_err(|fault| unreadable.add(row, fault)).ok());
        if let Some((look, pixels, colours)) = read.filter(|_| !unreadable.has(row)) {
            let file = &masks.files[row];
            if refusal.is_ok() {
                refusal =
                    palettes.add(&pixels, &colours, None, file).and_then(|()| survey.add(&pixels, file));
            }
            brightest = colours.iter().map(|colour| colour.level()).fold(brightest, u16::max);
            all.extend(pixels.into_iter().take(257));
            looks.extend(look);
        }
        Ok(())
    })?;
    if (0..masks.files.len()).all(|row| unreadable.has(row)) {
        unreadable.refuse()?;
    }
    faults.extend(unreadable.faults().map(Into::into));

    looks.sort_unstable();
    let ignored = u16::from(IGNORED_PIXEL);
    all.remove(&MaskPixel::Value(ignored));
    Ok(match (looks.get(looks.len() / 2), all.last()) {
        (Some(Look::Blurred), _) => Ok(MaskValues::Blurred { brightest }),
        (None | Some(Look::Classes), Some(&MaskPixel::Value(last)))
            if all.len() >= MAX_UNNAMED_CLASSES && last < ignored =>
        {
            Ok(MaskValues::Indices { last })
        }
        _ => refusal.and_then(|()| survey.legend(None)).map(|_| MaskValues::Classes),
    })
}
