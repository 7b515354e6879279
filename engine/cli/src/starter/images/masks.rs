//! A pipeline for images with masks.

use engine_core::{Error, Result};
use engine_data::survey::{self, MaskFolders, MaskValues, Pattern};

use super::photos::{FEWEST_TO_VALIDATE, Photos};
use crate::starter::folder::{Folder, skip_unreadable};
use crate::starter::proposal::{Fields, listed};
use crate::starter::{Proposal, Request};

/// The fields that say what a mask's pixels mean.
const LEGEND: [&str; 4] = ["threshold", "labels", "colors", "ignore"];
const NAMES: [&str; 2] = ["image_names", "mask_names"];

pub(super) fn propose(request: &Request, found: &MaskFolders) -> Result<Proposal> {
    let (folder, mut data) = (Folder(request), Fields::of("data::segmentation"));
    for (side, field) in ["images", "masks"].into_iter().enumerate() {
        folder.write_splits(&mut data, field, found.splits.iter().map(|(split, it)| (&**split, &*it[side])));
    }
    folder.pass_on(&mut data, &[&NAMES[..], &LEGEND].concat(), &["masks"])?;

    let given = NAMES.map(|field| Some(Pattern(request.reading.get(field)?.as_str()?.into())));
    let (mut pairs, mut sizes, mut faults, mut without_mask) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for (split, [images, masks]) in &found.splits {
        let found = survey::pair_up([images, masks], given.each_ref().map(Option::as_ref))?;
        if found.lone_masks.len() >= found.pairs.len() {
            let rule = found.rules.first().map_or("*", |[_, masks]| &masks.0);
            return Err(Error::new(format!(
                "many masks have no image, such as {}",
                found.lone_masks[0].display()
            ))
            .hint(format!("set `mask_names` to the pattern of those to use; the others are `{rule}`")));
        }
        if let ([image, ..], [mask, ..]) = (&found.lone_images[..], &found.lone_masks[..])
            && !request.reading.contains_key("skip_unreadable")
        {
            let (image, mask) = (image.display(), mask.display());
            return Err(Error::new(format!(
                "{image} has no mask and {mask} no image, so are they numbered alike?"
            ))
            .hint("rename them if not; if so, set `skip_unreadable` to true"));
        }
        faults.extend(
            found.lone_masks.iter().map(|mask| format!("{}: this mask has no image", mask.display())),
        );
        without_mask += found.lone_images.len();
        sizes.push((split.clone(), found.pairs.len()));
        pairs.extend(found.pairs);
    }
    let (images, masks): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let Photos { count, side } = Photos::of(&images[..sizes[0].1])?;
    let values = survey::masks(&images, &masks, &mut faults)?;
    if !LEGEND.iter().any(|field| request.reading.contains_key(*field)) {
        match values? {
            MaskValues::Classes => {}
            MaskValues::Blurred { brightest } => {
                data.note("The masks have many greys. From this one up they are the foreground.");
                data.json("threshold", brightest.div_ceil(2));
            }
            MaskValues::Indices { last } => {
                data.note("The masks have many class numbers. You can name them here.");
                data.json("labels", listed(&Vec::from_iter((0..=last).map(|index| index.to_string()))));
            }
        }
    }
    if side > 256 {
        data.json("size", 256);
    }

    let mut proposal = Proposal::new(format!("Predicts the masks of {count} images."), data);
    if without_mask > 0 {
        proposal.summary += &format!(" It leaves out {without_mask} that have no mask.");
    }
    skip_unreadable(&mut proposal, Some(faults));
    proposal.model.json("model", r#"{"type": "unet", "channels": [16, 32, 64]}"#);
    proposal.fewest_to_validate = FEWEST_TO_VALIDATE;
    proposal.augment = Some((r#"["flip"]"#.into(), "Remove \"flip\" if some classes tell left from right."));
    let batch_size = if count < 100 { 2 } else { 8 };
    proposal.optimize(0.003, batch_size).json("train_epochs", (10_000 / count).clamp(3, 15));
    proposal.use_own_splits(&sizes, &[])?;
    folder.predict(&mut proposal, &found.unlabelled, survey::IMAGES)?;
    Ok(proposal)
}
