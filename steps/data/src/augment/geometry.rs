//! Augmentations that move pixels. Masks move with them.

use super::{Augmentation, View, between, check_fraction};
use crate::image_size::Size;
use engine_core::{Config, Error, Result};
use engine_random::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Mirrors images at random.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Flip {
    /// Whether to swap left and right.
    horizontal: bool,
    /// Whether to swap top and bottom.
    vertical: bool,
    /// The chance of each flip.
    probability: f64,
}

impl Default for Flip {
    fn default() -> Self {
        Self { horizontal: true, vertical: false, probability: 0.5 }
    }
}

impl Config for Flip {
    const NAME: &str = "flip";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        check_fraction(self.probability, "probability")
    }
}

impl Augmentation for Flip {
    fn apply(&self, key: Key, view: &mut View) {
        for (axis, wanted) in [self.vertical, self.horizontal].into_iter().enumerate() {
            if wanted && f64::from(key.uniform(axis as u64)) < self.probability {
                let size = view.size[axis] as f32;
                view.crop(axis, size, -size);
            }
        }
    }
}

/// Pads each side with black, and crops to the same size at a random place.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PaddedCrop {
    /// Pixels added on each side.
    padding: u16,
}

impl Default for PaddedCrop {
    fn default() -> Self {
        Self { padding: 4 }
    }
}

impl Config for PaddedCrop {
    const NAME: &str = "padded_crop";
    const VERSION: Option<u32> = Some(1);
}

impl Augmentation for PaddedCrop {
    fn apply(&self, key: Key, view: &mut View) {
        for axis in 0..2 {
            let shift =
                key.below(axis as u64, 2 * u64::from(self.padding) + 1) as f32 - f32::from(self.padding);
            view.crop(axis, shift, view.size[axis] as f32);
        }
    }
}

/// Crops a random part of random shape, and enlarges it to the whole size.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RandomResizedCrop {
    /// The least and the greatest share of the area.
    scale: [f64; 2],
    /// The least and the greatest factor on the image's ratio of width to height.
    ratio: [f64; 2],
}

impl Default for RandomResizedCrop {
    fn default() -> Self {
        Self { scale: [0.08, 1.0], ratio: [0.75, 4.0 / 3.0] }
    }
}

impl Config for RandomResizedCrop {
    const NAME: &str = "random_resized_crop";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        for ([low, high], field) in [(self.scale, "scale"), (self.ratio, "ratio")] {
            if low <= 0.0 || low > high {
                return Err(Error::new("must be two numbers above 0, the smaller first").at(field));
            }
        }
        check_fraction(self.scale[1], "scale")
    }
}

impl Augmentation for RandomResizedCrop {
    fn apply(&self, key: Key, view: &mut View) {
        // A draw that does not fit in the image is made again; after ten, the image stays whole.
        let mut draws = (0..10).map(|attempt| {
            let key = key.at(attempt);
            let (area, ratio) =
                (between(key, 0, self.scale), libm::exp(between(key, 1, self.ratio.map(libm::log))));
            [(area / ratio).sqrt(), (area * ratio).sqrt()]
        });
        let shares = draws.find(|shares| shares.iter().all(|&share| share <= 1.0)).unwrap_or([1.0; 2]);
        for (axis, share) in shares.into_iter().enumerate() {
            let size = view.size[axis] as f64;
            view.crop(
                axis,
                between(key, axis as u64, [0.0, size * (1.0 - share)]) as f32,
                (size * share) as f32,
            );
        }
    }
}

/// Trains at another size than the dataset's. The model keeps it for scoring and prediction.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    /// The side of a square, or `[height, width]`.
    size: Option<Size>,
    /// A factor on the dataset's height and width, in place of `size`.
    scale: Option<f64>,
}

impl Config for Resolution {
    const NAME: &str = "resolution";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        match (self.size, self.scale) {
            (None, Some(scale)) if scale <= 0.0 || scale > 16.0 => {
                Err(Error::new("must be above 0 and at most 16").at("scale"))
            }
            (Some(_), None) | (None, Some(_)) => Ok(()),
            _ => Err(Error::new("give either `size` or `scale`")),
        }
    }
}

impl Augmentation for Resolution {
    fn apply(&self, _key: Key, _view: &mut View) {}

    fn resolution(&self, size: [usize; 2]) -> [usize; 2] {
        let scaled = |side: usize| ((side as f64 * self.scale.unwrap_or(1.0)).round() as usize).max(1);
        self.size.map_or(size.map(scaled), |size| size.0)
    }
}
