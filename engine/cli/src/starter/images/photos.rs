//! How to train a classifier on images, by their size and number.

use std::path::PathBuf;

use engine_core::{Error, Result};
use engine_formats::image::shape;

use crate::starter::Proposal;

const SAMPLED_FILES: usize = 16;
/// Images up to this side are learnt from scratch, and larger ones with a pretrained model.
const SMALL_SIDE: usize = 64;
const FEWEST_IMAGES: usize = 10;
/// A network soon knows a few images by heart, so even a small validation split tells when to stop.
pub(super) const FEWEST_TO_VALIDATE: usize = 40;

/// The images to train on.
pub(crate) struct Photos {
    pub(super) count: usize,
    /// The longest side among a few of them.
    pub(super) side: usize,
}

impl Photos {
    pub fn of(files: &[PathBuf]) -> Result<Self> {
        if files.len() < FEWEST_IMAGES {
            return Err(Error::new(format!("{} image(s) are too few to train and score on", files.len())));
        }
        let sample = files.iter().step_by(files.len().div_ceil(SAMPLED_FILES));
        let sides = sample.filter_map(|file| shape(file).ok()).map(|[height, width, _]| height.max(width));
        let side = sides.max().map_or_else(|| shape(&files[0]).map(|shape| shape[0]), Ok)?;
        Ok(Self { count: files.len(), side })
    }

    pub fn is_pretrained(&self) -> bool {
        self.side > SMALL_SIDE
    }

    /// The model, as JSON.
    pub fn model(&self) -> String {
        let channels = match self.side {
            _ if self.is_pretrained() => {
                return r#"{"type": "pretrained", "path": "hf://timm/resnet18.a1_in1k"}"#.into();
            }
            ..8 => "[32]",
            8..=28 => "[32, 64]",
            _ => "[32, 64, 128]",
        };
        format!(r#"{{"type": "cnn", "channels": {channels}, "hidden": [128], "dropout": 0.2}}"#)
    }

    /// Sets the stored size, the optimizer, the augmentation and the epochs.
    pub fn train(&self, proposal: &mut Proposal) {
        proposal.fewest_to_validate = FEWEST_TO_VALIDATE;
        if self.is_pretrained() {
            proposal.data.json("size", 224);
            proposal.summary += " The first run downloads a pretrained ResNet-18.";
            proposal.augment = Some((
                r#"[{"type": "random_resized_crop", "scale": [0.5, 1]}, "flip"]"#.into(),
                "Remove \"flip\" if a mirror image can be of another class.",
            ));
            proposal.optimize(0.003, 16).json("train_epochs", (3_000 / self.count).clamp(3, 15));
            return;
        }
        // Small images are often digits or signs, which must not be mirrored.
        proposal.augment = (self.side >= 16).then(|| {
            let shift = format!(r#"[{{"type": "padded_crop", "padding": {}}}]"#, self.side / 16);
            (shift, "Add \"flip\" if a mirror image is always of the same class.")
        });
        let batch_size = if self.count < 10_000 { 32 } else { 128 };
        proposal.optimize(0.003, batch_size).json("train_epochs", (240_000 / self.count).clamp(4, 30));
    }
}
