//! A pipeline for a folder of images: in classes, with masks, or in MNIST's layout.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use engine_core::{Error, Result};
use engine_data::survey;
use engine_formats::image::{Mask, shape};

use super::proposal::{FEWEST_TO_PICK_BY_F1, Fields};
use super::{Proposal, Request};

const SAMPLED_FILES: usize = 16;
/// Images up to this side are learnt from scratch, and larger ones with a pretrained model.
const SMALL_SIDE: usize = 64;
/// A mask with more greys than this has blurred edges, and not that many classes.
const MOST_GREYS: usize = 32;
const FEWEST_IMAGES: usize = 10;

/// None if the folder holds no images.
pub(super) fn propose(request: &Request) -> Result<Option<Proposal>> {
    let has = |name: &str| request.data.join(name).exists();
    let proposal = if has("images") && has("masks") {
        of_masks(request)?
    } else if has("train-images-idx3-ubyte") || has("train-images-idx3-ubyte.gz") {
        of_idx(request)
    } else {
        let splits = survey::images(request.data)?;
        if splits.iter().all(|(_, files)| files.is_empty()) {
            return Ok(None);
        }
        of_classes(request, &splits)?
    };
    match request.reading.keys().next() {
        Some(name) => {
            Err(Error::new(format!("`--read {name}` is for tables and text, and these are images")))
        }
        None => Ok(Some(proposal)),
    }
}

fn of_classes(request: &Request, splits: &[(String, Vec<PathBuf>)]) -> Result<Proposal> {
    let named =
        |starts: &[&str]| splits.iter().find(|(name, _)| starts.iter().any(|start| name.starts_with(start)));
    let (validation, test) = (named(&["val", "dev"]).map(|it| &*it.0), named(&["test"]).map(|it| &*it.0));
    let is_usable = |(name, _): &&(String, _)| name == "train" || validation.or(test).is_some();
    let (train, files) = named(&["train"]).filter(is_usable).ok_or_else(|| {
        Error::new(format!("`{}` has folders of splits, and none named `train`", request.data.display()))
    })?;
    if BTreeSet::from_iter(files.iter().map(|file| file.parent())).len() < 2 {
        return Err(Error::new(format!("the images in `{}` are all in one folder", request.data.display()))
            .hint("give each class a folder, or put images and their masks in `images` and `masks`"));
    }
    let (count, side) = (files.len(), longest_side(files)?);
    let mut data = Fields::of("data::images");
    data.text("path", request.written);
    let mut proposal =
        Proposal::new(format!("Tells the classes of {count} images, from their folders."), data);
    proposal.picks_by_f1 =
        named(&["val", "dev"]).is_none_or(|(_, files)| files.len() >= FEWEST_TO_PICK_BY_F1);
    if side <= SMALL_SIDE {
        train_from_scratch(&mut proposal, side, count);
    } else {
        proposal.data.json("size", 224);
        proposal.summary += " The first run downloads a pretrained ResNet-18.";
        proposal.model.json("model", r#"{"type": "pretrained", "path": "hf://timm/resnet18.a1_in1k"}"#);
        proposal
            .model
            .note("Only the last layer learns. Without this line all do, at several times the cost.");
        proposal.model.json("freeze", r#"{"parameters": "backbone"}"#);
        proposal.optimize(0.003, 16).json("train_epochs", (5_000 / count).clamp(3, 20));
    }
    if train != "train" {
        proposal.model.text("train_split", train);
    }
    match test.or(validation) {
        Some(scored) => proposal.use_splits(validation.filter(|_| test.is_some()), scored),
        None => proposal.divide(count),
    }
    Ok(proposal)
}

fn of_idx(request: &Request) -> Proposal {
    let mut data = Fields::of("data::idx");
    data.text("path", request.written);
    let mut proposal = Proposal::new("Tells the classes of images in MNIST's layout.".to_owned(), data);
    train_from_scratch(&mut proposal, 28, 60_000);
    proposal.use_splits(None, "test");
    proposal
}

fn train_from_scratch(proposal: &mut Proposal, side: usize, count: usize) {
    let channels = if side > 28 {
        "[32, 64, 128]"
    } else if side >= 8 {
        "[32, 64]"
    } else {
        "[32]"
    };
    let model = format!(r#"{{"type": "cnn", "channels": {channels}, "hidden": [128], "dropout": 0.2}}"#);
    proposal.model.json("model", model);
    let batch_size = if count < 10_000 { 32 } else { 128 };
    proposal.optimize(0.003, batch_size).json("train_epochs", (240_000 / count).clamp(4, 30));
}

fn of_masks(request: &Request) -> Result<Proposal> {
    let pairs = survey::masks(&request.data.join("images"), &request.data.join("masks"))?;
    let (images, masks): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let (count, side) = (images.len(), longest_side(&images)?);
    let mut greys = BTreeSet::new();
    for mask in sample(&masks) {
        greys.extend(Mask::read(mask)?.distinct(1 << 16).iter().map(|pixel| pixel.level()));
    }
    let mut data = Fields::of("data::segmentation");
    for field in ["images", "masks"] {
        data.text(field, &format!("{}/{field}", request.written.trim_end_matches('/')));
    }
    if let Some(brightest) = greys.last().filter(|_| greys.len() > MOST_GREYS) {
        data.note("The masks have many greys. From this one up they are the foreground.");
        data.json("threshold", brightest.div_ceil(2));
    }
    if side > 256 {
        data.json("size", 256);
    }
    let mut proposal = Proposal::new(format!("Predicts the masks of {count} images."), data);
    proposal.model.json("model", r#"{"type": "unet", "channels": [16, 32, 64]}"#);
    let batch_size = if count < 100 { 2 } else { 8 };
    proposal.optimize(0.003, batch_size).json("train_epochs", (10_000 / count).clamp(3, 15));
    proposal.divide(count);
    Ok(proposal)
}

fn sample(files: &[PathBuf]) -> impl Iterator<Item = &Path> {
    files.iter().step_by(files.len().div_ceil(SAMPLED_FILES)).map(PathBuf::as_path)
}

fn longest_side(files: &[PathBuf]) -> Result<usize> {
    if files.len() < FEWEST_IMAGES {
        return Err(Error::new(format!("{} image(s) are too few to train and score on", files.len())));
    }
    sample(files)
        .try_fold(0, |side, file| Ok(shape(file).map(|[height, width, _]| side.max(height).max(width))?))
}
